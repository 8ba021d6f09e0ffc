"""Sets the TTL of every marker or of none, and leaves every other byte as it was."""

import re
from itertools import count

import msgspec

from classifier.dialects import Dialect
from classifier.framing import parse
from classifier.loose import obj
from classifier.rewrites.paths import locate
from classifier.values import Unreadable

# Quotes inside a JSON string are escaped, so this matches only real keys.
_CANDIDATE = re.compile(rb'"cache(?:_control|Point)"\s*:\s*(\{(?:[^{}"]|"(?:[^"\\]|\\.)*+")*+\})')
_TAG = "cacheprof_candidate"


def with_ttl(body: bytes, dialect: Dialect, ttl: str) -> bytes:
    """Raises Unreadable unless every marker can be changed."""
    candidates = list(_CANDIDATE.finditer(body))
    pieces, copied = [], 0
    for number in _real_markers(body, dialect):
        match = candidates[number]
        marker = parse(match[1])
        if marker.get("ttl", "5m") != ttl:
            pieces += [body[copied : match.start(1)], msgspec.json.encode(marker | {"ttl": ttl})]
            copied = match.end(1)
    return b"".join([*pieces, body[copied:]])


def _real_markers(body: bytes, dialect: Dialect) -> list[int]:
    """Numbers each candidate and lets the dialect say which are markers. The rest are a tool's data."""
    numbers = count()
    tagged = obj(
        parse(_CANDIDATE.sub(lambda m: b'%s{"%s":%d}' % (m[0].removesuffix(m[1]), _TAG.encode(), next(numbers)), body))
    )
    found = set()
    for marker in dialect.read_request(tagged).markers:
        holder, place = locate(tagged, marker.path)
        owner = holder if place == "cache_control" else holder[place]
        number = obj(owner.get("cache_control") or owner.get("cachePoint")).get(_TAG)
        if number is None:
            raise Unreadable("a marker has a form that we do not know")
        found.add(number)
    return sorted(found)
