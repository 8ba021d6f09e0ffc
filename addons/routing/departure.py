"""Notices that a client has given up on a request that a hook is still holding.

mitmproxy has no hook for that. It queues the news in the request's own stream until the hook returns.
tests/live/test_routes.py fails if those private parts change.
"""

import asyncio
from collections.abc import Iterator

from mitmproxy import ctx, http
from mitmproxy.proxy.layers.http import HttpStream
from mitmproxy.proxy.layers.http._events import RequestProtocolError

_POLL_SECONDS = 0.1


async def departure(flow: http.HTTPFlow) -> None:
    """Returns once the connection has closed or, on HTTP/2, the stream has been reset."""
    handler = ctx.master.addons.get("proxyserver").connections.get(flow.client_conn.id)
    streams = [it for it in _layers(handler and handler.layer) if isinstance(it, HttpStream) and _holds(it, flow)]
    while flow.client_conn.timestamp_end is None and not any(map(_is_reset, streams)):
        await asyncio.sleep(_POLL_SECONDS)


def _layers(layer: object) -> Iterator[object]:
    if layer is not None:
        yield layer
        below = (getattr(layer, "layer", None), getattr(layer, "child_layer", None))
        for child in (*below, *getattr(layer, "streams", {}).values()):
            yield from _layers(child)


def _holds(stream: HttpStream, flow: http.HTTPFlow) -> bool:
    return getattr(stream, "flow", None) is flow


def _is_reset(stream: HttpStream) -> bool:
    return any(isinstance(event, RequestProtocolError) for event in stream._paused_event_queue)
