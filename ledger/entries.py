"""A conversation's cache entry as its rows leave it. Whether a call renewed it was decided when it was analysed."""

from msgspec import Struct
from msgspec.structs import replace

from classifier.vocabulary import FORKS
from ledger.row import Row


class Entry(Struct, frozen=True):
    conversation_id: str
    kind: str
    tokens: int
    used_at: float
    ttl_seconds: int

    def seconds_left(self, now: float) -> float:
        return max(0, self.used_at + self.ttl_seconds - now)


def entry_after(row: Row, before: Entry | None) -> Entry | None:
    if row.kind not in FORKS and row.uncached_tokens is not None:
        return Entry(row.conversation_id or row.id, row.kind, row.cached_tokens, row.started, row.ttl_seconds or 0)
    if before and row.renewed_entry:
        return replace(before, used_at=max(before.used_at, row.started))
    return before
