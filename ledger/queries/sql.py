"""A query of the user's own. It can read the ledger, and do nothing else."""

import re
from typing import Any

from duckdb import DuckDBPyConnection
from msgspec import Struct

from ledger.errors import UserError
from ledger.queries.calls import Calls

_READING = ("SELECT", "PRAGMA", "CALL", "MULTI")  # the last is a PIVOT
_EXPLAIN = re.compile(r"\s*EXPLAIN(\s+ANALY[SZ]E)?\s", re.IGNORECASE)


class Answer(Struct, frozen=True):
    names: list[str]
    rows: list[tuple[Any, ...]]


def answer(calls: Calls, query: str, limit: int | None = None) -> Answer:
    # These settings close every file but the ledger. Only refusing DETACH keeps that one read-only.
    calls.db.execute("SET enable_external_access = false; SET lock_configuration = true")
    _refuse_all_but_reading(calls.db, query)
    result = calls.db.execute(query)
    names = _distinct([column[0] for column in result.description])
    return Answer(names, result.fetchmany(limit) if limit else result.fetchall())


def _refuse_all_but_reading(db: DuckDBPyConnection, query: str) -> None:
    statements = db.extract_statements(query)
    if not statements:
        raise UserError("The query is empty.")
    for statement in statements:
        if statement.type.name == "EXPLAIN" and (opening := _EXPLAIN.match(statement.query)):
            _refuse_all_but_reading(db, statement.query[opening.end() :])  # which ANALYZE would run
        elif statement.type.name not in _READING:
            raise UserError(f"Queries are read-only, so {statement.type.name} is refused.")


def _distinct(names: list[str]) -> list[str]:
    repeats = [names[:index].count(name) for index, name in enumerate(names)]
    return [f"{name}_{repeat}" if repeat else name for name, repeat in zip(names, repeats, strict=True)]
