"""The process that analyses and stores what a proxy hands it.

It is a process and not a thread so that no parse, query or crash here can hold up the proxy. It reads
pickles from standard input and answers on standard output. When the proxy ends, however it ends, the
input closes, and this finishes what it was given.
"""

import gc
import logging
import os
import pickle
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

from addons.worker.arrivals import arrivals, open_input
from addons.worker.messages import Flush, Message, Settings
from classifier.sockets import Sockets
from classifier.values import Exchange
from ledger.config import Config
from ledger.ledger import Ledger, LedgerBusy
from ledger.recording.recorder import Recorder
from ledger.storage import inbox

if TYPE_CHECKING:
    from ledger.recording.otel import Spans

_GATHER_SECONDS = 0.5  # a call is on disk within one
_SAVE_SECONDS = 1.05
_MOVE_SECONDS = 4.0  # a plain DuckDB client sees a call within five
_LAST_PATIENCE = 2.0


class Outbox(logging.Handler):
    """Sends rows, turns, and log records as (level, text), back to the proxy for as long as it listens."""

    def __init__(self, pipe: BinaryIO) -> None:
        super().__init__(logging.WARNING)
        self._pipe, self._turn = pipe, threading.Lock()

    def send(self, message: object) -> None:
        with self._turn, suppress(OSError):
            self._pipe.write(pickle.dumps(message))
            self._pipe.flush()

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.startswith(("ledger", "addons")):
            self.send((record.levelno, record.getMessage()))


class Worker:
    def __init__(self, settings: Settings, outbox: Outbox) -> None:
        self._ledger, self._outbox, self._sends_rows = Ledger(settings.ledger, threads=1), outbox, settings.sends_rows
        self._recorder = Recorder(settings.ledger, settings.config, settings.labels, settings.payloads)
        self._sockets, self._sends_turns = Sockets(), settings.sends_turns
        self._faults = self._recorder.faults
        self._recording = threading.Lock()
        self._unmoved, self._stopping = threading.Event(), threading.Event()
        self._spans: Spans | None = None
        if settings.otel:
            with self._faults.survive("start OpenTelemetry"):
                from ledger.recording import otel  # an optional extra

                self._spans = otel.Spans()

    def serve(self, messages: Iterable[Message]) -> None:
        keeper = threading.Thread(target=self._keep_house)
        keeper.start()
        try:
            for message in messages:
                self._handle(message)
        finally:
            self._stopping.set()
            self._unmoved.set()
            keeper.join()
            self._finish()

    def _handle(self, message: Message) -> None:
        with self._recording, self._faults.survive("record a call"):
            if isinstance(message, Config):
                self._recorder.use(message)
            elif isinstance(message, Flush):
                self._recorder.save()
                self._report()
                self._outbox.send(message)
            elif isinstance(message, Exchange):
                self._record(message)
            else:
                for turn in self._sockets.receive(message):
                    if self._sends_turns:
                        self._outbox.send(turn)
                    self._record(turn)

    def _record(self, exchange: Exchange) -> None:
        if row := self._recorder.record(exchange):
            self._unmoved.set()
            if self._sends_rows:
                self._outbox.send(row)
            if self._spans:
                self._spans.add(row)

    def _keep_house(self) -> None:
        """After a quiet spell a row moves in about a second. Under load, rows move in batches."""
        if not self._move(patience=0):  # creates the ledger, or says at once what is wrong with it
            self._unmoved.set()
        moved_at = time.monotonic()
        while self._unmoved.wait() and not self._stopping.wait(_SAVE_SECONDS):
            due = time.monotonic() - moved_at >= _MOVE_SECONDS
            with self._recording:
                self._recorder.save()
                if due and not self._recorder.inbox.held:
                    self._unmoved.clear()
            if not (due and inbox.waiting(self._ledger.path)):  # a command may have moved them, and be reading
                continue
            if self._move(patience=0):
                moved_at = time.monotonic()
            else:
                self._unmoved.set()

    def _move(self, patience: float) -> bool:
        with self._faults.survive("update the ledger, so rows wait in its inbox"), suppress(LedgerBusy):
            self._ledger.move_inbox_in(patience)
            return True
        return False

    def _finish(self) -> None:
        self._recorder.close()
        self._move(_LAST_PATIENCE)
        self._report()

    def _report(self) -> None:
        if self._spans:
            self._spans.flush()
        if lost := self._recorder.inbox.lost + len(self._recorder.inbox.held):
            self._faults.note("lost rows", f"{lost} could not be written")
        self._faults.summarise()


def main() -> None:
    os.umask(0o077)
    os.nice(10)  # forwarding comes first
    outbox = Outbox(sys.stdout.buffer)
    logging.getLogger().addHandler(outbox)
    pipe = open_input(sys.stdin.fileno())
    settings: Settings = pickle.load(pipe)
    worker = Worker(settings, outbox)
    gc.freeze()  # a parsed body is thousands of containers with no cycles, so collecting often only costs time
    gc.set_threshold(50_000)
    worker.serve(arrivals(pipe, 0 if settings.sends_rows else _GATHER_SECONDS))  # an addon may be waiting for a row
    os._exit(0)  # everything is saved, and the proxy is waiting


if __name__ == "__main__":
    main()
