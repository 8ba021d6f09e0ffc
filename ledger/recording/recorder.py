"""The one pipeline. Live traffic, saved captures and imports all become rows here."""

import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from classifier.cache.analyst import Analyst
from classifier.cache.blocks import canonical
from classifier.call import Call, read_call
from classifier.sockets import SocketEvent, Sockets
from classifier.values import Exchange
from ledger.config import Config
from ledger.prices import Pricer
from ledger.recording.board import Board
from ledger.recording.faults import Faults
from ledger.recording.rows import row_of
from ledger.recording.traces import SavedTraces
from ledger.row import Labels, Row, row_id
from ledger.storage import shelf
from ledger.storage.inbox import Inbox
from ledger.storage.paths import hash_key
from ledger.storage.payloads import PayloadRing


class Recorder:
    def __init__(self, ledger: Path, config: Config, labels: Labels, payloads: int = 0) -> None:
        self.faults = Faults()
        self.inbox = Inbox(ledger)
        self._tables, self._labels, self._payloads = config.tables(), labels, payloads
        self._pricer = Pricer(config.prices)
        self._sockets = Sockets()
        key = os.urandom(32)
        self._use_state(sqlite3.connect(":memory:", check_same_thread=False))
        with self.faults.survive("open its working state"):
            key = hash_key(ledger)
            self._use_state(shelf.connect(ledger))
        self._analyst = Analyst(self._tables, key)

    def _use_state(self, db: sqlite3.Connection) -> None:
        self._traces, self._board, self._ring, self._state = SavedTraces(db), Board(db), PayloadRing(db), db

    def record(self, message: Exchange | SocketEvent) -> Iterator[Row]:
        """Each row is in the inbox by the time it is yielded."""
        for exchange in [message] if isinstance(message, Exchange) else self._sockets.receive(message):
            if row := self._salvage(exchange):
                with self.faults.survive("write a row"):
                    self.inbox.append(msgspec.json.encode(row) + b"\n")
                row.prompt = None
                self._board.add(row)
                yield row

    def save(self) -> None:
        with self.faults.survive("write a row"):
            self.inbox.flush()
        with self.faults.survive("save its working state"):
            self._board.save()
        with self.faults.survive("save its working state"):
            self._traces.save()

    def close(self) -> None:
        self.save()
        self._state.close()

    def _salvage(self, exchange: Exchange) -> Row | None:
        """If a body trips us up, the call still gets a row from what is left."""
        without_request = replace(exchange, request_body=b"", dropped="the analysis failed")
        for attempt in (exchange, without_request, replace(without_request, response_body=b"")):
            with self.faults.survive("analyse a call"):
                return self._row(attempt)
        return None

    def _row(self, exchange: Exchange) -> Row | None:
        call = read_call(exchange, self._tables)
        if call is None:
            return None
        with self.faults.survive("read its working state"):
            for trace in self._traces.from_other_runs():
                self._analyst.recall(trace)
        analysis = self._analyst.analyse(row_id(exchange.flow_id, exchange.turn), call)
        self._traces.note(analysis.changed)
        row = row_of(call, analysis, self._labels)
        self._pricer.price(row)
        if self._payloads and analysis.changed:
            with self.faults.survive("keep a payload"):
                self._keep_payload(call)
        return row

    def _keep_payload(self, call: Call) -> None:
        parts = call.request.parts
        blocks = self._analyst.hasher.blocks(parts)
        self._ring.keep(
            {it.digest: canonical(part.content) for it, part in zip(blocks, parts, strict=True)},
            self._payloads,
        )
