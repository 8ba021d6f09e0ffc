"""The DuckDB file. It is opened only briefly: a writer locks out everyone else, and a reader every writer."""

import logging
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection

from ledger.errors import UserError
from ledger.filters import Filters
from ledger.queries.calls import Calls
from ledger.storage import inbox, merge, schema
from ledger.storage.literals import quote
from ledger.storage.paths import make_private, publish, state_folder

logger = logging.getLogger(__name__)

_ROOM_TO_WRITE = 32 * 2**20  # DuckDB is reported to corrupt a file when a checkpoint fills the disk
_READER_PATIENCE = 1.0  # seconds; longer than a proxy holds the file for a batch
_COPY_ATTEMPTS = 5
_FRUGAL_MEMORY = "256MB"
_ENGINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "temp_directory": "",
    "checkpoint_threshold": "1TB",  # only on closing, so that the log which we made private is the only one
    "auto_checkpoint_skip_wal_threshold": 2**62,  # so that an interrupted write always leaves its log
    "asof_loop_join_threshold": 0,  # that plan is quadratic, and is chosen when a filter is thought to leave few rows
    "allocator_flush_threshold": "1MB",  # memory goes back to the system after each batch
    "allocator_bulk_deallocation_flush_threshold": "1MB",
}
# A process can have a file open only once, so its threads take turns, whichever Ledger they use.
_TURNS: dict[Path, threading.RLock] = {}


class LedgerBusy(UserError):
    pass


class LedgerDamaged(UserError):
    pass


class Ledger:
    """Safe to share between threads. It keeps its engine, since starting one costs more than a batch does."""

    def __init__(self, path: Path, **settings: str | int) -> None:
        """`settings` are DuckDB's."""
        self.path = path
        self._config = _ENGINE | settings
        self._turn = _TURNS.setdefault(path.resolve(), threading.RLock())
        self._engine: DuckDBPyConnection | None = None

    @contextmanager
    def calls(self, filters: Filters | None = None) -> Iterator[Calls]:
        """Every call so far, even while another program holds the file."""
        with self._turn, ExitStack() as stack:
            try:
                if inbox.waiting(self.path):
                    self.move_inbox_in(_READER_PATIENCE)
                db = stack.enter_context(self._reading_current())
            except (LedgerBusy, OSError):
                db = stack.enter_context(self.snapshot())
            yield Calls(db, filters or Filters())

    @contextmanager
    def calls_without_writing(self) -> Iterator[Calls]:
        """The same, for a command that may be killed at any moment, as a status line's is."""
        with self._turn, ExitStack() as stack:
            db = None
            with suppress(LedgerBusy, OSError):
                db = stack.enter_context(self.reading())
            if db is None or not self._has_live_calls_in_view(db):
                db = stack.enter_context(self.snapshot())
            yield Calls(db, Filters())

    def _has_live_calls_in_view(self, db: DuckDBPyConnection) -> bool:
        is_current = schema.version(db, self.path) == len(schema.MIGRATIONS)
        return is_current and merge.overlay_live_calls(db, inbox.waiting(self.path))

    def move_inbox_in(self, patience: float) -> None:
        with self.writing(patience):
            pass

    @contextmanager
    def reading(self, patience: float = _READER_PATIENCE) -> Iterator[DuckDBPyConnection]:
        """The file as it is, without its inbox. Nothing on disk changes."""
        if _is_absent(self.path):
            raise FileNotFoundError(self.path)
        with self._attached(self.path, patience, read_only=True) as db:
            yield db

    @contextmanager
    def writing(self, patience: float = 10) -> Iterator[DuckDBPyConnection]:
        """The ledger, created or migrated if need be, with its inbox moved in."""
        if _is_absent(self.path):
            self._create()
        if not os.access(self.path, os.W_OK):
            raise PermissionError(f"{self.path} is read-only")
        if shutil.disk_usage(self.path).free < _ROOM_TO_WRITE:
            raise OSError(f"less than {_ROOM_TO_WRITE >> 20} MiB is free for {self.path}")
        with self._attached(self.path, patience, read_only=False) as db:
            schema.migrate(db, self.path)
            for batch in merge.batches(inbox.claim(self.path)):
                if torn := merge.load_lines(db, batch):
                    logger.warning("cacheprof: skipped %d torn line(s) in the inbox of %s", torn, self.path)
                for file in batch:
                    file.unlink()
            yield db

    @contextmanager
    def snapshot(self) -> Iterator[DuckDBPyConnection]:
        """A private, current copy. The ledger and its inbox are left as they are."""
        with self._turn, tempfile.TemporaryDirectory(prefix="cacheprof-") as folder:
            copy = Path(folder, "ledger.duckdb")
            # The inbox goes first: a row that moves meanwhile is then copied twice, and not missed.
            for source in inbox.waiting(self.path):
                with suppress(FileNotFoundError):
                    shutil.copyfile(source, Path(folder, f"{source.name}.lines"))
            if not _is_absent(self.path):
                self._copy_between_writes(copy)
            with self._attached(copy, 0, read_only=False) as db:
                schema.migrate(db, self.path)
                for batch in merge.batches(sorted(Path(folder).glob("*.lines"))):
                    merge.load_lines(db, batch)
            with self._attached(copy, 0, read_only=True) as db:
                yield db

    def _copy_between_writes(self, copy: Path) -> None:
        """A copy that spans a write can have parts of two versions."""
        for _ in range(_COPY_ATTEMPTS):
            written_at = self.path.stat().st_mtime_ns
            Path(f"{copy}.wal").unlink(missing_ok=True)
            for suffix in (".wal", ""):
                with suppress(FileNotFoundError):
                    shutil.copyfile(f"{self.path}{suffix}", f"{copy}{suffix}")
            if self.path.stat().st_mtime_ns == written_at:
                return
        raise LedgerBusy(f"Another program keeps writing to {self.path}. Try again when it has finished.")

    @contextmanager
    def _reading_current(self) -> Iterator[DuckDBPyConnection]:
        with self.reading() as db:
            if schema.version(db, self.path) == len(schema.MIGRATIONS):
                yield db
                return
        self.move_inbox_in(_READER_PATIENCE)  # which migrates
        with self.reading() as db:
            yield db

    def _create(self) -> None:
        """Builds it aside, so that a crash cannot leave half a file under the ledger's name."""
        with tempfile.TemporaryDirectory(dir=make_private(state_folder(self.path))) as folder:
            draft = Path(folder, "new.duckdb")
            with self._attached(draft, 0, read_only=False) as db:
                schema.migrate(db, self.path)
            draft.chmod(0o600)
            if self.path.exists() and _is_absent(self.path):
                self.path.unlink()
            publish(draft, self.path)

    @contextmanager
    def _attached(self, path: Path, patience: float, read_only: bool) -> Iterator[DuckDBPyConnection]:
        mode = "READ_ONLY" if read_only else "ROW_GROUP_SIZE 16384"  # small groups keep a batch cheap
        if not path.exists():
            mode += ", STORAGE_VERSION 'v1.4.0'"  # which every client from 1.4 on can open
        with self._turn, ExitStack() as on_failure:
            engine, self._engine = self._engine or duckdb.connect(config=self._config), None
            on_failure.callback(engine.close)  # a failure may have spoilt it
            with closing(engine.cursor()) as db:  # closing rolls back whatever was left open
                self._attach(db, f"ATTACH {quote(path)} AS ledger (TYPE duckdb, {mode}); USE ledger", patience)
                if not read_only:
                    os.close(os.open(f"{path}.wal", os.O_CREAT, 0o600))  # DuckDB would let others read it
                yield db
            if not engine.sql("SELECT current_setting('lock_configuration')").fetchall()[0][0]:
                engine.execute("DETACH ledger")
                on_failure.pop_all()
                self._engine = engine

    def _attach(self, db: DuckDBPyConnection, statement: str, patience: float) -> None:
        deadline = time.monotonic() + patience
        while True:
            try:
                db.execute(statement)
                return
            except duckdb.Error as error:
                reason = str(error).splitlines()[0]
                if "Could not set lock" not in reason:
                    advice = "It was left as it is; `cacheprof repair` may mend it."
                    raise LedgerDamaged(f"{self.path} is corrupt or not a ledger. {advice} {reason}") from error
                if time.monotonic() >= deadline:
                    busy = f"Another program has {self.path} open. Close it and try again."
                    raise LedgerBusy(f"{busy} {reason}") from error
            time.sleep(0.05)


@contextmanager
def frugal(path: Path) -> Iterator[Ledger]:
    """For moving any number of rows. What does not fit in memory goes to a private folder."""
    with tempfile.TemporaryDirectory(prefix="cacheprof-") as folder:
        yield Ledger(path, memory_limit=_FRUGAL_MEMORY, temp_directory=folder, threads=1)


def _is_absent(path: Path) -> bool:
    return not path.exists() or (path.is_file() and not path.stat().st_size)
