"""A row of `requests`, with its row of `prompts`. docs/ledger.md explains each field."""

from datetime import UTC, datetime
from hashlib import blake2b

from msgspec import Struct

from classifier.cache.analyst import Analysis
from classifier.cache.context import Fill
from classifier.cache.diagnosis import provider_agrees
from classifier.cache.layout import NewBlock
from classifier.values import TTL_SECONDS, Reply, Usage


class Breakpoint(Struct, frozen=True):
    path: str
    ttl: str


class Marked(Struct, frozen=True):
    block: int
    ttl: str


class Pass(Struct, frozen=True):
    model: str | None
    uncached: int
    read: int
    write: int
    write_1h: int
    output: int


class Prompt(Struct, kw_only=True):
    request_id: str
    conversation_id: str
    account: str
    cache_key: str | None
    base_id: str | None
    kept: list[tuple[int, int]]
    blocks: list[NewBlock]
    blocks_read: int
    marked: list[Marked]
    fill: list[Fill]
    tools_called: list[str]


class Row(Struct, kw_only=True, omit_defaults=True):
    id: str
    flow_id: str | None = None
    started_at: datetime
    session_id: str | None = None
    conversation_id: str | None = None
    previous_id: str | None = None
    harness: str = ""
    provider: str = ""
    model: str | None = None
    kind: str = ""
    agent_type: str | None = None
    rule: str | None = None
    status: int | None = None
    outcome: str | None = None
    uncached_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    breakpoints: int | None = None
    breakpoints_1h: int | None = None
    ttfb_ms: float | None = None
    duration_ms: float | None = None
    rewrites: str | None = None
    miss_cause: str | None = None
    miss_location: str | None = None
    miss_detail: str | None = None
    lost_tokens: int | None = None
    wasted_usd: float | None = None

    miss_sort: str | None = None
    miss_also: str | None = None
    provider_miss_reason: str | None = None
    provider_agrees: bool | None = None
    prefix_change: str | None = None
    dropped_features: str | None = None

    project: str | None = None
    git_branch: str | None = None
    tag: str | None = None
    run_id: str | None = None
    user_label: str | None = None
    source: str | None = None
    response_id: str | None = None
    unread: str | None = None
    subscription: bool | None = None
    markers: list[Breakpoint] | None = None
    ttl_seconds: int | None = None
    cache_retention: str | None = None
    rate_limits: dict[str, str] | None = None

    cost_source: str | None = None
    price_context: str | None = None
    cache_write_12h_tokens: int | None = None
    web_searches: int | None = None
    file_searches: int | None = None
    passes: list[Pass] | None = None
    input_rate: float | None = None
    read_rate: float | None = None
    write_rate: float | None = None
    write_1h_rate: float | None = None

    reusable_tokens: int | None = None
    idle_seconds: float | None = None
    kept_warm: bool | None = None
    shared_tokens: int | None = None
    shared_idle_seconds: float | None = None
    shared_with: str | None = None
    removed_tokens: int | None = None

    prompt: Prompt | None = None

    @property
    def prompt_tokens(self) -> int:
        return (self.uncached_tokens or 0) + self.cached_tokens

    @property
    def cached_tokens(self) -> int:
        return (self.cache_read_tokens or 0) + (self.cache_write_tokens or 0)

    @property
    def rebuild_rate(self) -> float | None:
        """The price of writing its prompt again, for the same lifetime."""
        return (self.write_1h_rate if self.ttl_seconds == TTL_SECONDS["1h"] else None) or self.write_rate

    @property
    def started(self) -> float:
        return self.started_at.replace(tzinfo=UTC).timestamp()


def row_id(*origin: object) -> str:
    """The same call always gets the same id, which is what makes a second import add nothing."""
    return blake2b("/".join(map(str, origin)).encode(), digest_size=8).hexdigest()


def new_row(analysis: Analysis, reply: Reply) -> Row:
    """The columns that every source of calls can fill."""
    trace, reuse = analysis.trace, analysis.reuse
    row = Row(
        id=trace.id,
        started_at=datetime.fromtimestamp(trace.started_at, UTC).replace(tzinfo=None),
        session_id=trace.session_id,
        conversation_id=trace.conversation_id,
        previous_id=analysis.previous.id if analysis.previous else None,
        harness=trace.harness,
        provider=trace.provider,
        model=trace.model,
        kind=trace.kind,
        agent_type=trace.agent_type,
        response_id=reply.id,
        ttl_seconds=trace.ttl_seconds,
        provider_miss_reason=reply.diagnosis,
        provider_agrees=provider_agrees(reply.diagnosis, analysis.miss),
        prefix_change=analysis.prefix_change,
        dropped_features=", ".join(analysis.dropped_features) or None,
        reusable_tokens=reuse.tokens,
        idle_seconds=reuse.idle_seconds and round(reuse.idle_seconds, 3),
        kept_warm=reuse.kept_warm,
        shared_tokens=reuse.shared_tokens,
        shared_idle_seconds=reuse.shared_idle_seconds and round(reuse.shared_idle_seconds, 3),
        shared_with=reuse.shared_with,
    )
    if miss := analysis.miss:
        row.miss_cause = miss.cause.name
        row.miss_location = miss.cause.location
        row.miss_detail = miss.cause.detail
        row.miss_sort = miss.cause.sort
        row.miss_also = ", ".join(miss.also) or None
        row.lost_tokens = miss.lost_tokens
    if usage := reply.usage:
        _add_usage(row, usage, reply)
    return row


def _add_usage(row: Row, usage: Usage, reply: Reply) -> None:
    row.uncached_tokens = usage.uncached
    row.cache_read_tokens = usage.read
    row.cache_write_tokens = usage.write
    row.cache_write_1h_tokens = usage.write_1h
    row.cache_write_12h_tokens = usage.write_12h
    row.output_tokens = usage.output
    row.reasoning_tokens = usage.reasoning
    row.web_searches = reply.web_searches
    row.file_searches = reply.file_searches
    row.price_context = ",".join(f"{key}={value}" for key, value in reply.price_context.items()) or None
    if reply.free or reply.cost_usd is not None:
        row.cost_usd, row.cost_source = reply.cost_usd or 0.0, "provider"
    if len(reply.charges) > 1:
        row.passes = [
            Pass(
                it.model,
                it.usage.uncached,
                it.usage.read or 0,
                it.usage.write,
                it.usage.write_1h,
                it.usage.output,
            )
            for it in reply.charges
        ]
