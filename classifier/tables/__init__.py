"""What we know about agents, providers and caches: YAML tables, and the models that validate them."""

import re
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib.resources import files
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, TypeAdapter

from classifier.values import Section
from classifier.vocabulary import Kind


def _known_signal(name: str) -> str:
    if not re.fullmatch(r"(not )?(system|user|history|tool|path|(header|body)\..+)", name):
        raise ValueError("a signal is system, user, history, tool, path, header.NAME or body.FIELD, or `not` and one")
    return name


Signal = Annotated[str, AfterValidator(_known_signal)]
Condition = dict[Signal, re.Pattern[str]]


class ConfigSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Provider(ConfigSection):
    name: str
    hosts: tuple[str, ...] = ()
    path: re.Pattern[str] | None = None
    models: re.Pattern[str] | None = None
    aliases: tuple[str, ...] = ()  # its names in the agents' logs
    price_list: str | None = None  # its id in genai-prices, where that differs
    takes_ttl: bool = False
    serves_grpc: bool = False


class Harness(ConfigSection):
    name: str
    when: tuple[Condition, ...]
    session: tuple[Signal, ...] = ()
    agent: tuple[Signal, ...] = ()
    agent_type: tuple[Signal, ...] = ()
    user_prompt: tuple[Signal, ...] = ()
    notice: re.Pattern[str] | None = None  # how a message opens that it writes in the user's name
    summary: re.Pattern[str] | None = None  # how its history opens after a compaction
    folder: re.Pattern[str] | None = None  # its group is the working folder, as the opening prompt names it
    pings: bool = False  # it can keep its own cache warm


class KindRule(ConfigSection):
    id: str
    kind: Kind
    when: Condition
    harness: str | None = None
    agent_type: str | None = None


class CacheRules(ConfigSection):
    models: re.Pattern[str]
    explicit: bool = False  # nothing is cached without a marker
    ttl_seconds: int = 300
    minimum_tokens: int = 1024
    lookback: int | None = None
    takes_ttl: bool = False
    strips_thinking: bool = False
    binds_thinking: bool = False  # it refuses a thinking block whose prefix has changed
    system_spelling_matters: bool = False
    settings: dict[str, Section] = {}
    defaults: dict[str, str] = {}
    ignores: tuple[str, ...] = ()


@cache
def built_in[T](table: Literal["providers", "harnesses", "kinds", "caches"], row: type[T]) -> list[T]:
    source = files(__package__).joinpath(f"{table}.yaml").read_bytes()
    rows: list[T] = TypeAdapter(list[row]).validate_python(yaml.load(source, yaml.CSafeLoader))  # type: ignore[valid-type]
    return rows


def matches_host(host: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(host.lower().rstrip("."), pattern.lower()) for pattern in patterns)


class Tables:
    """The built-in tables, with the user's rows taking precedence."""

    def __init__(
        self,
        harnesses: tuple[Harness, ...] = (),
        kinds: tuple[KindRule, ...] = (),
        caches: tuple[CacheRules, ...] = (),
    ) -> None:
        self.harnesses = [*harnesses, *built_in("harnesses", Harness)]
        self._caches = [*built_in("caches", CacheRules), *caches]
        self._kinds = {harness.name: _rules_for(harness.name, kinds) for harness in self.harnesses}
        self.cache_rules = lru_cache(maxsize=256)(self._cache_rules)

    def kind_rules(self, harness: str) -> list[KindRule]:
        return self._kinds[harness]

    def _cache_rules(self, model: str | None) -> CacheRules:
        merged: dict[str, Any] = {}
        for row in self._caches:
            if row.models.search(model or ""):
                merged |= {field: getattr(row, field) for field in row.model_fields_set}
        return CacheRules(**merged)


def _rules_for(harness: str, custom: tuple[KindRule, ...]) -> list[KindRule]:
    """A built-in rule's id starts with its harness. A user's rule names one, or applies to all."""
    own = [rule for rule in built_in("kinds", KindRule) if rule.id.split(".")[0] in (harness, "any")]
    return [rule for rule in custom if rule.harness in (harness, None)] + own
