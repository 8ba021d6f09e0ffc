"""Hands each finished LLM call to the worker, and tells the other addons what came of it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from mitmproxy import ctx, http
from mitmproxy.addonmanager import Loader
from msgspec.structs import replace

from addons import flows
from addons.options import Options, is_reloading, reject
from addons.tap import restore_body
from addons.worker.messages import Settings
from addons.worker.pipe import WorkerPipe
from classifier.sockets import Opened, SocketEvent
from classifier.values import Exchange, Labels
from ledger.row import Row

_REPLAY_BACKLOG = 32 * 2**20  # a capture can be read faster than it can be analysed
_LABELS = {
    "project": "Record this project name on every row.",
    "git_branch": "Record this branch on every row.",
    "tag": "Record this tag on every row.",
    "run_id": "Record this run id on every row.",
}


class Record:
    name = "cacheprof_record"

    def __init__(self, options: Options) -> None:
        self.listeners: list[Callable[[Row], None]] = []
        self.turn_listener: Callable[[Exchange], None] | None = None  # told of a WebSocket's turn before its row
        self.in_flight: dict[str, http.HTTPFlow] = {}
        self._options = options
        self._pipe: WorkerPipe | None = None
        self._sockets: dict[str, Opened] = {}
        self._is_done = False
        self._results: deque[Row | Exchange] = deque()

    def load(self, loader: Loader) -> None:
        for label, purpose in _LABELS.items():
            loader.add_option(f"cacheprof_{label}", str, "", purpose)
        loader.add_option(
            "cacheprof_payloads", int, 0, "Keep the prompt text of this many requests, for `cacheprof why`."
        )
        loader.add_option("cacheprof_otel", bool, False, "Send an OpenTelemetry span for each call.")

    def configure(self, updated: set[str]) -> None:
        if ctx.options.cacheprof_payloads < 0:
            reject("cacheprof_payloads: must be 0 or more", updated)
        if self._pipe is None:
            return
        running, wanted = self._pipe.settings, self._current_settings()
        if replace(running, config=wanted.config) != wanted:
            self._stop()
        elif running.config != wanted.config:  # a new worker would lose the turns that WebSockets have begun
            self._pipe.use(wanted.config)

    def running(self) -> None:
        # Just after the start, since an error that the worker logged during it would stop the proxy.
        ctx.master.event_loop.call_soon(lambda: self._is_done or self._worker())

    def request(self, flow: http.HTTPFlow) -> None:
        if flow.live and flows.endpoint_of(flow):
            self.in_flight[flow.id] = flow

    async def response(self, flow: http.HTTPFlow) -> None:
        self._finish(flow)
        while not flow.live and self._worker().backlog > _REPLAY_BACKLOG:
            await asyncio.sleep(0.005)

    def error(self, flow: http.HTTPFlow) -> None:
        if flow.live or not flow.response:  # a saved flow with both was recorded by `response`
            self._finish(flow)

    def websocket_start(self, flow: http.HTTPFlow) -> None:
        if flows.is_llm_socket(flow):
            self.in_flight[flow.id] = flow
            self._sockets[flow.id] = Opened(flows.exchange_of(flow))
            self._send(self._sockets[flow.id])

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        if flow.id in self.in_flight and flow.websocket:
            self._send(flows.frame_of(flow, flow.websocket.messages[-1]))

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        if self.in_flight.pop(flow.id, None):
            del self._sockets[flow.id]
            self._send(flows.closing_of(flow))

    def done(self) -> None:
        if is_reloading():
            return
        for flow in self.in_flight.values():
            restore_body(flow)
            cut_short = replace(flows.exchange_of(flow), client_left=True, ended_at=time.time())
            self._send(flows.closing_of(flow) if flow.websocket else cut_short)
        self.in_flight.clear()
        self._is_done = True
        self._stop()
        self._options.faults.summarise()

    async def flush(self) -> None:
        """Returns when every call that has finished is on disk."""
        await asyncio.wrap_future(self._worker().flush())
        self._options.faults.summarise()

    def _finish(self, flow: http.HTTPFlow) -> None:
        self.in_flight.pop(flow.id, None)
        with self._options.faults.survive("copy a call"):
            if flows.endpoint_of(flow):
                self._send(flows.exchange_of(flow))

    def _send(self, message: Exchange | SocketEvent) -> None:
        if not self._is_done:  # connections that close during the shutdown have been recorded already
            self._worker().send(message)

    def _current_settings(self) -> Settings:
        return Settings(
            ledger=self._options.ledger,
            config=self._options.config,
            labels=Labels(**{label: getattr(ctx.options, f"cacheprof_{label}") or None for label in _LABELS}),
            payloads=ctx.options.cacheprof_payloads,
            otel=ctx.options.cacheprof_otel,
            sends_rows=bool(self.listeners),
            sends_turns=self.turn_listener is not None,
        )

    def _worker(self) -> WorkerPipe:
        if self._pipe is None:
            self._pipe = WorkerPipe(self._current_settings(), self._receive, self._sockets)
        return self._pipe

    def _stop(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe:
            pipe.close()
            self._deliver()

    def _receive(self, result: Row | Exchange) -> None:
        self._results.append(result)
        with suppress(RuntimeError):  # the loop has closed
            ctx.master.event_loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        while self._results:
            result = self._results.popleft()
            if isinstance(result, Row):
                for listener in self.listeners:
                    with self._options.faults.survive("show a call"):
                        listener(result)
            elif self.turn_listener:
                with self._options.faults.survive("show a turn"):
                    self.turn_listener(result)

    def listen(self, listener: Callable[[Row], None], wanted: bool) -> None:
        self.listeners = [it for it in self.listeners if it != listener]
        if wanted:
            self.listeners.append(listener)
