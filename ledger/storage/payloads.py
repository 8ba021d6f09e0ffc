"""The opt-in ring of prompt text: the blocks of the last few requests, each stored once."""

import sqlite3
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

MAX_BYTES = 64 * 2**20


class PayloadRing:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.executescript(
            """CREATE TABLE IF NOT EXISTS payloads (digest TEXT PRIMARY KEY, content BLOB);
               CREATE TABLE IF NOT EXISTS payload_uses
                   (digest TEXT PRIMARY KEY, size INTEGER, request INTEGER)"""
        )

    def keep(self, contents: Mapping[int, bytes], requests: int, held: Iterable[int] = ()) -> None:
        """Adds one request's blocks, and drops those that none of the last `requests` used.

        A request also uses the blocks that the provider `held` for it, although it does not send them again.
        """
        with self._db as db:
            [(number,)] = db.execute("SELECT coalesce(max(request), 0) + 1 FROM payload_uses")
            db.executemany("INSERT OR IGNORE INTO payloads VALUES (?, ?)", [(str(k), v) for k, v in contents.items()])
            db.executemany(
                "REPLACE INTO payload_uses VALUES (?, ?, ?)",
                [(str(k), len(v), number) for k, v in contents.items()],
            )
            db.executemany("UPDATE payload_uses SET request = ? WHERE digest = ?", [(number, str(it)) for it in held])
            stale = db.execute(
                """SELECT digest FROM (
                       SELECT digest, request, sum(size) OVER (ORDER BY request DESC, size, digest) AS newer
                       FROM payload_uses) WHERE request <= ? OR newer > ?""",
                [number - requests, MAX_BYTES],
            ).fetchall()
            db.executemany("DELETE FROM payloads WHERE digest = ?", stale)
            db.executemany("DELETE FROM payload_uses WHERE digest = ?", stale)

    def __contains__(self, digest: int) -> bool:
        return bool(self._db.execute("SELECT 1 FROM payloads WHERE digest = ?", [str(digest)]).fetchone())

    def content(self, digest: int) -> Any:
        found = self._db.execute("SELECT content FROM payloads WHERE digest = ?", [str(digest)]).fetchone()
        return msgspec.json.decode(found[0]) if found else None

    def clear(self) -> None:
        self._db.executescript("DELETE FROM payloads; DELETE FROM payload_uses; PRAGMA wal_checkpoint(TRUNCATE)")
