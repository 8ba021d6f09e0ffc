"""Adds rows to the ledger so that every call counts once, however often and from wherever it arrives."""

import glob
from pathlib import Path

from duckdb import DuckDBPyConnection

from ledger.storage.schema import columns

_LONGEST_LINE = 64 * 2**20

# One call seen from two sources. Ids of replies repeat in recordings, so within a source they prove nothing.
_SAME_CALL = """
    weak.response_id = strong.response_id AND (
        weak.source = 'transcript' AND strong.source <> 'transcript'
        OR weak.source = 'har' AND strong.source IN ('proxy', 'capture')
            AND abs(epoch(weak.started_at) - epoch(strong.started_at)) < 5)"""


def load_lines(db: DuckDBPyConnection, files: list[Path]) -> tuple[int, int]:
    """Merges inbox files. Returns how many rows were new and how many lines were torn."""
    largest = max((file.stat().st_size for file in files), default=0)
    if not largest:
        return 0, 0
    prompt = ", ".join(f'"{name}" {kind}' for name, kind in columns(db, "prompts").items())
    db.execute(
        """CREATE OR REPLACE TEMP TABLE incoming AS FROM read_json($files, format = 'newline_delimited',
               columns = $columns, ignore_errors = true, maximum_object_size = $longest,
               hive_partitioning = false)""",
        {
            "files": [literal_path(file) for file in files],
            "columns": columns(db, "requests") | {"prompt": f"STRUCT({prompt})"},
            "longest": min(_LONGEST_LINE, max(2**20, largest)),
        },
    )
    torn = db.execute("DELETE FROM incoming WHERE id IS NULL").fetchall()[0][0]
    return merge_incoming(db), torn


def merge_incoming(db: DuckDBPyConnection) -> int:
    """Moves the temporary table `incoming`, which has the columns of `requests` and a `prompt`."""
    [(first, indirect, repeats)] = db.sql(
        """SELECT min(started_at) - INTERVAL 1 DAY, bool_or(source IN ('transcript', 'har')),
                  count(*) > count(DISTINCT id) FROM incoming"""
    ).fetchall()
    # Only a transcript repeats a call under a later date, so live rows need not search the whole ledger.
    recent = "true" if indirect or first is None else f"started_at >= '{first}'"
    known = f"(FROM requests WHERE {recent})"
    db.begin()
    if repeats:
        db.execute(
            """DELETE FROM incoming WHERE rowid IN (SELECT rowid FROM incoming QUALIFY
                   row_number() OVER (PARTITION BY id ORDER BY output_tokens DESC, started_at) > 1)"""
        )
    if indirect:
        for stronger in (known, "incoming"):
            db.execute(f"DELETE FROM incoming weak USING {stronger} strong WHERE {_SAME_CALL}")
        db.execute(  # a transcript that was read while a reply was still arriving
            """DELETE FROM requests old USING incoming new
               WHERE old.id = new.id AND old.source = 'transcript' AND new.output_tokens > old.output_tokens"""
        )
    db.execute(f"DELETE FROM incoming WHERE id IN (SELECT id FROM {known})")
    db.execute(
        f"""DELETE FROM requests weak USING (SELECT response_id, source, started_at FROM incoming) strong
            WHERE {recent.replace("started_at", "weak.started_at")} AND {_SAME_CALL}"""
    )
    added: int = db.execute(
        "INSERT INTO requests BY NAME SELECT * EXCLUDE (prompt) FROM incoming ORDER BY started_at"
    ).fetchall()[0][0]
    db.execute("INSERT INTO prompts BY NAME SELECT unnest(prompt) FROM incoming WHERE prompt IS NOT NULL")
    db.commit()
    db.execute("DROP TABLE incoming")
    return added


def literal_path(path: Path) -> str:
    """DuckDB reads every file name as a glob."""
    return glob.escape(str(path))
