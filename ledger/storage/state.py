"""Working state that must be at hand while DuckDB is locked. It is a cache: deleting it loses no row."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ledger.errors import UserError
from ledger.storage.paths import make_private, state_folder


def state_file(ledger: Path) -> Path:
    return state_folder(ledger) / "state.sqlite"


def connect(ledger: Path) -> sqlite3.Connection:
    make_private(state_folder(ledger))
    if not state_file(ledger).exists():  # closing any descriptor of a file drops this process's locks on it
        state_file(ledger).touch(0o600)
    try:
        db = sqlite3.connect(state_file(ledger), timeout=1, check_same_thread=False)
        db.executescript(
            "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 1000000"
        )
    except sqlite3.Error as error:
        raise UserError(f"Cannot open {state_file(ledger)}: {error}. Deleting it loses no row.") from error
    return db


class StateTable:
    """Values by key, shared between processes. Past `max_bytes` the least recently written go."""

    def __init__(self, db: sqlite3.Connection, name: str, max_bytes: int) -> None:
        self._db, self._name, self._max_bytes = db, name, max_bytes
        db.execute(
            f"""CREATE TABLE IF NOT EXISTS {name}
                (number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE, value BLOB)"""
        )

    def get(self, key: str) -> bytes | None:
        found = self._db.execute(f"SELECT value FROM {self._name} WHERE key = ?", [key]).fetchone()
        return found[0] if found else None

    def everything(self) -> dict[str, bytes]:
        return dict(self._db.execute(f"SELECT key, value FROM {self._name}"))

    @contextmanager
    def alone(self) -> Iterator[None]:
        """No other process writes between what is read and what is put inside."""
        if self._db.in_transaction:
            yield
            return
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def put(self, values: Mapping[str, bytes | None]) -> None:
        """None removes a key."""
        with self.alone():
            self._db.executemany(f"DELETE FROM {self._name} WHERE key = ?", [[key] for key in values])
            self._db.executemany(
                f"INSERT INTO {self._name} (key, value) VALUES (?, ?)",
                [(key, value) for key, value in values.items() if value is not None],
            )
            self._db.execute(
                f"""DELETE FROM {self._name} WHERE number <= (SELECT max(number) FROM (
                        SELECT number, sum(length(value) + 200) OVER (ORDER BY number DESC) AS newer
                        FROM {self._name}) WHERE newer > ?)""",
                [self._max_bytes],
            )
