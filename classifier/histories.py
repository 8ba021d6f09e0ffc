"""Reads only what is new in a request, since each turn repeats the last one's messages byte for byte.

A message is taken as read only if it and all before it have the very same bytes, so the result is that of a full read.
"""

from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Raw

from classifier.dialects import anthropic
from classifier.dialects.builder import History
from classifier.framing import RAW_FIELDS, RAW_ITEMS, parse_object
from classifier.sequences import common_prefix
from classifier.values import Request

_MOST_BYTES = 12 * 2**20  # of bodies. Each is also held parsed


class _Last(NamedTuple):
    size: int
    sent: list[Raw]
    messages: list[object]
    history: History


_NOTHING = _Last(0, [], [], History())


class Histories:
    """The last request of each recent conversation in the Messages API, by its first message."""

    def __init__(self) -> None:
        self._last: OrderedDict[int, _Last] = OrderedDict()
        self._bytes = 0

    def read_request(self, source: bytes) -> Request:
        if len(source) <= _MOST_BYTES:
            with suppress(ValueError, LookupError, RecursionError):  # a full read names the fault, or mends it
                return self._read(source)
        return anthropic.read_request(parse_object(source))

    def _read(self, source: bytes) -> Request:
        fields = RAW_FIELDS.decode(source)
        sent = RAW_ITEMS.decode(fields["messages"])
        key = hash(bytes(sent[0]))
        last = self._last.pop(key, _NOTHING)
        self._bytes -= last.size
        known = common_prefix(last.sent, sent)
        messages = last.messages[:known] + list(map(msgspec.json.decode, sent[known:]))
        body = {name: messages if name == "messages" else msgspec.json.decode(it) for name, it in fields.items()}
        history = last.history.first(known)
        request = anthropic.read_request(body, history)
        self._keep(key, _Last(len(source), sent, messages, history))
        return request

    def _keep(self, key: int, last: _Last) -> None:
        self._last[key] = last
        self._bytes += last.size
        while self._bytes > _MOST_BYTES:
            self._bytes -= self._last.popitem(last=False)[1].size
