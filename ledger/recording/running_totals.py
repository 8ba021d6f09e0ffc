"""Running totals of recent sessions, so that `status` and `top` need not open DuckDB.

They are only a cache of the ledger. The proxy adds its live calls. Whatever else changes a session's rows
marks its totals as stale, and ledger/queries/live.py then adds them up again from the ledger.
"""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec import Struct

from classifier.vocabulary import TURNS
from classifier.wording import dollars
from ledger import rates
from ledger.entries import Entry, entry_after
from ledger.rate_limits import Reading, readings_in
from ledger.row import Row
from ledger.storage import state

_BURN_SECONDS = 600  # the window of the burn rate
_BURN_STEP_SECONDS = 30  # calls this close together share one figure in it
_CONVERSATIONS_KEPT = 12
_MISSES_KEPT = 8
_MAX_BYTES = 2**19
_LISTED = "\0listed"  # the key that says that the ledger's recent sessions are all here


class Tally(Struct, kw_only=True):
    calls: int = 0
    sent_tokens: int = 0
    unrated_tokens: int = 0
    read_tokens: int = 0
    cost_usd: float = 0.0
    unpriced: int = 0

    def count(self, row: Row) -> None:
        self.calls += 1
        self.sent_tokens += row.prompt_tokens
        self.unrated_tokens += row.prompt_tokens if row.cache_read_tokens is None else 0
        self.read_tokens += row.cache_read_tokens or 0
        self.cost_usd += row.cost_usd or 0
        self.unpriced += row.cost_usd is None

    @property
    def hit_rate(self) -> float | None:
        return rates.hit_rate(self.read_tokens, self.sent_tokens, self.unrated_tokens)

    @property
    def cost_label(self) -> str:
        return "$?" if self.unpriced == self.calls else dollars(self.cost_usd, is_partial=self.unpriced > 0)


class Conversation(Tally):
    entry: Entry
    model: str | None = None
    agent_id: str | None = None
    agent_type: str | None = None
    run_id: str | None = None
    last_turn_id: str | None = None
    context_tokens: int = 0
    cold_send_usd: float | None = None
    spending: list[tuple[float, float]] = []  # when and how much

    def add(self, row: Row) -> None:
        self.count(row)
        self.entry = entry_after(row, self.entry) or self.entry
        if row.kind in TURNS:
            self.model, self.context_tokens = row.model, row.prompt_tokens
            self.agent_id, self.agent_type = row.agent_id, row.agent_type
            self.run_id, self.last_turn_id = row.run_id, row.id
            self.cold_send_usd = row.rates.write_usd(row.prompt_tokens, row.share_1h) if row.rates else None
        self.spending = [(at, cost) for at, cost in self.spending if row.started - at <= _BURN_SECONDS]
        at, cost = row.started, 0.0
        if self.spending and row.started - self.spending[-1][0] < _BURN_STEP_SECONDS:
            at, cost = self.spending.pop()
        self.spending.append((at, cost + (row.cost_usd or 0)))

    def usd_per_hour(self, now: float) -> float:
        return sum(cost for at, cost in self.spending if now - at <= _BURN_SECONDS) * 3600 / _BURN_SECONDS


class RecentMiss(Struct, frozen=True):
    id: str
    at: float
    cause: str
    detail: str | None
    wasted_usd: float | None


class Quota(Struct, frozen=True):
    """The subscription windows that one reply reported."""

    provider: str
    seen_at: float
    windows: dict[str, Reading]


class RunningSession(Tally):
    id: str
    harness: str | None = None
    project: str | None = None
    tag: str | None = None
    subscription: bool = False
    last_call_at: float = 0.0
    is_stale: bool = True  # then only its labels, its time and its quota hold
    counted_early: set[str] = set()  # calls that came from the ledger, and that the proxy may yet add
    conversations: dict[str, Conversation] = {}
    misses: list[RecentMiss] = []
    quota: Quota | None = None

    @property
    def main(self) -> Conversation | None:
        return max(self.conversations.values(), key=_prominence, default=None)

    def add(self, row: Row) -> None:
        self._note_quota(row)
        if row.uncached_tokens is None:  # such as the refusal that says that the quota is used up
            return
        if row.started >= self.last_call_at:
            self.last_call_at, self.subscription = row.started, bool(row.subscription)
            self.harness, self.project, self.tag = row.harness, row.project, row.tag
        if self.is_stale or row.id in self.counted_early:
            return
        self.count(row)
        if row.lost_tokens and row.miss_cause and row.wasted_usd != 0:
            miss = RecentMiss(row.id, row.started, row.miss_cause, row.miss_detail, row.wasted_usd)
            self.misses = [*self.misses, miss][-_MISSES_KEPT:]
        key = row.conversation_id or row.id
        if key not in self.conversations and row.kind in TURNS and (entry := entry_after(row, None)):
            self.conversations[key] = Conversation(entry=entry)
        if key in self.conversations:
            self.conversations[key].add(row)
        if len(self.conversations) > _CONVERSATIONS_KEPT:
            others = (it.entry for it in self.conversations.values() if it is not self.main)
            del self.conversations[min(others, key=lambda entry: entry.used_at).conversation_id]

    def _note_quota(self, row: Row) -> None:
        seen_at = row.started + (row.ttfb_ms or 0) / 1000
        windows = {name: it for name, it in readings_in(row.rate_limits or {}, seen_at) if not it.refills}
        if windows and (self.quota is None or seen_at >= self.quota.seen_at):
            self.quota = Quota(row.provider, seen_at, windows)


def _prominence(conversation: Conversation) -> tuple[bool, float]:
    return conversation.entry.kind == "main", conversation.entry.used_at


class RunningTotals:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._table = state.StateTable(db, "running_totals", _MAX_BYTES)

    def add(self, rows: Iterable[Row]) -> None:
        with self._table.alone():
            sessions: dict[str, RunningSession] = {}
            for row in rows:
                key = row.session_id or ""
                session = sessions[key] = sessions.get(key) or self._get(key) or RunningSession(id=key)
                session.is_stale |= row.source != "proxy"  # the ledger may have had that call already
                session.add(row)
            self._put(sessions.values())

    def sessions(self) -> list[RunningSession] | None:
        """None until `start_with` has been told which there are."""
        saved = self._table.everything()
        if saved.pop(_LISTED, None) is None:
            return None
        return [msgspec.msgpack.decode(value, type=RunningSession) for value in saved.values()]

    def start_with(self, sessions: list[RunningSession]) -> None:
        with self._table.alone():
            self._put(it for it in sessions if self._get(it.id) is None)
            self._table.put({_LISTED: b""})

    def replace(self, stale: RunningSession, fresh: RunningSession) -> None:
        """Unless a call has arrived since `stale` was read, which `fresh` might lack."""
        with self._table.alone():
            if self._get(stale.id) == stale:
                self._put([fresh])

    def clear(self) -> None:
        self._table.put(dict.fromkeys(self._table.everything()))

    def _get(self, key: str) -> RunningSession | None:
        saved = self._table.get(key)
        return msgspec.msgpack.decode(saved, type=RunningSession) if saved else None

    def _put(self, sessions: Iterable[RunningSession]) -> None:
        self._table.put({it.id: msgspec.msgpack.encode(it) for it in sessions})


def forget_running_totals(ledger: Path) -> None:
    if state.state_file(ledger).exists():
        with closing(state.connect(ledger)) as db:
            RunningTotals(db).clear()
