"""A query of the user's own. It can read the ledger, and do nothing else."""

import re
import threading
import time
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection
from msgspec import Struct

from ledger.errors import UserError
from ledger.queries.calls import Calls

_READING = ("SELECT", "PRAGMA", "CALL", "MULTI")  # the last is a PIVOT
_BOUNDED_MEMORY = "1GB"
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


def bounded_answer(calls: Calls, query: str, limit: int, seconds: float) -> Answer:
    """For a query that nobody is watching, and so nobody can stop."""
    calls.db.execute(f"SET memory_limit = '{_BOUNDED_MEMORY}'")
    deadline = time.monotonic() + seconds
    timer = threading.Timer(seconds, calls.db.interrupt)
    timer.start()
    try:
        return answer(calls, query, limit)
    except duckdb.OutOfMemoryException:
        raise UserError(f"The query was stopped: it needs more than {_BOUNDED_MEMORY} of memory.") from None
    except duckdb.Error:
        if time.monotonic() >= deadline:  # an interrupt while rows are fetched comes as another error
            raise UserError(f"The query was stopped after {seconds:g} s. Filter or aggregate more.") from None
        raise
    finally:
        timer.cancel()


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
