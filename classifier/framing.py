"""Splits a body into JSON objects. The bytes decide the format, since content types are often wrong."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from classifier.json_values import obj, text
from classifier.values import Json, Unreadable

END_OF_STREAM = "cacheprof.done"  # the key of the event that stands for `data: [DONE]`
# These split an object or an array, and leave what is inside unparsed.
RAW_FIELDS, RAW_ITEMS = msgspec.json.Decoder(dict[str, msgspec.Raw]), msgspec.json.Decoder(list[msgspec.Raw])

_SURROGATE = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
_FIRST_BYTE = re.compile(rb"\s*(.?)", re.DOTALL)
_ARRAY_GAP = re.compile(r"[\s,\[]*")


def parse(data: bytes) -> Any:
    try:
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError:
            return msgspec.json.decode(without_lone_surrogates(data))
    except RecursionError as error:
        raise Unreadable("nested too deeply") from error
    except ValueError as error:
        raise Unreadable("not valid JSON") from error


def parse_object(data: bytes) -> Json:
    if type(value := parse(data)) is not dict:
        raise Unreadable("not a JSON object")
    return value


def without_lone_surrogates(data: bytes) -> bytes:
    """JavaScript clients cut strings in the middle of an emoji and send the half. The length stays the same."""
    return _SURROGATE.sub(lambda match: match[1] or rb"\ufffd", data)


def events(body: bytes) -> Iterable[Json]:
    """The whole events of a reply, streamed or not. What a cut left incomplete is skipped."""
    match = _FIRST_BYTE.match(body)
    framing = _FRAMINGS.get(match[1] if match else b"", _server_sent_events)
    return framing(body)


def _document(data: bytes) -> list[Json]:
    try:
        return [obj(parse(data))]
    except Unreadable:
        return [{END_OF_STREAM: True}] if data.strip() == b"[DONE]" else []


def _document_or_lines(body: bytes) -> list[Json]:
    is_lines = b"}\n{" in body or b"}\r\n{" in body  # which no one document has
    return [event for line in body.splitlines() for event in _document(line)] if is_lines else _document(body)


def _server_sent_events(body: bytes) -> Iterator[Json]:
    data: list[bytes] = []
    for line in (*body.splitlines(), b""):  # as bytes: text would also split on U+2028
        if line[:5] == b"data:":
            data.append(line[5:])
        elif data and not line:
            yield from _document(b"\n".join(data))
            data.clear()


def _json_array(body: bytes) -> Iterator[Json]:
    source, decoder, position = body.decode(errors="replace"), json.JSONDecoder(), 0
    with suppress(ValueError, RecursionError):
        while gap := _ARRAY_GAP.match(source, position):
            event, position = decoder.raw_decode(source, gap.end())
            yield obj(event)


def _aws_event_stream(body: bytes) -> Iterator[Json]:
    from botocore.eventstream import (
        EventStreamBuffer,
        ParserError,
    )  # slow to import, and only Bedrock needs it

    buffer = EventStreamBuffer()
    with suppress(ParserError, ValueError, KeyError):
        for start in range(0, len(body), 2**14):  # in pieces, since it copies its buffer for every frame
            buffer.add_data(body[start : start + 2**14])
            for frame in buffer:
                yield from _aws_frame(frame.headers, frame.payload)


def _aws_frame(headers: Json, payload: bytes) -> Iterator[Json]:
    if headers.get(":message-type") != "event":
        said = next(iter(_document(payload)), {}).get("message") or headers.get(":error-message")
        code = headers.get(":exception-type") or headers.get(":error-code")
        yield {"type": "error", "error": {"type": code, "message": said}}
        return
    for event in _document(payload):
        if headers.get(":event-type") == "chunk":
            yield from _document(base64.b64decode(text(event.get("bytes"))))
        else:
            yield {text(headers.get(":event-type")): event}


_FRAMINGS: dict[bytes, Callable[[bytes], Iterable[Json]]] = {
    b"{": _document_or_lines,
    b"[": _json_array,
    b"\0": _aws_event_stream,
}
