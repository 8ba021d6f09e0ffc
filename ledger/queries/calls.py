"""The calls that a command's filters select, as the table `calls` in any query."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec
from duckdb import DuckDBPyConnection

from ledger.filters import Filters
from ledger.row import Row
from ledger.storage.literals import quote

_ROWS_AT_ONCE = 10_000
_CALLS_AT_ONCE = 50_000


class Calls:
    def __init__(self, db: DuckDBPyConnection, filters: Filters, condition: str | None = None) -> None:
        self.db, self.filters = db, filters
        self.condition = condition or _condition(filters)

    def where(self, condition: str) -> "Calls":
        return Calls(self.db, self.filters, f"{self.condition} AND ({condition})")

    def filtered(self, filters: Filters) -> "Calls":
        return self.where(_condition(filters))

    def among(self, column: str, values: Iterable[str | None]) -> "Calls":
        """None selects the calls that have nothing there."""
        wanted = set(values)
        listed = ", ".join(quote(it) for it in wanted if it is not None) or "NULL"
        return self.where(f"{column} IN ({listed})" + (f" OR {column} IS NULL" if None in wanted else ""))

    def rows[T](self, shape: type[T], query: str, **parameters: object) -> list[T]:
        """The columns are checked against the fields of `shape`, by name."""
        return [msgspec.convert(fields, shape) for fields in self._fetch(query, parameters)]

    def row[T](self, shape: type[T], query: str, **parameters: object) -> T:
        return self.rows(shape, query, **parameters)[0]

    def column[T](self, shape: type[T], query: str, **parameters: object) -> list[T]:
        return [msgspec.convert(value, shape) for fields in self._fetch(query, parameters) for value in fields.values()]

    def whole_rows(self, query: str, **parameters: object) -> Iterator[Row]:
        """One that has no time, as an old import of Parquet could leave, is no call."""
        for fields in self._fetch(query, parameters):
            if fields["started_at"] is not None:
                yield msgspec.convert({name: it for name, it in fields.items() if it is not None}, Row)

    def count(self) -> int:
        return self.column(int, "SELECT count(*) FROM calls")[0]

    def __bool__(self) -> bool:
        return bool(self.column(int, "SELECT 1 FROM calls LIMIT 1"))

    def keep(self, name: str, query: str) -> None:
        """As a temporary table."""
        self.db.execute(f"CREATE OR REPLACE TEMP TABLE {name} AS {self._on_selection(query)}")

    def keep_by_session(self, name: str, query: str) -> None:
        """The same, some sessions at a time, so that memory does not grow with the ledger."""
        batches = self.count() // _CALLS_AT_ONCE + 1
        first, *others = (self.where(f"hash(session_id) % {batches} = {number}") for number in range(batches))
        first.keep(name, query)
        for batch in others:
            self.db.execute(f"INSERT INTO {name} {batch._on_selection(query)}")

    def latest(self, most: int) -> "Calls":
        query = f"SELECT started_at FROM calls WHERE started_at IS NOT NULL ORDER BY 1 DESC LIMIT 1 OFFSET {most}"
        cutoff = self.column(datetime, query)
        return self.where(f"started_at > '{cutoff[0]}'") if cutoff else self

    def _on_selection(self, query: str) -> str:
        return f"WITH calls AS NOT MATERIALIZED (FROM requests WHERE {self.condition}) FROM ({query})"

    def _fetch(self, query: str, parameters: dict[str, object]) -> Iterator[dict[str, Any]]:
        result = self.db.execute(self._on_selection(query), parameters)
        names = [column[0] for column in result.description]
        while batch := result.fetchmany(_ROWS_AT_ONCE):
            yield from (dict(zip(names, row, strict=True)) for row in batch)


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
