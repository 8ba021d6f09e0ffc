"""Rows to and from Parquet, and from other ledgers."""

import re
import tempfile
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from ledger.errors import UserError
from ledger.ledger import Ledger
from ledger.queries.calls import Calls
from ledger.storage import merge, schema
from ledger.storage.literals import literal_path, quote
from ledger.storage.paths import make_private
from ledger.transfer.transcripts import Read


def export(calls: Calls, folder: Path, label: str) -> int:
    """Adds the rows that the folder lacks. `prompts`, which holds every fingerprint, stays behind."""
    make_private(folder)
    if earlier := [literal_path(path) for path in folder.glob("day=*/*.parquet")]:
        exported = f"read_parquet([{', '.join(map(quote, earlier))}], union_by_name = true)"
        twins = (
            f"SELECT {ours}.id FROM requests {ours} JOIN {exported} {theirs} ON {same}"
            for ours, theirs in (("strong", "weak"), ("weak", "strong"))
            for same in merge.SAME_CALL
        )
        calls = calls.where(f"id NOT IN (SELECT id FROM {exported} UNION ALL {' UNION ALL '.join(twins)})")
    name = re.sub(r"\W", "_", label)[:40]
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as draft:  # DuckDB would let others read its files
        [(copied,)] = calls.db.execute(
            f"""COPY (SELECT * REPLACE (coalesce(user_label, {quote(label)}) AS user_label),
                             started_at::DATE AS day FROM requests WHERE {calls.condition})
                TO {quote(draft)} (FORMAT parquet, COMPRESSION zstd, PARTITION_BY day,
                                   FILENAME_PATTERN '{name}-{{uuid}}')"""
        ).fetchall()
        for file in Path(draft).glob("*/*"):
            file.chmod(0o600)
            file.rename(make_private(folder / file.parent.name) / file.name)
    return int(copied)


def import_parquet(db: DuckDBPyConnection, path: Path, prompts: Path | None = None) -> Read:
    try:
        rows = db.read_parquet(literal_path(path), hive_partitioning=False)
        if not {"id", "started_at", "harness", "kind"} <= set(rows.columns):
            raise UserError("a Parquet file, but not a cacheprof export")
        if unknown := set(rows.columns) - {*schema.columns(db, "requests"), "day"}:
            raise UserError(f"exported by a newer cacheprof (it has the column {min(unknown)})")
        db.execute(
            """CREATE OR REPLACE TEMP TABLE incoming AS
               SELECT requests.*, prompts AS prompt FROM requests, prompts LIMIT 0"""
        )
        source = f"""SELECT COLUMNS(lambda name: name <> 'day')
                     FROM read_parquet({quote(literal_path(path))}, hive_partitioning = false)"""
        if prompts:
            source = f"""SELECT it.*, if(request_id IS NULL, NULL, prompt) AS prompt FROM ({source}) it
                         LEFT JOIN read_parquet({quote(prompts)}) prompt ON id = request_id"""
        found = db.execute(f"INSERT INTO incoming BY NAME {source}").fetchall()[0][0]
    except duckdb.Error as error:
        raise UserError(f"not readable as Parquet: {str(error).splitlines()[0]}") from error
    timeless = db.execute("SELECT rowid FROM incoming WHERE started_at IS NULL").fetchall()
    db.execute("DELETE FROM incoming WHERE started_at IS NULL")
    merge.merge_incoming(db)
    return Read(found - len(timeless), tuple(sorted(number + 1 for (number,) in timeless)))


def import_ledger(db: DuckDBPyConnection, other: Path) -> Read:
    with tempfile.TemporaryDirectory(prefix="cacheprof-") as folder:
        requests, prompts, pieces = (Path(folder, f"{it}.parquet") for it in ("requests", "prompts", "pieces"))
        with Ledger(other).snapshot() as source:
            for path in (requests, prompts, pieces):
                source.table(path.stem).write_parquet(str(path))
        merge.add_pieces(db, f"FROM read_parquet({quote(pieces)})")
        return import_parquet(db, requests, prompts)
