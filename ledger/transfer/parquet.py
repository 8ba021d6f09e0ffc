"""Rows to and from Parquet, and from other ledgers. They move a batch at a time, so that memory stays flat."""

import re
import tempfile
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from ledger.errors import UserError
from ledger.ledger import Ledger, frugal
from ledger.queries.calls import Calls
from ledger.storage import merge, schema
from ledger.storage.literals import literal_path, quote
from ledger.storage.paths import make_private

_BATCH_ROWS, _BATCH_PIECES, _BATCH_BYTES = 30_000, 250_000, "16MB"
_COPYING_MEMORY = "128MB"  # DuckDB fills whatever it is given with blocks that it has read


def export(calls: Calls, folder: Path, label: str) -> int:
    """Adds the rows that the folder lacks. `prompts`, which holds every fingerprint, stays behind."""
    make_private(folder)
    calls, copied = _not_yet_in(folder, calls), 0
    name = re.sub(r"\W", "_", label)[:40]
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as draft:  # DuckDB would let others read its files
        for batch in _whole_days(calls):
            copied += calls.db.execute(
                f"""COPY (SELECT * REPLACE (coalesce(user_label, {quote(label)}) AS user_label),
                                 started_at::DATE AS day FROM requests WHERE {batch.condition})
                    TO {quote(draft)} (FORMAT parquet, COMPRESSION zstd, PARTITION_BY day, APPEND,
                                       FILENAME_PATTERN '{name}-{{uuid}}')"""
            ).fetchall()[0][0]
        for file in Path(draft).glob("*/*"):
            file.chmod(0o600)
            file.rename(make_private(folder / file.parent.name) / file.name)
    return copied


def _not_yet_in(folder: Path, calls: Calls) -> Calls:
    earlier = [quote(literal_path(path)) for path in folder.glob("day=*/*.parquet")]
    if not earlier:
        return calls
    exported = f"read_parquet([{', '.join(earlier)}], union_by_name = true)"
    calls.keep("unexported", f"SELECT id FROM calls ANTI JOIN {exported} USING (id)")
    unexported = calls.where("id IN (FROM unexported)")
    for ours, theirs in (("strong", "weak"), ("weak", "strong")):
        for same in merge.SAME_CALL:
            twins = (
                f"SELECT {ours}.id FROM (FROM requests WHERE {unexported.condition}) {ours} JOIN {exported} {theirs}"
            )
            calls.db.execute(f"DELETE FROM unexported WHERE id IN ({twins} ON {same})")
    return unexported


def _whole_days(calls: Calls) -> Iterator[Calls]:
    starts = calls.column(
        date,
        f"""SELECT min(day) FROM (SELECT started_at::DATE AS day, sum(count(*)) OVER (ORDER BY day) AS so_far
                                  FROM calls WHERE started_at IS NOT NULL GROUP BY day)
            GROUP BY so_far // {_BATCH_ROWS} ORDER BY 1""",
    )
    for start, end in zip(starts, [*starts[1:], "infinity"], strict=False):
        yield calls.where(f"started_at >= '{start}' AND started_at < '{end}'")


class Export:
    """A Parquet file of calls that is being read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows_read = 0
        self.timeless: list[int] = []  # the numbers of the rows that have no time, and so are no calls
        self.error: str | None = None
        self.is_read = False

    def add_to_incoming(self, db: DuckDBPyConnection, most: int, own_columns: set[str]) -> int:
        """The next rows, or none if the file turns out to be unreadable."""
        try:
            found = self._add(db, most, own_columns)
        except duckdb.Error as error:
            found, self.error = 0, f"not readable as Parquet: {str(error).splitlines()[0]}"
        except UserError as error:
            found, self.error = 0, str(error)
        self.rows_read += found
        self.is_read = found < most
        return found

    def _add(self, db: DuckDBPyConnection, most: int, own_columns: set[str]) -> int:
        rows = _rows_of(self.path, self.rows_read, most)
        columns = {it[0] for it in db.execute(f"FROM {rows} LIMIT 0").description} - {"day", "file_row_number"}
        if not {"id", "started_at", "harness", "kind"} <= columns:
            raise UserError("a Parquet file, but not a cacheprof export")
        if unknown := columns - own_columns:
            raise UserError(f"exported by a newer cacheprof (it has the column {min(unknown)})")
        timeless = db.execute(f"SELECT file_row_number + 1 FROM {rows} WHERE started_at IS NULL ORDER BY 1").fetchall()
        listed = ", ".join(f'"{name}"' for name in columns)
        insert = f"INSERT INTO incoming BY NAME SELECT {listed} FROM {rows} WHERE started_at IS NOT NULL"
        added: int = db.execute(insert).fetchall()[0][0]
        self.timeless += [number for (number,) in timeless]
        return added + len(timeless)


def _rows_of(path: Path, start: int, count: int) -> str:
    return f"""(FROM read_parquet({quote(literal_path(path))}, hive_partitioning = false, file_row_number = true)
                WHERE file_row_number >= {start} AND file_row_number < {start + count})"""


def import_exports(ledger: Ledger, paths: list[Path]) -> list[Export]:
    exports = [Export(path) for path in paths]
    waiting = exports[::-1]
    while waiting:
        with ledger.writing() as db:  # closing it writes the batch out
            db.execute(
                "CREATE TEMP TABLE incoming AS SELECT requests.*, prompts AS prompt FROM requests, prompts LIMIT 0"
            )
            room, own_columns = _BATCH_ROWS, set(schema.columns(db, "incoming"))
            while waiting and room:
                room -= waiting[-1].add_to_incoming(db, room, own_columns)
                if waiting[-1].is_read:
                    waiting.pop()
            merge.merge_incoming(db)
    return exports


def import_ledger(ledger: Ledger, other: Path) -> list[Export]:
    """The other ledger is left as it is, and may be of an earlier version. A second try finishes an interrupted one."""
    with tempfile.TemporaryDirectory(prefix="cacheprof-") as folder:
        batches = _in_batches(other, Path(folder))
        exports = import_exports(ledger, batches["requests"])
        _add_missing(ledger, "pieces", batches["pieces"])
        _add_missing(ledger, "prompts", batches["prompts"])
        return exports


def _in_batches(ledger: Path, folder: Path) -> dict[str, list[Path]]:
    """Each table as files of one batch. One large file would need memory for its index, at every reading."""
    batches = {}
    with frugal(ledger) as source, source.snapshot() as db:
        # A limit in bytes needs the second setting. One thread keeps the order all the same.
        db.execute(f"SET memory_limit = '{_COPYING_MEMORY}'; SET preserve_insertion_order = false")
        for table, rows in (("requests", _BATCH_ROWS), ("pieces", _BATCH_PIECES), ("prompts", _BATCH_ROWS)):
            db.execute(
                f"""COPY {table} TO {quote(folder / table)} (FORMAT parquet, FILENAME_PATTERN '{{i}}',
                        ROW_GROUPS_PER_FILE 1, ROW_GROUP_SIZE {rows}, ROW_GROUP_SIZE_BYTES '{_BATCH_BYTES}')"""
            )
            batches[table] = sorted((folder / table).iterdir(), key=lambda path: int(path.stem))
    return batches


def _add_missing(ledger: Ledger, table: merge.WorkingTable, files: list[Path]) -> None:
    with ledger.writing() as db:
        [(last_own,)] = db.execute(f"SELECT coalesce(max(rowid), -1) FROM {table}").fetchall()
    for file in files:
        with ledger.writing() as db:
            rows = f"FROM read_parquet({quote(literal_path(file))}, hive_partitioning = false)"
            merge.add_missing(db, table, rows, may_repeat=f"rowid <= {last_own}")
