"""Opens the DuckDB file, always briefly: a writer locks out everyone else, and a reader every writer."""

import logging
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection

from ledger.errors import UserError
from ledger.storage import inbox, merge, schema
from ledger.storage.literals import quote
from ledger.storage.mend import mend, was_interrupted
from ledger.storage.paths import make_private, private_files, publish, state_folder

logger = logging.getLogger(__name__)

_ROOM_TO_WRITE = 32 * 2**20  # DuckDB is reported to corrupt a file when a checkpoint fills the disk
_READER_PATIENCE = 1.0  # seconds; longer than a proxy holds the file for a batch


class LedgerBusy(UserError):
    pass


@contextmanager
def writing(path: Path, patience: float = 10, engine: DuckDBPyConnection | None = None) -> Iterator[DuckDBPyConnection]:
    """The ledger, created or migrated if need be, with its inbox moved in."""
    with private_files():
        if _is_absent(path):
            _create(path)
        if shutil.disk_usage(path).free < _ROOM_TO_WRITE:
            raise OSError(f"less than {_ROOM_TO_WRITE >> 20} MiB is free for {path}")
        with _attached(path, patience, read_only=False, engine=engine) as db:
            schema.migrate(db, path)
            for batch in merge.batches(inbox.claim(path)):
                if torn := merge.load_lines(db, batch):
                    logger.warning("cacheprof: skipped %d torn line(s) in the inbox of %s", torn, path)
                for file in batch:
                    file.unlink()
            yield db


@contextmanager
def reading(path: Path) -> Iterator[DuckDBPyConnection]:
    """Every row so far, read-only, even while another program holds the file."""
    with ExitStack() as stack:
        try:
            db = stack.enter_context(_current(path))
        except (LedgerBusy, OSError):
            db = stack.enter_context(snapshot(path))
        yield db


@contextmanager
def _current(path: Path) -> Iterator[DuckDBPyConnection]:
    if not (inbox.waiting(path) or was_interrupted(path)):
        if _is_absent(path):
            raise FileNotFoundError(path)  # looking creates nothing
        with _attached(path, _READER_PATIENCE, read_only=True) as db:
            if schema.version(db, path) == len(schema.MIGRATIONS):
                yield db
                return
    with writing(path, _READER_PATIENCE):
        pass
    with _attached(path, _READER_PATIENCE, read_only=True) as db:
        yield db


@contextmanager
def snapshot(path: Path) -> Iterator[DuckDBPyConnection]:
    """A private, current copy. The ledger and its inbox are left as they are."""
    with tempfile.TemporaryDirectory(prefix="cacheprof-") as folder, private_files():
        copy = Path(folder, "ledger.duckdb")
        # The inbox goes first: a row that moves meanwhile is then copied twice, and not missed.
        for source in inbox.waiting(path):
            with suppress(FileNotFoundError):
                shutil.copyfile(source, Path(folder, f"{source.name}.lines"))
        for suffix in () if _is_absent(path) else (".wal", ""):
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
        with _attached(copy, 0, read_only=False, shown=path) as db:
            schema.migrate(db, path)
            for batch in merge.batches(sorted(Path(folder).glob("*.lines"))):
                merge.load_lines(db, batch)
        with _attached(copy, 0, read_only=True) as db:
            yield db


def _is_absent(path: Path) -> bool:
    return not path.exists() or (path.is_file() and not path.stat().st_size)


def _create(path: Path) -> None:
    """Builds it aside, so that a crash cannot leave half a file under the ledger's name."""
    with tempfile.TemporaryDirectory(dir=make_private(state_folder(path))) as folder:
        draft = Path(folder, "new.duckdb")
        with _attached(draft, 0, read_only=False) as db:
            schema.migrate(db, path)
        if path.exists() and _is_absent(path):
            path.unlink()
        publish(draft, path)


def new_engine(threads: int | None = None) -> DuckDBPyConnection:
    """Starting one costs more than a batch does, so a process that writes often should keep it."""
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "temp_directory": "",
        "auto_checkpoint_skip_wal_threshold": 2**62,  # so that an interrupted write always leaves its log
        "allocator_flush_threshold": "1MB",  # memory goes back to the system after each batch
        "allocator_bulk_deallocation_flush_threshold": "1MB",
    }
    return duckdb.connect(config=config | ({"threads": threads} if threads else {}))


@contextmanager
def _attached(
    path: Path, patience: float, read_only: bool, shown: Path | None = None, engine: DuckDBPyConnection | None = None
) -> Iterator[DuckDBPyConnection]:
    if not read_only and path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only")
    mode = "READ_ONLY" if read_only else "ROW_GROUP_SIZE 16384"  # small groups keep a batch cheap
    mode += "" if path.exists() else ", STORAGE_VERSION 'v1.4.0'"  # which every client from 1.4 on can open
    if not read_only and path.exists():
        mend(path)
    with closing(engine.cursor() if engine else new_engine()) as db:
        _attach(db, f"ATTACH {quote(path)} AS ledger (TYPE duckdb, {mode}); USE ledger", patience, shown or path)
        try:
            yield db
        finally:
            if engine:
                db.close()  # rolls back whatever a failure left open
                engine.execute("DETACH ledger")


def _attach(db: DuckDBPyConnection, statement: str, patience: float, path: Path) -> None:
    deadline = time.monotonic() + patience
    while True:
        try:
            db.execute(statement)
            return
        except duckdb.Error as error:
            reason = str(error).splitlines()[0]
            if "Could not set lock" not in reason:
                raise UserError(f"{path} is corrupt or not a ledger, and was left as it is. {reason}") from error
            if time.monotonic() >= deadline:
                raise LedgerBusy(f"Another program has {path} open. Close it and try again. {reason}") from error
        time.sleep(0.05)
