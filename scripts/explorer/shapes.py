"""What a page is sent for each view. A session and a request have only the fields that it shows."""

from datetime import datetime

from msgspec import Struct

from classifier.cache.changes import Verb
from ledger.queries.advice import Advice
from ledger.queries.judgement import Judgement
from ledger.queries.misses import CauseTally, Finding
from ledger.queries.policies import Replay
from ledger.queries.profile import ChargedPiece, Node, Origin, Share
from ledger.queries.request import Diff, ShownBlock
from ledger.queries.sessions import Session
from ledger.queries.timeline import Alive, TimedCall
from ledger.queries.totals import Extent, Group, Summary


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
    kind: str
    agent_type: str | None
    model: str | None
    requested_model: str | None
    duration_ms: float | None
    idle_seconds: float | None
    uncached_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    rewrites: str | None


class Choices(Struct, frozen=True):
    """What the filters offer."""

    project: list[str]
    harness: list[str]


class Overview(Struct, frozen=True):
    totals: Summary
    caveats: list[str]


class Breakdown(Struct, frozen=True):
    groups: list[Group]


class SessionList(Struct, frozen=True):
    extent: Extent
    sessions: list[ListedSession]
    limit: int


class Flame(Struct, frozen=True):
    projects: list[Node]


class Shares(Struct, frozen=True):
    shares: list[Share]
    count: int
    requests: int  # that were charged
    all_requests: int


class Origins(Struct, frozen=True):
    origins: list[Origin]


class TitledFinding(Finding, kw_only=True):
    title: str | None


class MissList(Struct, frozen=True):
    totals: Summary
    caveats: list[str]
    causes: list[CauseTally]
    findings: list[TitledFinding]
    misses: list[TimedCall]


class Unnamed(Struct, frozen=True):
    """A hash in some advice, and a session whose transcript may have its words."""

    key: str
    session: str | None


class PartCost(Struct, frozen=True):
    label: str
    cost_usd: float


class AdviceList(Struct, frozen=True):
    requests: int  # that were advised on
    all_requests: int
    has_usage: bool
    advice: list[Advice]
    hashes: list[Unnamed]
    replay: Replay
    policy_labels: dict[str, str]
    context: list[PartCost]


class SessionInFull(Struct, frozen=True):
    session: Session
    tree: Node | None
    steps: list[TimedCall]


class BlockRow(Struct, frozen=True):
    change: Verb
    is_change: bool
    block: ShownBlock | None


class RequestInFull(Struct, frozen=True):
    request: ShownRequest
    previous: str | None
    judgement: Judgement
    fix: str | None
    blocks: list[BlockRow]
    diffs: list[Diff]
    diffs_left_out: int
    diffs_without_text: int
    alive: list[Alive]
    pieces: list[ChargedPiece]
