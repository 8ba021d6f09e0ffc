"""The neutral values that every dialect yields. Nothing downstream knows a provider's field names."""

from typing import Any, Literal

from msgspec import Struct

type Json = dict[str, Any]
type Headers = dict[str, str]  # names in lower case
type Outcome = Literal["ok", "error", "truncated", "aborted"]

Section = Literal["tools", "system", "messages"]
Role = Literal["system", "user", "assistant"]
PartType = Literal["tool", "text", "thinking", "tool_use", "tool_result", "image", "other"]

KEEPWARM = "keepwarm"  # the lever whose pings are calls of our own
TTL_SECONDS = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 43_200, "24h": 86_400}


class Unreadable(Exception):
    """A body that we cannot or will not read. The message never quotes it."""


class Marker(Struct, frozen=True):
    """A cache breakpoint."""

    path: str
    ttl: str
    index: int = -1  # of the last part that it covers; a row of `requests` does not keep it


class Identity(Struct, frozen=True):
    harness: str
    kind: str
    rule: str
    agent_type: str | None = None
    session: str | None = None
    agent: str | None = None  # tells the threads of a session apart
    user_prompt: str | None = None  # the id of the prompt that led to the call, where the agent sends one
    is_prompt: bool = False  # it ends with something that the user typed
    pings: bool = False
    summary_at: int | None = None  # the part that holds the summary of a compacted history


class Routing(Struct, frozen=True):
    """Of a call that matched a route."""

    host: str
    model: str
    seconds: float
    fallback: str | None = None  # why it went to the provider after all


class Rewrite(Struct, frozen=True):
    """What our levers did to a request on its way out, and what the agent had sent."""

    levers: tuple[str, ...] = ()
    original_markers: tuple[Marker, ...] | None = None
    removed_bytes: int = 0
    identity: Identity | None = None
    requested_model: str | None = None
    routing: Routing | None = None

    @property
    def route(self) -> Routing | None:
        """If the call never reached the provider."""
        return self.routing if self.routing and not self.routing.fallback else None


class Labels(Struct, frozen=True):
    """Where a call came from, as far as whoever started the agent knows."""

    project: str | None = None
    git_branch: str | None = None
    tag: str | None = None
    run_id: str | None = None


class Exchange(Struct, kw_only=True):
    """One request and its reply as they crossed the wire, still compressed. Times are Unix seconds."""

    flow_id: str
    turn: int = 0  # tells apart the calls of a WebSocket, and the replays of a flow
    method: str = "POST"
    host: str
    path: str  # without the query string
    request_headers: Headers = {}
    request_body: bytes = b""
    status: int | None = None
    response_headers: Headers = {}
    response_body: bytes = b""
    started_at: float
    first_byte_at: float | None = None
    ended_at: float
    client_left: bool = False
    dropped: str | None = None  # why a body was not kept
    rewrite: Rewrite = Rewrite()
    source: str = "proxy"
    labels: Labels | None = None  # of its connection, where a proxy serves several runs


class Part(Struct, gc=False):
    """The smallest piece of a prompt that a cache can end on. `content` is a str for plain text."""

    path: str
    section: Section
    role: Role
    type: PartType
    content: Any
    name: str | None = None  # of the tool that it defines, calls or answers
    call_id: str | None = None
    hashed: tuple[object, Any] | None = None  # a note by the fingerprinter, for a part that the next turn repeats


class Setting(Struct, frozen=True):
    """A request field outside the prompt that can be part of the cache's identity."""

    path: str
    value: Any


class Request(Struct, kw_only=True):
    body: Json = {}
    model: str | None = None
    parts: list[Part] = []  # in cache order
    markers: list[Marker] = []
    settings: dict[str, Setting] = {}
    attribution: str | None = None  # Claude Code's billing block, which Anthropic keeps out of the cache
    deferred_tools: list[str] = []
    cache_key: str | None = None
    retention: str | None = None
    markers_required: bool = False  # the request itself switches automatic caching off
    parent_id: str | None = None  # the reply that this one follows, if the client names it
    conversation: str | None = None  # the id of a history that the provider holds
    delta: bool = False  # the provider holds the history, and this request has only what is new
    server_state: bool = False  # the next request may be a delta


class Usage(Struct, frozen=True, kw_only=True):
    """Token counts. `uncached`, `read` and `write` are disjoint, and `output` includes `reasoning`."""

    uncached: int = 0
    read: int | None = 0  # None when the provider says nothing about its cache
    write: int = 0
    write_1h: int = 0
    write_12h: int = 0
    output: int = 0
    reasoning: int | None = None

    @property
    def cached(self) -> int:
        return (self.read or 0) + self.write

    @property
    def prompt(self) -> int:
        return self.uncached + self.cached

    def __add__(self, other: "Usage") -> "Usage":
        pairs = ((name, getattr(self, name), getattr(other, name)) for name in self.__struct_fields__)
        return Usage(**{name: a if b is None else (a or 0) + b for name, a, b in pairs})


class Charge(Struct, frozen=True):
    """One billed pass of a model. Most calls have one; compaction, advisors and fallbacks add more."""

    usage: Usage
    model: str | None = None  # when it is not the call's own


class Output(Struct, gc=False):
    """A fragment of the reply. One with a `name` starts a tool call."""

    type: Literal["text", "thinking", "tool_use"]
    text: str = ""
    name: str | None = None
    call_id: str | None = None


class Reply(Struct, kw_only=True):
    id: str | None = None
    model: str | None = None
    complete: bool = False
    failed: bool = False
    stop_reason: str | None = None  # the provider's own word
    explanation: str | None = None  # of an error, a block or a refusal. It can quote the prompt, so it is never stored
    outputs: list[Output] = []
    charges: list[Charge] = []
    opening: Usage | None = None  # the prompt as sent, before server tools added to it
    inflated: bool = False  # server tools added to `opening` too
    free: bool = False
    cost_usd: float | None = None
    price_context: dict[str, str] = {}
    media_tokens: dict[str, int] = {}  # those of its tokens that have rates of their own
    web_searches: int = 0
    file_searches: int = 0
    diagnosis: str | None = None  # the provider's own reason for a miss
    server_edit: str | None = None  # what the provider cleared from the prompt
    upstream: str | None = None  # the host that a router chose

    def passages(self) -> list[Output]:
        """The fragments joined: each stretch of text or thought, and each tool call with its arguments as JSON."""
        return _joined(self.outputs)

    def tool_calls(self) -> list[Output]:
        return [it for it in _joined([it for it in self.outputs if it.type == "tool_use"]) if it.name]

    @property
    def usage(self) -> Usage | None:
        if len(self.charges) < 2:
            return self.charges[0].usage if self.charges else None
        return sum((charge.usage for charge in self.charges[1:]), self.charges[0].usage)


def _joined(fragments: list[Output]) -> list[Output]:
    runs: list[list[Output]] = []
    for output in fragments:
        is_new_call = output.name or (output.call_id and runs and output.call_id != runs[-1][0].call_id)
        if is_new_call or not runs or runs[-1][0].type != output.type:
            runs.append([])
        runs[-1].append(output)
    return [Output(run[0].type, "".join(it.text for it in run), run[0].name, run[0].call_id) for run in runs]
