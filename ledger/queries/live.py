"""What `status` and `top` show.

DuckDB is opened only for a session whose running totals are stale, and by `top` when a subagent has made a call.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from ledger.filters import Filters
from ledger.rate_limits import reset_differs, window_seconds
from ledger.recording.running_totals import Conversation, Quota, RunningSession, RunningTotals
from ledger.storage import inbox, state

_SESSIONS_LISTED = 100
_CONVERSATIONS_SHOWN, _MISSES_SHOWN = 12, 6
_UNSAVED_SECONDS = 60  # far longer than the proxy takes to add a call that is already in the inbox
# Not those from another user's export.
_OWN_CALLS = "(uncached_tokens IS NOT NULL OR rate_limits IS NOT NULL) AND user_label IS NULL"


class WindowUse(Struct, frozen=True):
    window: str
    window_minutes: float | None
    used: float
    seconds_until_reset: float | None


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
    quota: list[WindowUse]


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
    agent_id: str | None
    agent_type: str | None
    is_finished: bool  # known to be; its entry may still be warm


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
    chosen, everyone = _sessions(ledger, filters, limit=1)
    if not chosen or not (main := chosen[0].main):
        return None
    session, now = chosen[0], time.time()
    return Status(
        session_id=session.id,
        seconds_until_cold=main.entry.seconds_left(now),
        context_tokens=main.context_tokens,
        cold_send_usd=main.cold_send_usd,
        sent_tokens=session.sent_tokens,
        hit_rate=session.hit_rate,
        cost_usd=session.cost_usd,
        unpriced=session.unpriced,
        cost_label=session.cost_label,
        subscription=session.subscription,
        quota=list(_open_windows(_freshest(session.quota, everyone, now), now)) if session.quota else [],
    )


def _freshest(own: Quota, sessions: list[RunningSession], now: float) -> Quota:
    """Other terminals draw on the same quota. Rows name no account, so its windows' resets stand for one."""
    running = {name: it for name, it in own.windows.items() if it.resets_at and it.resets_at > now}

    def is_same_account(other: Quota) -> bool:
        pairs = [(it, other.windows[name]) for name, it in running.items() if name in other.windows]
        agree = all(theirs.resets_at and not reset_differs(ours, theirs) for ours, theirs in pairs)
        return other.provider == own.provider and bool(pairs) and agree

    others = (it.quota for it in sessions if it.quota and is_same_account(it.quota))
    return max([own, *others], key=lambda it: it.seen_at)


def _open_windows(quota: Quota, now: float) -> Iterator[WindowUse]:
    """The use of one that has reset since it was seen is unknown."""
    for name, it in sorted(quota.windows.items()):
        length = window_seconds(name, it)
        over_by = it.resets_at or (quota.seen_at + length if length else None)
        if over_by is None or over_by > now:
            yield WindowUse(name, it.minutes, it.used, it.resets_at - now if it.resets_at else None)


def top(ledger: Path, filters: Filters, has_exited: Callable[[str], bool]) -> Top:
    """`has_exited` is given a run's id. The latest session comes first, with its subagents after its own turns."""
    sessions, _ = _sessions(ledger, filters, _CONVERSATIONS_SHOWN)
    now = time.time()
    pairs = [(session, it) for session in sessions for it in session.conversations.values()]
    warm_subagents = (it for _, it in pairs if it.entry.kind == "subagent" and it.entry.seconds_left(now))
    answers = _final_answers(ledger, frozenset(it.last_turn_id for it in warm_subagents if it.last_turn_id))
    conversations = [
        _live(session, it, now, is_finished=it.last_turn_id in answers or bool(it.run_id and has_exited(it.run_id)))
        for session, it in sorted(pairs, key=lambda pair: -pair[1].entry.used_at)
    ]
    # Those that are over give up their places first.
    shown = sorted(conversations, key=lambda it: it.is_finished or not it.seconds_until_cold)[:_CONVERSATIONS_SHOWN]
    places = {session.id: place for place, session in enumerate(sessions)}
    shown.sort(key=lambda it: (places[it.session_id], it.kind != "main", it.is_finished, it.agent_id or ""))
    misses = sorted((miss for session in sessions for miss in session.misses), key=lambda miss: -miss.at)
    return Top(
        shown,
        [
            LiveMiss(it.id, datetime.fromtimestamp(it.at, UTC), it.cause, it.detail, it.wasted_usd)
            for it in misses[:_MISSES_SHOWN]
        ],
    )


@lru_cache(maxsize=1)  # `top` asks every second
def _final_answers(ledger: Path, request_ids: frozenset[str]) -> list[str]:
    """Those of the calls whose reply was whole and asked for no tool, which ends a subagent's loop."""
    if not request_ids:
        return []
    from ledger.ledger import Ledger, LedgerDamaged

    query = """SELECT id FROM calls JOIN prompts ON id = request_id
               WHERE id IN (SELECT unnest($ids)) AND outcome = 'ok' AND length(reply) > 0
                 AND NOT list_contains([it.part FOR it IN reply], 'tool_use')"""
    try:
        with Ledger(ledger).calls() as calls:
            return calls.column(str, query, ids=list(request_ids))
    except LedgerDamaged:  # recording goes on into the inbox, and so can `top`
        return []


def _live(session: RunningSession, it: Conversation, now: float, is_finished: bool) -> LiveConversation:
    return LiveConversation(
        id=it.entry.conversation_id,
        kind=it.entry.kind,
        model=it.model,
        context_tokens=it.context_tokens,
        hit_rate=it.hit_rate,
        cost_usd=it.cost_usd,
        cost_label=it.cost_label,
        cold_send_usd=it.cold_send_usd,
        session_id=session.id,
        project=session.project,
        usd_per_hour=it.usd_per_hour(now),
        seconds_until_cold=it.entry.seconds_left(now),
        agent_id=it.agent_id,
        agent_type=it.agent_type,
        is_finished=is_finished,
    )


def _sessions(ledger: Path, filters: Filters, limit: int) -> tuple[list[RunningSession], list[RunningSession]]:
    """Those that were last active within the filters, the latest first. Then every recent one, stale or not."""
    if not (ledger.exists() or inbox.waiting(ledger)):
        return [], []
    with closing(state.connect(ledger)) as db:
        cache = RunningTotals(db)
        if cache.sessions() is None:
            cache.start_with(_recent_sessions(ledger))
        everyone = cache.sessions() or []
        chosen = sorted((it for it in everyone if _matches(it, filters)), key=lambda it: -it.last_call_at)
        current = {it.id: it for it in chosen[:limit]}
        for fresh in _added_up(ledger, [it.id for it in current.values() if it.is_stale]):
            cache.replace(current[fresh.id], fresh)
            current[fresh.id] = fresh
        return list(current.values()), everyone


def _matches(session: RunningSession, filters: Filters) -> bool:
    at = datetime.fromtimestamp(session.last_call_at, UTC).replace(tzinfo=None)
    labels = ((filters.project, session.project), (filters.harness, session.harness), (filters.tag, session.tag))
    return (
        (filters.since or at) <= at < (filters.until or datetime.max)
        and session.id.startswith(filters.session or "")
        and all(wanted in (None, found) for wanted, found in labels)
    )


def _recent_sessions(ledger: Path) -> list[RunningSession]:
    from ledger.ledger import Ledger  # DuckDB is slow to import

    with Ledger(ledger).calls_without_writing() as calls:
        return calls.where(f"{_OWN_CALLS} AND started_at IS NOT NULL").rows(
            RunningSession,
            f"""SELECT coalesce(session_id, '') AS id,
                       coalesce(epoch(max(started_at) FILTER (uncached_tokens IS NOT NULL)), 0) AS last_call_at,
                       arg_max_null(COLUMNS(['harness', 'project', 'tag']), started_at) AS '\\0'
                FROM calls GROUP BY 1 ORDER BY last_call_at DESC LIMIT {_SESSIONS_LISTED}""",
        )[::-1]


def _added_up(ledger: Path, session_ids: list[str]) -> list[RunningSession]:
    if not session_ids:
        return []
    from ledger.ledger import Ledger

    sessions, now = {key: RunningSession(id=key, is_stale=False) for key in session_ids}, time.time()
    query = "FROM calls WHERE coalesce(session_id, '') IN (SELECT unnest($ids)) ORDER BY started_at"
    with Ledger(ledger).calls_without_writing() as calls:
        for row in calls.where(_OWN_CALLS).whole_rows(query, ids=session_ids):
            session = sessions[row.session_id or ""]
            session.add(row)
            if row.source == "proxy" and row.started + (row.duration_ms or 0) / 1000 > now - _UNSAVED_SECONDS:
                session.counted_early.add(row.id)
    return list(sessions.values())
