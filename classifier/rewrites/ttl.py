"""Sets the TTL of every marker or of none, and leaves every other byte as it was."""

import re
from collections.abc import Iterable

import msgspec

from classifier.dialects import Dialect
from classifier.framing import parse
from classifier.loose import obj
from classifier.rewrites.paths import locate
from classifier.values import Json, Marker, Unreadable

# Quotes inside a JSON string are escaped, so this matches only real keys.
_CANDIDATE = re.compile(rb'"cache(?:_control|Point)"\s*:\s*(\{(?:[^{}"]|"(?:[^"\\]|\\.)*+")*+\})')
_TAG = "cacheprof_candidate"


class Markers:
    """A body's markers, each with its place in the bytes.

    A tool's input or schema may use the same key. So each candidate is numbered in a copy of the body,
    and the dialect says which of them are markers.
    """

    def __init__(self, body: bytes, dialect: Dialect) -> None:
        self._body, self._candidates = body, list(_CANDIDATE.finditer(body))
        numbered = ((match, parse(match[1]) | {_TAG: number}) for number, match in enumerate(self._candidates))
        self.request = dialect.read_request(obj(parse(self._replaced(numbered))))

    def with_ttl(self, ttl: str) -> bytes:
        """Raises Unreadable unless every marker can be changed."""
        matches = (self._candidates[number] for number in sorted(set(map(self._number, self.request.markers))))
        markers = ((match, parse(match[1])) for match in matches)
        return self._replaced((match, it | {"ttl": ttl}) for match, it in markers if it.get("ttl", "5m") != ttl)

    def _number(self, marker: Marker) -> int:
        holder, place = locate(self.request.body, marker.path)
        owner = holder if place == "cache_control" else holder[place]
        number = obj(owner.get("cache_control") or owner.get("cachePoint")).get(_TAG)
        if type(number) is not int:
            raise Unreadable("a marker has a form that we do not know")
        return number

    def _replaced(self, changes: Iterable[tuple[re.Match[bytes], Json]]) -> bytes:
        body, pieces, copied = memoryview(self._body), [], 0
        for match, marker in changes:
            pieces += [body[copied : match.start(1)], memoryview(msgspec.json.encode(marker))]
            copied = match.end(1)
        return b"".join([*pieces, body[copied:]])
