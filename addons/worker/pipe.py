"""The proxy's end of the line to its worker. `send` never blocks."""

import fcntl
import logging
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import IO

from msgspec.structs import replace

from addons.worker.messages import Flush, Message, Settings, size_of
from classifier.sockets import Frame, Opened, SocketEvent
from classifier.values import Exchange
from ledger.config import Config
from ledger.recording.faults import Faults
from ledger.row import Row

logger = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = 512 * 2**20
_SOURCE_ROOT = Path(__file__).parents[2]


class WorkerPipe:
    def __init__(
        self, settings: Settings, on_result: Callable[[Row | Exchange], None], open_sockets: Mapping[str, Opened]
    ) -> None:
        """`on_result` is called on another thread. Each new worker is told of the sockets that are open then."""
        self.settings, self._on_result, self._open_sockets = settings, on_result, open_sockets
        self._worker: subprocess.Popen[bytes] | None = None
        self._faults = Faults()
        self._queue: SimpleQueue[Message | None] = SimpleQueue()
        self._flushes: dict[Flush, Future[None]] = {}
        self._flush_numbers = count()
        self._queued = self._sent = 0  # each has one writer, so neither needs a lock
        self._sender = threading.Thread(target=self._feed, name="cacheprof sender", daemon=True)
        self._sender.start()

    @property
    def backlog(self) -> int:
        return self._queued - self._sent

    def send(self, message: Exchange | SocketEvent) -> None:
        if self.backlog > MAX_BACKLOG_BYTES:
            self._faults.note("fell behind the traffic", "calls are passing unread")
            if isinstance(message, Frame) or self.backlog > 2 * MAX_BACKLOG_BYTES:
                return
            if isinstance(message, Exchange):
                message = replace(message, request_body=b"", dropped="the analysis fell behind")
        self._put(message)

    def use(self, config: Config) -> None:
        self.settings = replace(self.settings, config=config)
        self._put(config)

    def flush(self) -> Future[None]:
        """It never completes if the worker dies first."""
        self._faults.summarise()
        flush = Flush(next(self._flush_numbers))
        self._flushes[flush] = flushed = Future[None]()
        flushed.set_running_or_notify_cancel()
        self._put(flush)
        return flushed

    def close(self) -> None:
        """Returns when every row has been delivered and stored."""
        self._queue.put(None)
        self._sender.join()
        self._faults.summarise()

    def _put(self, message: Message) -> None:
        self._queued += size_of(message)
        self._queue.put(message)

    def _feed(self) -> None:
        with self._faults.survive("start its worker"):
            self._input()
        while (message := self._queue.get()) is not None:
            self._sent += size_of(message)
            with self._faults.survive("hand a call to its worker"):
                _write(message, self._input())
        self._end_worker()

    def _input(self) -> IO[bytes]:
        """The worker's, after starting one if need be."""
        if self._worker and self._worker.poll() is not None:
            self._faults.note("restarted its worker", f"it ended with status {self._worker.returncode}")
            self._end_worker()
        self._worker = self._worker or self._new_worker()
        assert self._worker.stdin
        return self._worker.stdin

    def _new_worker(self) -> subprocess.Popen[bytes]:
        # Its own session, so that Ctrl-C reaches only the proxy, which then ends it in good order.
        worker = subprocess.Popen(
            [sys.executable, "-m", "addons.worker.process"],
            cwd=_SOURCE_ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert worker.stdin and worker.stdout
        if sys.platform == "linux":
            with suppress(OSError):  # a usual body then passes in one write, if the system allows it
                fcntl.fcntl(worker.stdin, fcntl.F_SETPIPE_SZ, 2**20)
        self._listener = threading.Thread(target=self._listen, args=[worker.stdout], daemon=True)
        self._listener.start()
        for message in (self.settings, *list(self._open_sockets.values())):
            _write(message, worker.stdin)
        return worker

    def _end_worker(self) -> None:
        worker, self._worker = self._worker, None
        if worker and worker.stdin:
            with suppress(OSError):
                worker.stdin.close()
            self._listener.join()
            worker.wait()

    def _listen(self, pipe: IO[bytes]) -> None:
        with pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                message = pickle.load(pipe)
                with self._faults.survive("show a call"):
                    if isinstance(message, Row | Exchange):
                        self._on_result(message)
                    elif isinstance(message, Flush):
                        self._flushes.pop(message).set_result(None)
                    else:
                        logger.log(*message)


def _write(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
