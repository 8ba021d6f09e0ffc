"""The fields of a session and of a request that a page gets. The rest would only add to its size, or give away more."""

from datetime import datetime

from msgspec import Struct


class ListedSession(Struct, frozen=True):
    id: str | None
    project: str | None
    harness: str | None
    started_at: datetime | None
    last_at: datetime | None
    requests: int
    unpriced_requests: int
    hit_rate: float | None
    wasted_usd: float | None
    cost_usd: float | None


class ShownRequest(Struct, frozen=True):
    id: str
    session_id: str | None
    parent_request_id: str | None
    started_at: datetime
    source: str | None
    kind: str
    agent_type: str | None
    model: str | None
    requested_model: str | None
    outcome: str | None
    duration_ms: float | None
    idle_seconds: float | None
    uncached_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    miss_cause: str | None
    miss_detail: str | None
    miss_also: str | None
    lost_tokens: int | None
    wasted_usd: float | None
    prefix_change: str | None
    provider_miss_reason: str | None
    provider_agrees: bool | None
    rewrites: str | None
