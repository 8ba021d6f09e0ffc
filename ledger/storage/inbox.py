"""Rows on their way to the ledger, as JSON lines. Many processes append, and the ledger's writer claims."""

import fcntl
import os
import time
from collections import deque
from pathlib import Path

from ledger.storage.paths import make_private, state_folder

MAX_HELD_ROWS = 10_000
_FILE_BYTES = 16 * 2**20


def _folder(ledger: Path) -> Path:
    return state_folder(ledger) / "inbox"


class Inbox:
    """Rows that the disk refuses are held in memory and tried again with the next."""

    def __init__(self, ledger: Path) -> None:
        self._folder = _folder(ledger)
        self._path = self._new_file()
        self.held: deque[bytes] = deque(maxlen=MAX_HELD_ROWS)
        self.lost = 0

    def append(self, lines: bytes) -> None:
        self.lost += len(self.held) == MAX_HELD_ROWS
        self.held.append(lines)
        self.flush()

    def flush(self) -> None:
        while self.held:
            if self._write(self.held[0]):
                self.held.popleft()

    def _new_file(self) -> Path:
        return self._folder / f"{time.time_ns()}-{os.getpid()}.jsonl"

    def _write(self, lines: bytes) -> bool:
        """False if the file was claimed between opening and locking it."""
        make_private(self._folder)
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if not self._path.exists():
                return False
            size = os.fstat(descriptor).st_size
            if os.write(descriptor, lines) < len(lines):
                os.ftruncate(descriptor, size)  # half a line would also spoil the next
                raise OSError(f"no space left for {self._path}")
            if size > _FILE_BYTES:
                self._path = self._new_file()
            return True
        finally:
            os.close(descriptor)


def waiting(ledger: Path) -> list[Path]:
    return sorted(_folder(ledger).glob("*.*"))


def claim(ledger: Path) -> list[Path]:
    """Closes every file to further appends. Only the holder of the ledger's write lock may call this."""
    claimed = []
    for path in waiting(ledger):
        if path.suffix == ".jsonl":
            path = path.rename(path.with_suffix(f".{os.urandom(4).hex()}.claimed"))
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # waits out an append that had already begun
        claimed.append(path)
    return claimed
