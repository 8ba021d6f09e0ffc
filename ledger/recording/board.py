"""Keeps the running totals that `status` and `top` read."""

import sqlite3

import msgspec

from classifier.vocabulary import TURNS
from ledger.live import BURN_SECONDS, Conversation, RecentMiss, Session, Totals, board
from ledger.row import Row

_CONVERSATIONS_KEPT = 12
_MISSES_KEPT = 8


class Board:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._shelf = board(db)
        self._rows: list[Row] = []

    def add(self, row: Row) -> None:
        if row.uncached_tokens is not None:
            self._rows.append(row)

    def save(self) -> None:
        rows, self._rows = self._rows, []
        sessions: dict[str, Session] = {}
        for row in rows:
            key = row.session_id or ""
            sessions[key] = session = sessions.pop(key, None) or self._load(key, row)
            ended_at = row.started + (row.duration_ms or 0) / 1000
            if row.source == "proxy" or ended_at > session.last_call_at:  # a capture may be read twice
                session.last_call_at = ended_at
                _count(session, row)
        if sessions:
            self._shelf.put({key: msgspec.msgpack.encode(session) for key, session in sessions.items()})

    def _load(self, key: str, row: Row) -> Session:
        saved = self._shelf.get(key)
        return msgspec.msgpack.decode(saved, type=Session) if saved else Session(id=key, harness=row.harness)


def _count(session: Session, row: Row) -> None:
    _add(session, row)
    session.project, session.tag, session.subscription = row.project, row.tag, bool(row.subscription)
    if row.lost_tokens and row.miss_cause and row.wasted_usd != 0:
        miss = RecentMiss(row.id, row.started, row.miss_cause, row.miss_detail, row.wasted_usd)
        session.misses = [*session.misses, miss][-_MISSES_KEPT:]
    key = row.conversation_id or row.id
    if key not in session.conversations and row.kind in TURNS:
        session.conversations[key] = Conversation(id=key, kind=row.kind)
    if key in session.conversations:
        _advance(session.conversations[key], row)
    ranked = sorted(session.conversations.values(), key=lambda it: (it is session.main, it.used_at))
    session.conversations = {it.id: it for it in ranked[-_CONVERSATIONS_KEPT:]}


def _add(totals: Totals, row: Row) -> None:
    totals.calls += 1
    totals.sent_tokens += row.prompt_tokens
    totals.rated_tokens += 0 if row.cache_read_tokens is None else row.prompt_tokens
    totals.read_tokens += row.cache_read_tokens or 0
    totals.cost_usd += row.cost_usd or 0
    totals.unpriced += row.cost_usd is None


def _advance(conversation: Conversation, row: Row) -> None:
    _add(conversation, row)
    lifetime = conversation.expires_at - conversation.used_at
    if row.kind in TURNS:
        lifetime = row.ttl_seconds or 0
        conversation.model, conversation.context_tokens = row.model, row.prompt_tokens
        conversation.cold_send_usd = row.rebuild_rate and row.prompt_tokens * row.rebuild_rate / 1e6
    if row.kind in TURNS or 2 * (row.cache_read_tokens or 0) > conversation.context_tokens:  # a read renews it
        conversation.used_at, conversation.expires_at = row.started, row.started + lifetime
    recent = [(at, cost) for at, cost in conversation.spending if row.started - at <= BURN_SECONDS]
    merged = recent.pop() if recent and row.started - recent[-1][0] < 30 else (row.started, 0.0)
    conversation.spending = [*recent, (merged[0], merged[1] + (row.cost_usd or 0))]
