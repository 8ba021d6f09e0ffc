"""Carries the end of each conversation over to the next proxy: resuming is a leading cause of misses."""

import math
import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from classifier.cache.trace import Trace
from classifier.vocabulary import TURNS
from ledger.storage.state import StateTable

MAX_BYTES = 6 * 2**20

_LOOK_SECONDS = 1  # others save no more often than this


def trace_table(db: sqlite3.Connection) -> StateTable:
    return StateTable(db, "traces", MAX_BYTES)


class SavedTraces:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._table = trace_table(db)
        self._unsaved: dict[str, Trace] = {}
        self._looked_at = -math.inf

    def from_other_runs(self) -> Iterator[Trace]:
        if time.monotonic() - self._looked_at < _LOOK_SECONDS:
            return
        self._looked_at = time.monotonic()
        for value in self._table.news():
            with suppress(msgspec.DecodeError):  # another release may have written it
                fields = msgspec.msgpack.decode(value)
                yield msgspec.convert({"since": fields} | fields, Trace)  # version 1 kept those beside the rest

    def note(self, changed: list[Trace]) -> None:
        for trace in changed:
            if trace.kind in (*TURNS, "permission_check"):
                self._unsaved[trace.id] = trace

    def save(self) -> None:
        traces, self._unsaved = sorted(self._unsaved.values(), key=lambda it: it.started_at), {}
        if traces:
            self._table.put({it.id: None if it.since.continued else msgspec.msgpack.encode(it) for it in traces})
