"""Mends the one kind of damage that `kill -9` can do to a DuckDB file.

A checkpoint rewrites a metadata block in place, changing only its unused slots and its checksum. A kill
between two pages of that write leaves every live byte intact under a checksum that does not match, and
DuckDB then refuses the whole file. We correct the checksum, but only after a copy so corrected reads in full.
"""

import fcntl
import os
import re
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb

_MISMATCH = re.compile(r"computed checksum (\d+) does not match stored checksum \d+ in block at location (\d+)")
_FIRST_BLOCK, _BLOCK_BYTES = 3 * 4096, 2**18


def was_interrupted(path: Path) -> bool:
    """Or is being written now: a clean close removes the write-ahead log."""
    return Path(f"{path}.wal").exists()


def mend(path: Path) -> None:
    if not was_interrupted(path):
        return
    with path.open("r+b") as file, tempfile.TemporaryDirectory(prefix="cacheprof-") as folder:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the lock that DuckDB takes
        except OSError:
            return
        if not was_interrupted(path):
            return
        copy = Path(folder, "trial.duckdb")
        shutil.copyfile(f"{path}.wal", f"{copy}.wal")
        with copy.open("w+b") as trial:
            shutil.copyfileobj(file, trial)
            trial.flush()
            mismatch = _MISMATCH.search(_read_in_full(copy, None) or "")
            if mismatch is None:
                return
            checksum, location = int(mismatch[1]).to_bytes(8, "little"), int(mismatch[2])
            os.pwrite(trial.fileno(), checksum, location)
        if _read_in_full(copy, (location - _FIRST_BLOCK) // _BLOCK_BYTES) is None:
            os.pwrite(file.fileno(), checksum, location)


def _read_in_full(path: Path, metadata_block: int | None) -> str | None:
    """What is wrong, if anything."""
    try:
        with closing(duckdb.connect(str(path), read_only=True, config={"autoinstall_known_extensions": False})) as db:
            for table in ("requests", "prompts", "imported_files"):
                db.sql(f"SELECT sum(hash(it)) FROM {table} it").fetchall()
            blocks = db.sql("SELECT block_id FROM pragma_metadata_info()").fetchall()
    except duckdb.Error as error:
        return str(error)
    return None if metadata_block is None or (metadata_block,) in blocks else "the damage is in the rows"
