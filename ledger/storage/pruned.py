"""Keeps pruned calls out of the ledger when a transcript that still has them is read again.

All that stays of a call is hashes of what its transcript would be known by, under the rules of `merge.SAME_CALL`.
"""

from duckdb import DuckDBPyConnection

NEAR_SECONDS = 600  # how far apart two sources may date one call


def _counts_and(*others: str) -> str:
    counts = "uncached_tokens, output_tokens, coalesce(cache_read_tokens, 0), coalesce(cache_write_tokens, 0)"
    return f"md5_number_lower(concat_ws(' ', {counts}, {', '.join(others)}))"


def _at_the_time(shift: int) -> str:
    return _counts_and("harness", f"(epoch(started_at)::BIGINT + {shift}) // {2 * NEAR_SECONDS}")


_ID, _REPLY, _IN_THE_SESSION = "md5_number_lower(id)", "md5_number_lower(response_id)", _counts_and("session_id")
_IS_PRUNED = f"""source = 'transcript' AND undoes_prune IS NULL AND (
    {_ID} IN (FROM pruned) OR coalesce({_REPLY}, {_IN_THE_SESSION}) IN (FROM pruned)
    OR response_id IS NULL AND {_at_the_time(0)} IN (FROM pruned))"""


def remember(db: DuckDBPyConnection, condition: str) -> None:
    of_live_call = [_REPLY, _IN_THE_SESSION, _at_the_time(-NEAR_SECONDS), _at_the_time(NEAR_SECONDS)]
    db.execute(
        f"""INSERT INTO pruned
            FROM (SELECT unnest(if(source = 'transcript', [{_ID}], [{", ".join(of_live_call)}])) AS mark
                  FROM requests WHERE {condition})
            WHERE mark IS NOT NULL"""
    )


def has_any(db: DuckDBPyConnection) -> bool:
    return bool(db.execute("FROM pruned LIMIT 1").fetchall())


def drop_dead_segments(db: DuckDBPyConnection) -> None:
    """Takes out of `incoming` the pruned calls whose pieces no other call carries."""
    db.execute(
        f"""DELETE FROM incoming WHERE id IN (
                SELECT id FROM (SELECT id, prompt.segment_id, {_IS_PRUNED} AS is_pruned FROM incoming)
                QUALIFY bool_and(is_pruned) OVER (PARTITION BY segment_id)) AND {_IS_PRUNED}"""
    )


def drop_calls(db: DuckDBPyConnection) -> None:
    db.execute(f"DELETE FROM incoming WHERE {_IS_PRUNED}")
