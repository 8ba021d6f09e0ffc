"""Keeps pruned calls out of the ledger when a transcript that still has them is read again.

All that stays of a call is a hash of what its transcript would be known by. The rules are those of `merge.SAME_CALL`.
"""

from duckdb import DuckDBPyConnection

_ID = "md5_number_lower(id)"
_REPLY = "md5_number_lower(response_id)"
_COUNTS = """md5_number_lower(concat_ws(' ', session_id, uncached_tokens, output_tokens,
                                        coalesce(cache_read_tokens, 0), coalesce(cache_write_tokens, 0)))"""


def remember(db: DuckDBPyConnection, condition: str) -> None:
    db.execute(
        f"""INSERT INTO pruned
            FROM (SELECT unnest(if(source = 'transcript', [{_ID}], [{_REPLY}, {_COUNTS}])) AS mark
                  FROM requests WHERE {condition})
            WHERE mark IS NOT NULL"""
    )


def drop_from_incoming(db: DuckDBPyConnection) -> None:
    db.execute(
        f"""DELETE FROM incoming WHERE source = 'transcript'
                AND ({_ID} IN (FROM pruned) OR coalesce({_REPLY}, {_COUNTS}) IN (FROM pruned))"""
    )


def has_any(db: DuckDBPyConnection) -> bool:
    return bool(db.execute("FROM pruned LIMIT 1").fetchall())


def forget(db: DuckDBPyConnection) -> None:
    db.execute("DELETE FROM pruned")
