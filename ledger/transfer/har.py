"""HTTP Archive files, as browsers and proxies save them."""

import base64
import json
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import IO, Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from classifier.dialects import find_endpoint
from classifier.json_values import amount, obj
from classifier.sockets import Closed, Frame, Opened, SocketEvent, time_of
from classifier.values import Exchange, Headers
from ledger.errors import UserError
from ledger.row import row_id

MAX_BYTES = 2**30  # one JSON document, so it must fit in memory


class _Header(Struct):
    name: str
    value: str


class _Body(Struct):
    text: str | None = None
    encoding: str | None = None

    @property
    def content(self) -> bytes:
        return (
            base64.b64decode(self.text or "")
            if self.encoding == "base64"
            else (self.text or "").encode(errors="replace")
        )


class _Request(Struct, rename="camel"):
    method: str
    url: str
    headers: list[_Header] = []
    post_data: _Body | None = None


class _Response(Struct):
    status: int
    headers: list[_Header] = []
    content: _Body | None = None


class _Message(Struct):
    type: str
    time: float
    data: str


class _Entry(Struct, rename="camel"):
    started_date_time: datetime
    request: _Request
    response: _Response
    time: float = 0
    timings: dict[str, Any] = {}
    messages: list[_Message] = field(name="_webSocketMessages", default_factory=list)


def read(file: IO[bytes], on_bad: Callable[[int], None]) -> Iterator[Exchange | SocketEvent]:
    source = file.read(MAX_BYTES + 1)
    if len(source) > MAX_BYTES:
        raise UserError("larger than 1 GiB; save it as a mitmproxy capture, which has no limit")
    try:
        entries = obj(obj(json.loads(source)).get("log")).get("entries")
    except (ValueError, RecursionError) as error:
        raise UserError(f"not valid JSON: {error}") from error
    if not isinstance(entries, list):
        raise UserError("not a HAR file: it has no log.entries")
    calls = []
    for number, entry in enumerate(entries, 1):
        try:
            calls.append(list(_messages(msgspec.convert(entry, _Entry, strict=False))))
        except ValueError:
            on_bad(number)
        entries[number - 1] = None  # its bodies are in `calls` now
    for messages in sorted(filter(None, calls), key=lambda it: time_of(it[0])):  # the format promises no order
        yield from messages


def _messages(entry: _Entry) -> Iterator[Exchange | SocketEvent]:
    request, response, url = entry.request, entry.response, urlsplit(entry.request.url)
    if not find_endpoint("POST" if entry.messages else request.method, url.path):
        return
    moment = entry.started_date_time
    started_at = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    ended_at = started_at + max(0, entry.time) / 1000
    exchange = Exchange(
        flow_id="",
        method=request.method,
        host=url.hostname or "",
        path=url.path,
        request_headers=_headers(request.headers),
        request_body=request.post_data.content if request.post_data else b"",
        status=response.status or None,
        response_headers=_headers(response.headers),
        response_body=response.content.content if response.content else b"",
        started_at=started_at,
        first_byte_at=ended_at - (amount(entry.timings.get("receive")) or 0) / 1000,
        ended_at=ended_at,
        source="har",
    )
    flow_id = row_id(started_at, xxh3_64_hexdigest(exchange.request_body + exchange.response_body))
    exchange = replace(exchange, flow_id=flow_id)
    if not entry.messages:
        yield exchange
        return
    yield Opened(exchange)
    yield from (Frame(flow_id, it.type == "send", it.time, it.data.encode(errors="replace")) for it in entry.messages)
    yield Closed(flow_id, True, entry.messages[-1].time)


def _headers(listed: list[_Header]) -> Headers:
    """A HAR holds its bodies decoded, whatever the headers say."""
    return {it.name.lower(): it.value for it in listed if it.name.lower() != "content-encoding"}
