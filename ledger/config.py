"""The user's YAML file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, ValidationInfo, field_validator

from classifier.rewrites.ping import MAX_PINGS
from classifier.rewrites.shaping import Shaping
from classifier.routing.routes import Route
from classifier.tables import CacheRules, ConfigSection, Harness, KindRule, Tables, built_in
from ledger.errors import UserError
from ledger.hosts import host_of
from ledger.storage.paths import MAX_CONFIG_BYTES, chosen_config, default_config

MAX_CONFIG_VALUES = 100_000


Host = Annotated[str, AfterValidator(host_of)]
Dollars = Annotated[float, BeforeValidator(str), Field(ge=0, allow_inf_nan=False)]  # so that `yes` is not 1


class Price(ConfigSection):
    """USD per million tokens."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None


class PingLimits(ConfigSection):
    max_pings: int = Field(default=MAX_PINGS, ge=1)
    max_usd: Dollars = 2.0  # in any 24 hours


class Config(ConfigSection):
    hosts: tuple[Host, ...] = ()
    ttl_hosts: tuple[Host, ...] = ()
    prices: dict[str, Price] = Field(default_factory=dict)
    harnesses: tuple[Harness, ...] = ()
    rules: tuple[KindRule, ...] = ()
    caches: tuple[CacheRules, ...] = ()
    keep_warm: PingLimits = Field(default_factory=PingLimits)
    routes: tuple[Route, ...] = ()
    shape: Shaping = Field(default_factory=Shaping)

    @field_validator("routes")
    @classmethod
    def _name_known_harnesses(cls, routes: tuple[Route, ...], info: ValidationInfo) -> tuple[Route, ...]:
        known = [it.name for it in (*info.data.get("harnesses", ()), *built_in("harnesses", Harness))]
        for route in routes:
            if route.when.harness not in (None, *known):
                raise ValueError(f"the harness {route.when.harness!r} is not one of {', '.join(known)}")
        return routes

    @property
    def own_hosts(self) -> tuple[str, ...]:
        """To decrypt, besides the known providers."""
        return *self.hosts, *self.ttl_hosts

    def tables(self) -> Tables:
        return Tables(self.harnesses, self.rules, self.caches)


# Not validated: building the validators would be a noticeable part of the proxy's start.
DEFAULTS = Config.model_construct(keep_warm=PingLimits.model_construct(), shape=Shaping.model_construct())


def load_config(given: str | Path | None = None) -> Config:
    chosen = chosen_config(given)
    path = chosen or default_config()
    if not chosen and not path.exists():
        return DEFAULTS
    try:
        with path.open("rb") as file:
            source = file.read(MAX_CONFIG_BYTES + 1)
        if len(source) > MAX_CONFIG_BYTES:
            raise UserError(f"{path} is larger than 1 MiB, which no config needs.")
        return _parse(source, path)
    except OSError as error:
        raise UserError(f"Cannot read the config {path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line}: not valid YAML: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not UTF-8 or UTF-16 text: {str(error).splitlines()[0]}.") from error
    except RecursionError as error:
        raise UserError(f"{path} is nested too deeply.") from error


def _parse(source: bytes, path: Path) -> Config:
    lines: dict[tuple[str, ...], int] = {}
    for keys, line in _places(yaml.compose(source, yaml.SafeLoader), ()):
        if keys in lines:  # YAML would silently keep only the second
            raise UserError(f"{path}, line {line}: {'.'.join(keys)} is already set on line {lines[keys]}.")
        if len(lines) > MAX_CONFIG_VALUES:
            raise UserError(f"{path} has more than {MAX_CONFIG_VALUES:,} values.")
        lines[keys] = line
    data = yaml.safe_load(source) or {}
    if isinstance(data, dict):
        data = {key: value for key, value in data.items() if value is not None}  # a heading with nothing under it
    try:
        return Config.model_validate(data)
    except ValidationError as error:
        problems = (_problem(it["loc"], it["type"], it["msg"], lines) for it in error.errors())
        raise UserError("\n".join(f"{path}, {problem}" for problem in problems)) from error


def _places(node: yaml.Node | None, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], int]]:
    children = []
    if isinstance(node, yaml.MappingNode):
        children = [(str(key.value), key, value) for key, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        children = [(str(index), item, item) for index, item in enumerate(node.value)]
    for name, start, child in children:
        yield (*keys, name), start.start_mark.line + 1
        yield from _places(child, (*keys, name))


def _problem(location: Sequence[str | int], kind: str, message: str, lines: dict[tuple[str, ...], int]) -> str:
    keys = tuple(str(key) for key in location if key != "[key]")
    line = next((lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in lines), 1)
    reason = {
        "extra_forbidden": "unknown key",
        "tuple_type": "should be a list",
        "model_type": "should be a mapping",
    }
    return f"line {line}: {'.'.join(keys) or 'the file'}: {reason.get(kind, message.removeprefix('Value error, '))}."
