"""A row of `requests`. docs/ledger.md explains each field."""

from datetime import UTC, datetime
from hashlib import blake2b

from msgspec import Struct

from classifier.values import TTL_SECONDS, Marker
from classifier.vocabulary import EXPECTED, is_large_loss
from ledger.rates import Rates


class Pass(Struct, frozen=True):
    model: str | None
    uncached: int
    read: int
    write: int
    write_1h: int
    output: int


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
    markers: list[Marker] | None = None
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

    user_prompt_id: str | None = None
    agent_id: str | None = None
    parent_request_id: str | None = None
    started_agents: list[str] | None = None
    host: str | None = None
    requested_model: str | None = None
    renewed_entry: bool | None = None

    sibling_id: str | None = None
    new_tokens: int | None = None
    fix_write_tokens: int | None = None
    predicted_prompt_tokens: int | None = None
    predicted_read_tokens: int | None = None
    predicted_miss_cause: str | None = None
    predicted_miss_detail: str | None = None

    media_tokens: dict[str, int] | None = None
    lower_bound: bool | None = None
    fresh_rate: float | None = None

    fallback_reason: str | None = None
    route_ms: float | None = None
    avoided_usd: float | None = None

    thinking_is_bound: bool | None = None

    @property
    def prompt_tokens(self) -> int:
        return (self.uncached_tokens or 0) + self.cached_tokens

    @property
    def cached_tokens(self) -> int:
        return (self.cache_read_tokens or 0) + (self.cache_write_tokens or 0)

    @property
    def is_routed(self) -> bool:
        return self.route_ms is not None and self.fallback_reason is None

    @property
    def is_large_miss(self) -> bool:
        """Worth a warning while the user works."""
        return self.miss_cause not in (None, *EXPECTED) and is_large_loss(self.lost_tokens or 0, self.prompt_tokens)

    @property
    def rates(self) -> Rates[float] | None:
        if self.input_rate is None or self.read_rate is None or self.write_rate is None:
            return None
        return Rates(self.input_rate, self.read_rate, self.write_rate, self.write_1h_rate or self.write_rate)

    @property
    def share_1h(self) -> float:
        """Of its prompt, were it written again for the same lifetime."""
        return float(self.ttl_seconds == TTL_SECONDS["1h"])

    @property
    def started(self) -> float:
        return self.started_at.replace(tzinfo=UTC).timestamp()


def row_id(*origin: object) -> str:
    """The same call always gets the same id, which is what makes a second import add nothing."""
    return blake2b("/".join(map(str, origin)).encode(), digest_size=8).hexdigest()
