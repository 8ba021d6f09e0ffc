"""The `routes` of the config: which calls may go to another server, and which server."""

import re
from collections.abc import Iterable
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from classifier.routing.limits import FORK, REASONS, ROUTABLE, Reason, prompt_room
from classifier.tables import ConfigSection
from classifier.values import Identity
from classifier.vocabulary import Kind

_HAS_MAIN_HISTORY = "it carries the main conversation, so a cheap cache read would become a cold start"
_WHY_NOT = {
    "main": "the main conversation would lose its cache, and its bytes never change",
    **dict.fromkeys(("permission_check", "hook"), "it decides what the agent is allowed to do"),
    **dict.fromkeys(("compaction", "recap", "suggestion", "side_question"), _HAS_MAIN_HISTORY),
    **dict.fromkeys(("keepalive", "prewarm"), "its purpose is to fill the provider's cache"),
    **dict.fromkeys(("quota", "probe", "token_count", "connectivity"), "it asks about the provider itself"),
    "web_search": "the provider runs the search",
    "router": "it chooses the main conversation's model",
    "unknown": "it could be a permission check",
}


class Fallback(Exception):
    """The call is the provider's after all."""

    def __init__(self, reason: Reason, detail: str = "", said: str = "") -> None:
        """`said` is the server's own message. It can quote the prompt, so it is never logged."""
        super().__init__(detail or REASONS[reason])
        self.reason, self.said = reason, said


def _base_url(given: str) -> str:
    """People leave out the scheme, and paste the path that a server's own docs give."""
    parts = urlsplit(given.strip() if "//" in given else f"http://{given.strip()}")
    if parts.scheme not in ("http", "https") or not parts.hostname or " " in parts.netloc or parts.port == 0:
        raise ValueError("should be like http://127.0.0.1:8080")
    if parts.username or parts.query:
        raise ValueError("should hold no key. Name its variable in api_key_env")
    return f"{parts.scheme}://{parts.netloc}{re.sub(r'(/v1(/messages)?)?/*$', '', parts.path, count=1)}"


def _token_count(given: object) -> object:
    """As we print one, such as 60k."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?[kK]", str(given))
    return round(1000 * float(found[1])) if found else given


def _variable_name(given: str) -> str:
    name = given.strip("${} ")
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("should be the name of an environment variable, and not the key itself")
    return name


def _one_kind(given: object) -> object:
    if not (isinstance(given, str) and given in (*ROUTABLE, *_WHY_NOT)):
        raise ValueError(f"should be one of {', '.join(ROUTABLE)}. Add a route for each further kind")
    return given


class When(ConfigSection):
    kind: Annotated[Kind, BeforeValidator(_one_kind)] = "subagent"
    agent_type: str | None = None
    harness: str | None = None

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if not self.model_fields_set & {"kind", "agent_type"}:
            raise ValueError(f"needs a kind: one of {', '.join(ROUTABLE)}")
        if self.kind not in ROUTABLE:
            raise ValueError(f"{self.kind} cannot be routed: {_WHY_NOT[self.kind]}")
        if self.agent_type == FORK:
            raise ValueError(f"a fork cannot be routed: {_HAS_MAIN_HISTORY}")
        if self.agent_type and self.kind != "subagent":
            raise ValueError("only a subagent has an agent_type")
        return self

    def holds(self, call: Identity) -> bool:
        is_type = self.agent_type is None or self.agent_type.casefold() == (call.agent_type or "").casefold()
        return self.kind == call.kind and is_type and self.harness in (None, call.harness)


class Route(ConfigSection):
    when: When
    url: Annotated[str, AfterValidator(_base_url)]
    model: str = Field(min_length=1)
    context_tokens: Annotated[int, BeforeValidator(_token_count)] = Field(ge=1024)
    api_key_env: Annotated[str, AfterValidator(_variable_name)] | None = None
    timeout_seconds: float = Field(default=120, gt=0, le=240)  # Claude Code gives up on a silent call after 300

    @model_validator(mode="before")
    @classmethod
    def _holds_no_key(cls, given: object) -> object:
        if isinstance(given, dict) and "api_key" in given:
            raise ValueError("should hold no key. Name its variable in api_key_env")
        return given

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def output_tokens(self) -> int:
        return self.context_tokens - prompt_room(self.context_tokens)


def route_for(call: Identity, routes: Iterable[Route]) -> Route | None:
    return None if call.agent_type == FORK else next((it for it in routes if it.when.holds(call)), None)
