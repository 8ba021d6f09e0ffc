"""What `status` and `top` show. DuckDB is opened only for a session whose running totals are stale."""

import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct

from ledger.filters import Filters
from ledger.recording.running_totals import Conversation, RunningTotals, Session
from ledger.storage import inbox, state

_SESSIONS_LISTED = 100
_CONVERSATIONS_SHOWN, _MISSES_SHOWN = 12, 6
_UNSAVED_SECONDS = 60  # far longer than the proxy takes to add a call that is already in the inbox
_OWN_CALLS = "uncached_tokens IS NOT NULL AND user_label IS NULL"  # not those from another user's export


class Status(Struct, frozen=True):
    session_id: str
    seconds_until_cold: float
    context_tokens: int
    cold_send_usd: float | None
    sent_tokens: int
    hit_rate: float | None
    cost_usd: float
    unpriced: int
    cost_label: str
    subscription: bool


class LiveConversation(Struct, frozen=True):
    id: str
    kind: str
    model: str | None
    context_tokens: int
    hit_rate: float | None
    cost_usd: float
    cost_label: str
    cold_send_usd: float | None
    session_id: str
    project: str | None
    usd_per_hour: float
    seconds_until_cold: float


class LiveMiss(Struct, frozen=True):
    id: str
    at: datetime
    cause: str
    detail: str | None
    wasted_usd: float | None


class Top(Struct, frozen=True):
    conversations: list[LiveConversation]
    misses: list[LiveMiss]


def status(ledger: Path, filters: Filters) -> Status | None:
    """Of the session that was active last."""
    for it in _sessions(ledger, filters, limit=1):
        if main := it.main:
            own = (main.entry.seconds_left(time.time()), main.context_tokens, main.cold_send_usd)
            return Status(
                it.id, *own, it.sent_tokens, it.hit_rate, it.cost_usd, it.unpriced, it.cost_label, it.subscription
            )
    return None


def top(ledger: Path, filters: Filters) -> Top:
    sessions = _sessions(ledger, filters, _CONVERSATIONS_SHOWN)
    pairs = [(session, it) for session in sessions for it in session.conversations.values()]
    pairs.sort(key=lambda pair: -pair[1].entry.used_at)
    misses = sorted((miss for session in sessions for miss in session.misses), key=lambda miss: -miss.at)
    return Top(
        [_live(*pair) for pair in pairs[:_CONVERSATIONS_SHOWN]],
        [
            LiveMiss(it.id, datetime.fromtimestamp(it.at, UTC), it.cause, it.detail, it.wasted_usd)
            for it in misses[:_MISSES_SHOWN]
        ],
    )


def _live(session: Session, it: Conversation) -> LiveConversation:
    now, entry = time.time(), it.entry
    own = (it.model, it.context_tokens, it.hit_rate, it.cost_usd, it.cost_label, it.cold_send_usd)
    return LiveConversation(
        entry.conversation_id,
        entry.kind,
        *own,
        session.id,
        session.project,
        it.usd_per_hour(now),
        entry.seconds_left(now),
    )


def _sessions(ledger: Path, filters: Filters, limit: int) -> list[Session]:
    """Those that were last active within the filters, the latest first."""
    if not (ledger.exists() or inbox.waiting(ledger)):
        return []
    with closing(state.connect(ledger)) as db:
        cache = RunningTotals(db)
        if cache.sessions() is None:
            cache.start_with(_recent_sessions(ledger))
        chosen = [it for it in cache.sessions() or [] if _matches(it, filters)]
        chosen.sort(key=lambda it: -it.last_call_at)
        current = {it.id: it for it in chosen[:limit]}
        for fresh in _added_up(ledger, [it.id for it in current.values() if it.is_stale]):
            cache.replace(current[fresh.id], fresh)
            current[fresh.id] = fresh
        return list(current.values())


def _matches(session: Session, filters: Filters) -> bool:
    at = datetime.fromtimestamp(session.last_call_at, UTC).replace(tzinfo=None)
    labels = ((filters.project, session.project), (filters.harness, session.harness), (filters.tag, session.tag))
    return (
        (filters.since or at) <= at < (filters.until or datetime.max)
        and session.id.startswith(filters.session or "")
        and all(wanted in (None, found) for wanted, found in labels)
    )


def _recent_sessions(ledger: Path) -> list[Session]:
    from ledger.ledger import Ledger  # DuckDB is slow to import

    with Ledger(ledger).calls(patience=0) as calls:
        return calls.where(f"{_OWN_CALLS} AND started_at IS NOT NULL").rows(
            Session,
            f"""SELECT coalesce(session_id, '') AS id, epoch(max(started_at)) AS last_call_at,
                       arg_max_null(COLUMNS(['harness', 'project', 'tag']), started_at) AS '\\0'
                FROM calls GROUP BY 1 ORDER BY last_call_at DESC LIMIT {_SESSIONS_LISTED}""",
        )[::-1]


def _added_up(ledger: Path, session_ids: list[str]) -> list[Session]:
    if not session_ids:
        return []
    from ledger.ledger import Ledger

    sessions, now = {key: Session(id=key, is_stale=False) for key in session_ids}, time.time()
    query = "FROM calls WHERE coalesce(session_id, '') IN (SELECT unnest($ids)) ORDER BY started_at"
    with Ledger(ledger).calls(patience=0) as calls:
        for row in calls.where(_OWN_CALLS).whole_rows(query, ids=session_ids):
            session = sessions[row.session_id or ""]
            session.add(row)
            if row.source == "proxy" and row.started + (row.duration_ms or 0) / 1000 > now - _UNSAVED_SECONDS:
                session.counted_early.add(row.id)
    return list(sessions.values())
