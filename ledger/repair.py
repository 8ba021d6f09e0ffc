"""Mends a DuckDB file whose metadata no longer matches its checksum. Only `cacheprof repair` does this.

A checkpoint rewrites a metadata block in place, changing only its unused slots and its checksum. A kill
between two pages of that write leaves every live byte intact, and DuckDB then refuses the whole file.
A flipped bit looks the same, but there a new checksum would only hide the wrong value.
"""

import fcntl
import os
import re
import shutil
import tempfile
import time
from array import array
from contextlib import closing, suppress
from pathlib import Path

import duckdb
from msgspec import Struct

from ledger.errors import UserError
from ledger.storage.paths import make_private, state_folder

TESTED_WITH = ("2.0.1",)  # the versions of DuckDB whose file layout the constants below describe

_MISMATCH = re.compile(r"computed checksum (\d+) does not match stored checksum (\d+) in block at location (\d+)")
_FIRST_BLOCK, _BLOCK_BYTES, _SLOT_BYTES, _WORD_BYTES = 3 * 4096, 2**18, 4088, 8
_CHECKSUM_FACTOR = 0xBF58476D1CE4E5B9  # a checksum is the exclusive or of each word times this


class Repaired(Struct, frozen=True):
    original: Path  # a copy of the file as it was
    offset: int  # of the block whose checksum was rewritten


def repair(path: Path) -> Repaired | None:
    """None if nothing is wrong."""
    with path.open("r+b") as file, tempfile.TemporaryDirectory(dir=make_private(state_folder(path))) as folder:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the lock that DuckDB takes
        except OSError:
            raise UserError(f"Another program has {path} open. Close it and try again.") from None
        trial = Path(folder, "trial.duckdb")
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{path}.wal", f"{trial}.wal")
        with trial.open("wb") as copy:  # from this descriptor: closing another would drop the lock
            shutil.copyfileobj(file, copy)
        try:
            _read_in_full(trial)
            return None
        except duckdb.Error as damage:
            location, checksum = _safe_correction(trial, str(damage), path)
        original = path.with_name(f"{path.name}.damaged-{time.strftime('%Y%m%dT%H%M%S')}")
        with os.fdopen(os.open(original, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as copy:
            file.seek(0)
            shutil.copyfileobj(file, copy)
        with suppress(FileNotFoundError):
            shutil.copy(f"{path}.wal", f"{original}.wal")
        os.pwrite(file.fileno(), checksum, location)
        return Repaired(original, location)


def _safe_correction(trial: Path, damage: str, path: Path) -> tuple[int, bytes]:
    """The place and the value of a checksum with which the copy reads in full."""

    def refusal(reason: str) -> UserError:
        return UserError(f"{path} cannot be repaired, and was left as it is: {reason}")

    mismatch = _MISMATCH.search(damage)
    if mismatch is None:
        raise refusal(damage.splitlines()[0])
    if duckdb.__version__ not in TESTED_WITH:
        raise refusal(f"repair was tested with DuckDB {', '.join(TESTED_WITH)}, and this is {duckdb.__version__}.")
    computed, stored, location = map(int, mismatch.groups())
    checksum = computed.to_bytes(_WORD_BYTES, "little")
    with trial.open("r+b") as copy:
        copy.seek(location)
        copy.write(checksum)
        words = array("Q", copy.read(_BLOCK_BYTES - _WORD_BYTES))
    try:
        free_slots = _read_in_full(trial).get((location - _FIRST_BLOCK) // _BLOCK_BYTES)
    except duckdb.Error as error:
        raise refusal(str(error).splitlines()[0]) from error
    if free_slots is None:
        raise refusal("the damage is in its rows.")
    if _slots_with_a_flipped_bit(words, computed ^ stored).difference(free_slots):
        raise refusal("a bit that is in use has flipped, so its figures could be wrong.")
    return location, checksum


def _slots_with_a_flipped_bit(words: "array[int]", difference: int) -> set[int]:
    """Where one flipped bit would account for the whole difference between the checksums."""

    def share(word: int) -> int:
        return word * _CHECKSUM_FACTOR % 2**64

    suspects = {it for it in set(words) if any(share(it) ^ share(it ^ 1 << bit) == difference for bit in range(64))}
    return {index * _WORD_BYTES // _SLOT_BYTES for index, word in enumerate(words) if word in suspects}


def _read_in_full(path: Path) -> dict[int, list[int]]:
    """Returns the unused slots of each metadata block."""
    with closing(duckdb.connect(str(path), read_only=True, config={"autoinstall_known_extensions": False})) as db:
        for (table,) in db.sql("SELECT table_name FROM duckdb_tables()").fetchall():
            db.sql(f"SELECT sum(hash(it)) FROM {table} it").fetchall()
        return dict(db.sql("SELECT block_id, free_list FROM pragma_metadata_info()").fetchall())
