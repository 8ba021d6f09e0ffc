"""Answers a call from its route. If that fails in any way, the flow is left as it was, for the provider."""

import asyncio
import logging
import time
from typing import NamedTuple

import msgspec
from mitmproxy import http
from msgspec.structs import replace

from addons import flows
from addons.choices import Conversations
from addons.options import Options
from addons.routing import client
from addons.routing.departure import departure
from classifier import headers
from classifier.rewrites.pipeline import Outgoing
from classifier.routing.normalise import normalised, wanted_schema
from classifier.routing.replies import ID_PREFIX, THREAD_REFUSAL, as_stream
from classifier.routing.routes import Fallback, Route
from classifier.values import Json, Routing
from ledger.recording.faults import describe


class _Attempt(NamedTuple):
    flow: http.HTTPFlow
    outgoing: Outgoing
    route: Route
    started_at: float

    def note(self, fallback: str | None = None) -> None:
        earlier = flows.rewrite_of(self.flow)
        routing = Routing(self.route.host, self.route.model, time.monotonic() - self.started_at, fallback)
        record = replace(
            earlier,
            levers=earlier.levers if fallback else (*earlier.levers, "route"),
            requested_model=earlier.requested_model or self.outgoing.model,
            routing=routing,
        )
        flows.note_rewrite(self.flow, record)


class Router:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._with_provider = Conversations("fell back")

    async def relay(self, flow: http.HTTPFlow, outgoing: Outgoing, route: Route) -> None:
        attempt = _Attempt(flow, outgoing, route, time.monotonic())
        try:
            flow.response = await self._response(attempt)
        except Exception as error:  # a fault of ours is a fallback too
            fallback = error if isinstance(error, Fallback) else Fallback("error", describe(error))
            attempt.note(fallback.reason)
            if fallback.reason != "stayed":
                self._options.faults.note(
                    f"fell back from {route.url} ({fallback.reason})", str(fallback), logging.WARNING
                )
                await asyncio.to_thread(self._with_provider.add, outgoing, self._options.ledger)
            return
        attempt.note()
        if flow.response is None:  # nobody waits for it, so the provider must not be paid for it either
            flow.kill()

    async def _response(self, attempt: _Attempt) -> http.Response | None:
        """None if the client has left."""
        request = attempt.outgoing.request
        if request.delta and (request.parent_id or "").startswith(ID_PREFIX):  # the provider lacks that history too
            return _json_response(400, THREAD_REFUSAL)
        local = await asyncio.to_thread(self._prepare, attempt)
        answering = asyncio.create_task(client.answer(attempt.route, local, wanted_schema(request.body)))
        leaving = asyncio.create_task(departure(attempt.flow))
        try:
            await asyncio.wait((answering, leaving), return_when=asyncio.FIRST_COMPLETED)
            if not answering.done():
                return leaving.result()
        finally:
            answering.cancel()
            leaving.cancel()
        if request.body.get("stream"):
            return http.Response.make(200, as_stream(answering.result()), {"content-type": "text/event-stream"})
        return _json_response(200, answering.result())

    def _prepare(self, attempt: _Attempt) -> Json:
        if self._with_provider.has(attempt.outgoing, self._options.ledger):
            raise Fallback("stayed")
        route, sent = attempt.route, attempt.flow.request
        credential = headers.credential(flows.headers_of(sent)).removeprefix("Bearer ")
        if client.key_of(route) == credential:
            raise Fallback("no_key", "api_key_env names the provider's own key")
        return normalised(attempt.outgoing.request.body, route)


def _json_response(status: int, body: Json) -> http.Response:
    return http.Response.make(status, msgspec.json.encode(body), {"content-type": "application/json"})
