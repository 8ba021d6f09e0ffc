"""A session call by call, and the cache entries that were alive as each call was sent."""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from itertools import groupby

from msgspec import Struct

from classifier import wording
from classifier.vocabulary import EXPECTED
from ledger.entries import Entry, entry_after
from ledger.queries.calls import Calls
from ledger.row import Row

_MOST_ALIVE = 8


class TimedCall(Struct, omit_defaults=True):
    id: str
    started_at: datetime
    session_id: str | None = None
    user_prompt_id: str | None = None
    agent_id: str | None = None
    agent_type: str | None = None
    kind: str | None = None
    model: str | None = None
    outcome: str | None = None
    idle_seconds: float | None = None
    uncached_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    wasted_usd: float | None = None
    miss_cause: str | None = None
    miss_detail: str | None = None
    verdict: str = ""
    day: date | None = None  # here, and not where a saved page is read

    def __post_init__(self) -> None:
        self.verdict = wording.verdict(self.miss_cause, self.cache_read_tokens, self.outcome)
        self.day = self.started_at.replace(tzinfo=UTC).astimezone().date()


class Alive(Struct, frozen=True):
    whose: str
    tokens: int
    seconds_left: float | None


_COLUMNS = [name for name in TimedCall.__struct_fields__ if name not in ("verdict", "day")]
_STEPS = f"SELECT {', '.join(_COLUMNS)} FROM calls WHERE started_at IS NOT NULL"


def steps(calls: Calls) -> list[TimedCall]:
    return calls.rows(TimedCall, f"{_STEPS} ORDER BY started_at, id")


def costliest_misses(calls: Calls, most: int) -> list[TimedCall]:
    return calls.rows(
        TimedCall, f"{_STEPS} AND miss_cause NOT IN {EXPECTED} ORDER BY wasted_usd DESC NULLS LAST, id LIMIT {most}"
    )


def alive_before(calls: Calls, rows: list[Row]) -> dict[str, list[Alive]]:
    """For each of `rows`, by its id. `calls` must hold the earlier calls of their sessions too."""
    wanted, alive = {row.id: row for row in rows}, dict[str, list[Alive]]()
    neighbours = calls.whole_rows(
        """SELECT id, started_at, session_id, conversation_id, kind, uncached_tokens, cache_read_tokens,
                  cache_write_tokens, ttl_seconds, renewed_entry
           FROM calls WHERE started_at BETWEEN $first - INTERVAL 1 DAY AND $last ORDER BY session_id, started_at""",
        first=min(row.started_at for row in rows),
        last=max(row.started_at for row in rows),
    )
    for _, session in groupby(neighbours, lambda row: row.session_id):
        entries: dict[str | None, Entry] = {}  # the most recently used last
        for row in session:
            if row.id in wanted:
                alive[row.id] = list(_alive(wanted[row.id], list(entries.values())))[:_MOST_ALIVE]
            if entry := entry_after(row, entries.pop(row.conversation_id, None)):
                entries[row.conversation_id] = entry
    return alive


def _alive(row: Row, entries: list[Entry]) -> Iterator[Alive]:
    living = [it for it in reversed(entries) if it.tokens and it.seconds_left(row.started)]
    own = next((it for it in living if it.conversation_id == row.conversation_id), None)
    if own:
        yield Alive("this conversation", own.tokens, own.seconds_left(row.started))
    elif row.cache_read_tokens:  # the read proves that there was an entry, though none of its own is known
        left = (row.ttl_seconds or 0) - (row.shared_idle_seconds or 0) if row.shared_with else 0
        yield Alive("the prefix that it read", row.cache_read_tokens, left if left > 0 else None)
    for it in living:
        if it is not own:
            yield Alive(f"another conversation ({it.kind})", it.tokens, it.seconds_left(row.started))
