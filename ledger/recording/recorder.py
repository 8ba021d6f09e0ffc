"""The one pipeline. Live traffic, saved captures and imports all become rows here."""

import os
import sqlite3
from collections import OrderedDict
from pathlib import Path

import msgspec
from msgspec.structs import replace

from classifier.background import BackgroundCalls
from classifier.cache.analyst import Analyst
from classifier.cache.blocks import canonical
from classifier.call import Call, read_call
from classifier.histories import Histories
from classifier.identify import working_folder
from classifier.rewrites.shaping import binds_prefix
from classifier.values import Exchange, Labels
from ledger.config import Config
from ledger.prices import Pricer
from ledger.recording.avoided import avoided_usd
from ledger.recording.faults import Faults
from ledger.recording.projects import project_and_branch
from ledger.recording.rows import NewRow, row_of
from ledger.recording.running_totals import RunningTotals
from ledger.recording.traces import SavedTraces
from ledger.row import Row, row_id
from ledger.storage import state
from ledger.storage.inbox import Inbox
from ledger.storage.paths import hash_key
from ledger.storage.payloads import PayloadRing

_MAX_SESSIONS = 1000


class Recorder:
    def __init__(self, ledger: Path, config: Config, labels: Labels, payloads: int = 0) -> None:
        self.faults = Faults()
        self.inbox = Inbox(ledger)
        self._ledger, self._labels, self._payloads = ledger, labels, payloads
        self._tables, self._pricer = config.tables(), Pricer(config.prices)
        self._state_file = state.state_file(ledger)
        self._background, self._histories = BackgroundCalls(), Histories()
        self._uncounted: list[Row] = []
        self._session_labels: OrderedDict[str, Labels] = OrderedDict()
        self._open_state()

    def use(self, config: Config) -> None:
        self._tables, self._pricer = config.tables(), Pricer(config.prices)
        self._analyst.tables = self._tables

    def _open_state(self) -> None:
        key, self._has_state_file = os.urandom(32), False
        self._use_state(sqlite3.connect(":memory:", check_same_thread=False))
        with self.faults.survive("open its working state"):
            key = hash_key(self._ledger)
            self._use_state(state.connect(self._ledger))
            self._has_state_file = True
        self._analyst = Analyst(self._tables, key, self._traces)

    def _use_state(self, db: sqlite3.Connection) -> None:
        self._traces = SavedTraces(db, self.faults)
        self._totals, self._ring, self._state = RunningTotals(db), PayloadRing(db), db

    def record(self, exchange: Exchange) -> Row | None:
        """The row is in the inbox by the time it is returned."""
        if self._has_state_file and not self._state_file.exists():  # the user has deleted it, to start afresh
            self._state.close()
            self._open_state()
        row = self._salvage(exchange)
        if row is None:
            return None
        with self.faults.survive("write a row"):
            self.inbox.append(msgspec.json.encode(row) + b"\n")
        row.prompt, row.pieces = None, ()
        if row.uncached_tokens is not None or row.rate_limits:
            self._uncounted.append(row)
        return row

    def save(self) -> None:
        with self.faults.survive("write a row"):
            self.inbox.flush()
        with self.faults.survive("save its working state"):
            rows, self._uncounted = self._uncounted, []
            self._totals.add(rows)
        self._traces.save()

    def close(self) -> None:
        self.save()
        self._state.close()

    def _salvage(self, exchange: Exchange) -> NewRow | None:
        """If a body trips us up, the call still gets a row from what is left."""
        without_request = replace(exchange, request_body=b"", dropped="the analysis failed")
        for attempt in (exchange, without_request, replace(without_request, response_body=b"")):
            with self.faults.survive("analyse a call"):
                return self._row(attempt)
        return None

    def _row(self, exchange: Exchange) -> NewRow | None:
        is_poll = exchange.method == "GET"
        call = self._polled_call(exchange) if is_poll else read_call(exchange, self._tables, self._histories)
        if call is None:
            return None
        self._background.note(call)
        analysis = self._analyst.analyse(row_id(call.exchange.flow_id, call.exchange.turn), call)
        self._traces.note(analysis.changed)
        row = row_of(call, analysis, self._labels_of(call))
        row.thinking_is_bound = binds_prefix(call.request, self._tables.cache_rules(call.model)) or None
        self._pricer.price(row)
        if call.exchange.rewrite.routing:
            row.avoided_usd = avoided_usd(row, call, analysis, self._pricer)
        if self._payloads and analysis.changed:
            with self.faults.survive("keep a payload"):
                self._keep_payload(call, analysis.trace.digests)
        return row

    def _polled_call(self, poll: Exchange) -> Call | None:
        """Its row takes the place of the one without usage."""
        exchange = self._background.answered_by(poll)
        call = read_call(exchange, self._tables) if exchange else None
        return call if call and call.reply.usage else None

    def _labels_of(self, call: Call) -> Labels:
        """A daemon's connection belongs to no run, so there the agent's own word for its folder decides."""
        labels, session = call.exchange.labels or self._labels, call.identity.session
        if call.exchange.labels != Labels() or session is None:
            return labels
        if session not in self._session_labels:
            folder = working_folder(call.request, call.identity.harness, self._tables)
            if folder is None:
                return labels
            if len(self._session_labels) >= _MAX_SESSIONS:
                self._session_labels.popitem(last=False)
            self._session_labels[session] = Labels(*project_and_branch(folder))
        self._session_labels.move_to_end(session)
        return self._session_labels[session]

    def _keep_payload(self, call: Call, whole_prompt: tuple[int, ...]) -> None:
        parts = call.request.parts
        blocks = self._analyst.hasher.blocks(parts)
        self._ring.keep(
            {it.digest: canonical(part.content) for it, part in zip(blocks, parts, strict=True)},
            self._payloads,
            held=whole_prompt if call.request.delta else (),
        )
