"""Prices stored calls again."""

import tempfile

import msgspec
from msgspec import Struct

from ledger.filters import Filters
from ledger.ledger import Ledger
from ledger.prices import Pricer
from ledger.queries.calls import Calls
from ledger.queries.totals import extent
from ledger.recording.running_totals import forget_running_totals

_PRICE_INPUTS = """id, started_at, provider, host, model, media_tokens,
    uncached_tokens, cache_read_tokens, cache_write_tokens,
    cache_write_1h_tokens, cache_write_12h_tokens, output_tokens, web_searches, file_searches, passes,
    price_context, miss_cause, miss_sort, lost_tokens, new_tokens, fix_write_tokens, ttl_seconds,
    cost_usd, cost_source"""
_PRICED = {"cost_source": "VARCHAR"} | dict.fromkeys(
    ("cost_usd", "wasted_usd", "input_rate", "read_rate", "write_rate", "write_1h_rate", "fresh_rate"), "DOUBLE"
)


class Repriced(Struct, frozen=True):
    repriced: int
    before_usd: float | None
    after_usd: float | None


def reprice(ledger: Ledger, filters: Filters, pricer: Pricer) -> Repriced:
    """A row keeps its price if the pricer now has none for it."""
    with ledger.writing() as db, tempfile.NamedTemporaryFile(prefix="cacheprof-") as prices:
        calls = Calls(db, filters)
        before = extent(calls).cost_usd
        for row in calls.whole_rows(f"SELECT {_PRICE_INPUTS} FROM calls WHERE uncached_tokens IS NOT NULL"):
            pricer.price(row)
            prices.write(msgspec.json.encode(row) + b"\n")
        prices.flush()
        [(changed,)] = db.execute(
            f"""UPDATE requests SET {", ".join(f"{name} = new.{name}" for name in _PRICED)}
                FROM read_json($file, format = 'newline_delimited', columns = $columns) new
                WHERE requests.id = new.id AND new.cost_usd IS NOT NULL
                    AND ({" OR ".join(f"requests.{name} IS DISTINCT FROM new.{name}" for name in _PRICED)})""",
            {"file": prices.name, "columns": {"id": "VARCHAR"} | _PRICED},
        ).fetchall()
        forget_running_totals(ledger.path)
        return Repriced(changed, before, extent(calls).cost_usd)
