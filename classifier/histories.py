"""Reads only what is new in a request, since each turn repeats the last one's tools and messages byte for byte.

An item of a list is taken as read only if it and all before it have the very same bytes, so the result is that of a
full read.
"""

from collections import OrderedDict
from contextlib import suppress
from threading import Lock
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from classifier.dialects import Dialect, anthropic
from classifier.dialects.builder import History
from classifier.framing import parse_object
from classifier.json_values import items
from classifier.sequences import common_prefix
from classifier.values import Json, Request

_MOST_BYTES = 12 * 2**20  # of bodies. Each is also held parsed
# A body with the items of its lists left unparsed.
_OUTLINE = msgspec.json.Decoder(dict[str, list[Raw] | dict[str, Any] | str | int | float | bool | None])


class _Last(NamedTuple):
    size: int
    outline: Json
    body: Json
    history: History


_NOTHING = _Last(0, {}, {}, History())


class Histories:
    """The last request of each recent conversation in the Messages API, by its first message.

    Requests share what they have in common, so none may be changed in place. Threads may share one of these.
    """

    def __init__(self) -> None:
        self._last: OrderedDict[int, _Last] = OrderedDict()
        self._bytes = 0
        self._turn = Lock()

    def read_request(self, source: bytes, dialect: Dialect) -> Request:
        if dialect is anthropic and len(source) <= _MOST_BYTES:
            # A full read names the fault, or mends it.
            with self._turn, suppress(ValueError, LookupError, RecursionError):
                return self._read(source)
        return dialect.read_request(parse_object(source))

    def _read(self, source: bytes) -> Request:
        outline: Json = _OUTLINE.decode(source)
        key = hash(bytes(items(outline["messages"])[0]))
        last = self._last.pop(key, _NOTHING)
        self._bytes -= last.size
        body, known = dict(outline), {}
        for name, sent in outline.items():
            if type(sent) is list:
                known[name] = count = common_prefix(items(last.outline.get(name)), sent)
                body[name] = items(last.body.get(name))[:count] + list(map(msgspec.json.decode, sent[count:]))
        history = last.history.first(known["messages"])
        if known.get("tools") == len(items(body.get("tools"))) == len(items(last.body.get("tools"))):
            history.tools = last.history.tools
        request = anthropic.read_request(body, history)
        self._keep(key, _Last(len(source), outline, body, history))
        return request

    def _keep(self, key: int, last: _Last) -> None:
        self._last[key] = last
        self._bytes += last.size
        while self._bytes > _MOST_BYTES:
            self._bytes -= self._last.popitem(last=False)[1].size
