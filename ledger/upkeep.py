"""The two things that change stored rows: pruning and repricing."""

import tempfile
from contextlib import closing
from pathlib import Path
from typing import IO

import msgspec
from duckdb import DuckDBPyConnection

from ledger import live
from ledger.findings.calls import Calls
from ledger.prices import Pricer
from ledger.recording.traces import trace_shelf
from ledger.row import Row
from ledger.storage import shelf
from ledger.storage.payloads import PayloadRing

_PRICE_INPUTS = """id, started_at, provider, model, uncached_tokens, cache_read_tokens, cache_write_tokens,
    cache_write_1h_tokens, cache_write_12h_tokens, output_tokens, web_searches, file_searches, passes,
    price_context, miss_cause, lost_tokens"""
_PRICED = {"cost_source": "VARCHAR"} | dict.fromkeys(
    ("cost_usd", "wasted_usd", "input_rate", "read_rate", "write_rate", "write_1h_rate"), "DOUBLE"
)


def prune(calls: Calls, ledger: Path) -> None:
    """A conversation's blocks stay for as long as any of its requests, which build on them."""
    with closing(shelf.connect(ledger)) as state:
        sessions = calls.rows("SELECT DISTINCT session_id FROM calls")
        live.board(state).put({row["session_id"]: None for row in sessions})
        traces = trace_shelf(state)
        ends = calls.rows("SELECT id FROM calls WHERE id IN (SELECT unnest($saved::VARCHAR[]))", saved=traces.keys())
        traces.put({row["id"]: None for row in ends})
        PayloadRing(state).clear()
    calls.db.execute(
        f"""BEGIN; DELETE FROM requests WHERE {calls.condition};
            DELETE FROM prompts WHERE NOT EXISTS (FROM requests WHERE conversation_id = prompts.conversation_id);
            COMMIT"""
    )


def reprice(calls: Calls, pricer: Pricer) -> int:
    """Returns how many rows changed. A row keeps its price if the pricer now has none for it."""
    db = calls.db
    with tempfile.NamedTemporaryFile(prefix="cacheprof-") as prices:
        _write_prices(db, calls.condition, pricer, prices)
        changed = db.execute(
            f"""UPDATE requests SET {", ".join(f"{name} = new.{name}" for name in _PRICED)}
                FROM read_json($file, format = 'newline_delimited', columns = $columns) new
                WHERE requests.id = new.id AND new.cost_usd IS NOT NULL
                    AND ({" OR ".join(f"requests.{name} IS DISTINCT FROM new.{name}" for name in _PRICED)})""",
            {"file": prices.name, "columns": {"id": "VARCHAR"} | _PRICED},
        )
        return int(changed.fetchall()[0][0])


def _write_prices(db: DuckDBPyConnection, condition: str, pricer: Pricer, file: IO[bytes]) -> None:
    result = db.execute(
        f"SELECT {_PRICE_INPUTS}, cost_usd, cost_source FROM requests WHERE {condition} AND uncached_tokens IS NOT NULL"
    )
    names = [column[0] for column in result.description]
    while batch := result.fetchmany(10_000):
        rows = msgspec.convert([dict(zip(names, values, strict=True)) for values in batch], list[Row])
        for row in rows:
            pricer.price(row)
        file.write(msgspec.json.Encoder().encode_lines(rows))
    file.flush()
