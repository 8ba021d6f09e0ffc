"""Lets a reply through that mitmproxy's HTTP/1 client would lose: one after a 1xx, or one with trailers.

No hook sees either, so this reaches into mitmproxy's private modules.
tests/live/test_promises.py fails if they change.
"""

import re
from typing import Any

import h11
from mitmproxy.proxy import events, layer
from mitmproxy.proxy.layers import http
from mitmproxy.proxy.layers.http._http1 import Http1Client

_INTERIM_REPLY = re.compile(rb"HTTP/1\.\d 1(?!01)\d\d")  # 101 is final: it switches protocols


class _TolerantClient(Http1Client):
    def read_headers(self, event: events.ConnectionEvent) -> layer.CommandGenerator[None]:
        while _INTERIM_REPLY.match(bytes(self.buf)):
            if self.buf.maybe_extract_lines() is None:
                break  # the rest of it is still to come
        yield from super().read_headers(event)

    def read_body(self, event: events.Event) -> layer.CommandGenerator[None]:
        if not isinstance(self.body_reader, _WithoutTrailers):
            self.body_reader = _WithoutTrailers(self.body_reader)  # type: ignore[assignment]
        yield from super().read_body(event)


class _WithoutTrailers:
    def __init__(self, reader: Any) -> None:
        self._reader = reader
        self.read_eof = reader.read_eof

    def __call__(self, received: Any) -> Any:
        event = self._reader(received)
        return h11.EndOfMessage() if isinstance(event, h11.EndOfMessage) else event


class Http1:
    name = "cacheprof_http1"

    def running(self) -> None:
        http.Http1Client = _TolerantClient  # type: ignore[attr-defined]
