"""Keeps the end of each conversation on disk, so that neither a restart nor a full memory hides a miss."""

import sqlite3
from collections.abc import Container, Hashable, Iterable, Iterator
from contextlib import suppress

import msgspec
from xxhash import xxh3_64_intdigest

from classifier.cache.memory import keys_of
from classifier.cache.trace import Trace
from classifier.compression import zstd
from classifier.vocabulary import TURNS
from ledger.recording.faults import Faults

MAX_BYTES = 256 * 2**20

_PER_KEY = 2
_OVERHEAD_BYTES = 800  # of a trace's keys
_SHARE_BETWEEN_TRIMS = 0.05
_TABLES = """
    CREATE TABLE IF NOT EXISTS conversation_ends (number INTEGER PRIMARY KEY, id TEXT UNIQUE, value BLOB);
    CREATE TABLE IF NOT EXISTS end_keys (
        key INTEGER, number INTEGER REFERENCES conversation_ends ON DELETE CASCADE, PRIMARY KEY (key, number)
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS keys_of_end ON end_keys (number);
    CREATE TABLE IF NOT EXISTS ends_were_dropped (yes PRIMARY KEY);
    PRAGMA foreign_keys = ON;"""


class SavedTraces:
    def __init__(self, db: sqlite3.Connection, faults: Faults) -> None:
        self._db, self._faults = db, faults
        self._unsaved: dict[str, Trace] = {}
        self._bytes_until_trim = 0.0
        db.executescript(_TABLES)
        self._take_over_version_1()
        self.has_lost_some = bool(db.execute("SELECT 1 FROM ends_were_dropped").fetchall())

    def note(self, changed: Iterable[Trace]) -> None:
        for trace in changed:
            if trace.kind in (*TURNS, "permission_check"):
                self._unsaved[trace.id] = trace

    def before_forgetting(self, trace: Trace) -> None:
        if trace.id in self._unsaved and not trace.since.continued:
            self.save()

    def fetch(self, keys: Iterable[Hashable], known: Container[str]) -> list[Trace]:
        latest = f"""SELECT id FROM end_keys JOIN conversation_ends USING (number)
                     WHERE key = ? ORDER BY end_keys.number DESC LIMIT {_PER_KEY}"""
        with self._faults.survive("read its working state"):
            ids = dict.fromkeys(id_ for key in keys for (id_,) in self._db.execute(latest, [_number(key)]))
            wanted = [id_ for id_ in ids if id_ not in known and id_ not in self._unsaved]
            query = "SELECT value FROM conversation_ends WHERE id = ?"
            return [trace for id_ in wanted for trace in _decoded(self._db.execute(query, [id_]))]
        self.has_lost_some = True
        return []

    def save(self) -> None:
        traces, self._unsaved = sorted(self._unsaved.values(), key=lambda it: it.started_at), {}
        if not traces:
            return
        with self._faults.survive("save its working state"):
            with self._db:
                self.forget(it.id for it in traces)
                for trace in traces:
                    if not trace.since.continued:
                        self._insert(trace)
                if self._bytes_until_trim <= 0:
                    self._trim()
            return
        self.has_lost_some = True

    def ids(self) -> list[str]:
        return [id_ for (id_,) in self._db.execute("SELECT id FROM conversation_ends")]

    def forget(self, ids: Iterable[str]) -> None:
        self._db.executemany("DELETE FROM conversation_ends WHERE id = ?", [[it] for it in ids])

    def _insert(self, trace: Trace) -> None:
        value = zstd.compress(msgspec.msgpack.encode(trace), 1)
        number = self._db.execute("INSERT INTO conversation_ends VALUES (NULL, ?, ?)", [trace.id, value]).lastrowid
        self._db.executemany("INSERT INTO end_keys VALUES (?, ?)", [(_number(key), number) for key in keys_of(trace)])
        self._bytes_until_trim -= len(value) + _OVERHEAD_BYTES

    def _trim(self) -> None:
        """The least recently used go."""
        self._bytes_until_trim = _SHARE_BETWEEN_TRIMS * MAX_BYTES
        dropped = self._db.execute(
            f"""DELETE FROM conversation_ends WHERE number <= (SELECT max(number) FROM (
                    SELECT number, sum(length(value) + {_OVERHEAD_BYTES}) OVER (ORDER BY number DESC) AS newer
                    FROM conversation_ends) WHERE newer > {MAX_BYTES})"""
        )
        if dropped.rowcount:
            self._db.execute("INSERT OR IGNORE INTO ends_were_dropped VALUES (1)")
            self.has_lost_some = True

    def _take_over_version_1(self) -> None:
        if self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'traces'").fetchall():
            self.note(_decoded(self._db.execute("SELECT value FROM traces").fetchall(), is_compressed=False))
            self.save()
            self._db.executescript("DROP TABLE IF EXISTS traces")


def _number(key: Hashable) -> int:
    return xxh3_64_intdigest(msgspec.msgpack.encode(key)) >> 1  # SQLite's integers are signed


def _decoded(rows: Iterable[tuple[bytes]], is_compressed: bool = True) -> Iterator[Trace]:
    for (value,) in rows:
        with suppress(msgspec.DecodeError, zstd.ZstdError):  # another release may have written it
            fields = msgspec.msgpack.decode(zstd.decompress(value) if is_compressed else value)
            yield msgspec.convert({"since": fields} | fields, Trace)  # version 1 kept those beside the rest
