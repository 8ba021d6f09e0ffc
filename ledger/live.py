"""Running totals of recent sessions, for `status` and `top`. They never wait for DuckDB."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from ledger.filters import Filters
from ledger.storage import shelf
from ledger.wording import dollars

BURN_SECONDS = 600


class Totals(Struct, kw_only=True):
    calls: int = 0
    sent_tokens: int = 0
    rated_tokens: int = 0  # sent to a provider that reports its reads
    read_tokens: int = 0
    cost_usd: float = 0.0
    unpriced: int = 0

    @property
    def hit_rate(self) -> float | None:
        return self.read_tokens / self.rated_tokens if self.rated_tokens else None

    @property
    def cost_label(self) -> str:
        return "$?" if self.unpriced == self.calls else dollars(self.cost_usd) + "+" * bool(self.unpriced)


class Conversation(Totals):
    id: str
    kind: str
    model: str | None = None
    context_tokens: int = 0
    used_at: float = 0.0
    expires_at: float = 0.0
    cold_send_usd: float | None = None
    spending: list[tuple[float, float]] = []  # when and how much, for the last few minutes

    def usd_per_hour(self, now: float) -> float:
        return sum(cost for at, cost in self.spending if now - at <= BURN_SECONDS) * 3600 / BURN_SECONDS


class RecentMiss(Struct):
    id: str
    at: float
    cause: str
    detail: str | None
    wasted_usd: float | None


class Session(Totals):
    id: str
    harness: str
    project: str | None = None
    tag: str | None = None
    subscription: bool = False
    last_call_at: float = 0.0
    conversations: dict[str, Conversation] = {}
    misses: list[RecentMiss] = []

    @property
    def main(self) -> Conversation | None:
        return max(self.conversations.values(), key=lambda it: (it.kind == "main", it.used_at), default=None)


def board(db: sqlite3.Connection) -> shelf.Shelf:
    return shelf.Shelf(db, "sessions", max_bytes=2**19)


def _sessions(ledger: Path) -> Iterator[Session]:
    """The most recently active first."""
    if shelf.state_file(ledger).exists():
        with closing(shelf.connect(ledger)) as db:
            for value in board(db).newest_first():
                yield msgspec.msgpack.decode(value, type=Session)


def select(ledger: Path, filters: Filters) -> Iterator[Session]:
    """The sessions that were last active within the filters."""
    for session in _sessions(ledger):
        at = datetime.fromtimestamp(session.last_call_at, UTC).replace(tzinfo=None)
        labels = (
            (filters.project, session.project),
            (filters.harness, session.harness),
            (filters.tag, session.tag),
        )
        if (
            (filters.since or at) <= at < (filters.until or datetime.max)
            and session.id.startswith(filters.session or "")
            and all(wanted in (None, found) for wanted, found in labels)
        ):
            yield session
