"""The calls that a command's filters select, as the table `calls` in any query."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from classifier.vocabulary import FORKS
from ledger.filters import Filters
from ledger.storage import store
from ledger.storage.literals import quote

type Record = dict[str, Any]

PROMPT = "(uncached_tokens + coalesce(cache_read_tokens, 0) + coalesce(cache_write_tokens, 0))"
# A call whose provider says nothing about its cache is left out of both sides.
HIT_RATE = "sum(cache_read_tokens) / nullif(sum(uncached_tokens + cache_read_tokens + cache_write_tokens), 0)"
FAMILY = f"if(kind IN {FORKS}, 'main', kind)"
# Dollars for a million tokens that the cache did not serve.
FRESH_RATE = """coalesce(
    (uncached_tokens * input_rate + cache_write_tokens * write_rate
        + coalesce(cache_write_1h_tokens * (write_1h_rate - write_rate), 0))
    / nullif(uncached_tokens + cache_write_tokens, 0), write_rate)"""


class Calls:
    def __init__(self, db: DuckDBPyConnection, filters: Filters) -> None:
        self.db, self.filters = db, filters
        self.condition = _condition(filters)

    def rows(self, query: str, **parameters: object) -> list[Record]:
        selected = f"WITH calls AS NOT MATERIALIZED (FROM requests WHERE {self.condition})"
        result = self.db.execute(f"{selected} FROM ({query})", parameters)
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def row(self, query: str, **parameters: object) -> Record:
        return self.rows(query, **parameters)[0]

    def where(self, condition: str) -> "Calls":
        narrower = Calls(self.db, self.filters)
        narrower.condition = f"{self.condition} AND ({condition})"
        return narrower

    def __bool__(self) -> bool:
        return bool(self.rows("SELECT 1 FROM calls LIMIT 1"))


def _condition(filters: Filters) -> str:
    tests = (
        ("started_at >= {}", filters.since),
        ("started_at < {}", filters.until),
        ("starts_with(session_id, {})", filters.session),
        ("project = {}", filters.project),
        ("harness = {}", filters.harness),
        ("tag = {}", filters.tag),
    )
    return " AND ".join(test.format(quote(value)) for test, value in tests if value is not None) or "true"


@contextmanager
def open_calls(ledger: Path, filters: Filters | None = None) -> Iterator[Calls]:
    with store.reading(ledger) as db:
        yield Calls(db, filters or Filters())
