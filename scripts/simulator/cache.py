"""Prompt caches as the providers document them.

This shares no code with the classifier on purpose: it is what the classifier is checked against.
"""

import json
from dataclasses import dataclass
from hashlib import blake2b
from itertools import accumulate, pairwise
from typing import Any

MINIMUM_TOKENS = 1024
LOOKBACK = 20
LIFETIMES = {"5m": 300, "1h": 3600}
AUTOMATIC_LIFETIME = 300

# USD per million tokens: input, output and read. Writes cost 1.25 and 2 times the input.
PRICES = {
    "claude-opus-5-5": (4, 20, 0.20),
    "claude-opus-5-6": (4, 20, 0.20),
    "claude-sonnet-5-5": (2, 10, 0.10),
    "claude-sonnet-5-6": (2, 10, 0.10),
    "claude-sonnet-5": (2, 10, 0.20),
    "claude-haiku-5-5": (0.10, 0.50, 0.01),
    "claude-fable-5-1": (10, 50, 0.25),
}


@dataclass(frozen=True)
class CachedBlock:
    content: Any
    ttl: str | None = None  # if a marker follows it
    context: str = ""  # anything else that its entry depends on


@dataclass(frozen=True)
class Counts:
    uncached: int
    read: int = 0
    write_5m: int = 0
    write_1h: int = 0

    @property
    def prompt(self) -> int:
        return self.uncached + self.read + self.write_5m + self.write_1h

    def cost(self, model: str, output: int) -> float:
        base, output_price, read = PRICES.get(model, (0, 0, 0))
        fresh = self.uncached + 1.25 * self.write_5m + 2 * self.write_1h
        return (fresh * base + self.read * read + output * output_price) / 1e6


class Cache:
    def __init__(self) -> None:
        self._entries: dict[bytes, tuple[float, int]] = {}  # when last used, and how long it lasts

    def clear(self) -> None:
        self._entries.clear()

    def explicit(self, owner: str, pieces: list[CachedBlock], now: float) -> Counts:
        """Writes at markers, and reads the longest live entry within a marker's lookback."""
        keys, ends = _prefixes(owner, pieces)
        marks = [(i, it.ttl) for i, it in enumerate(pieces) if it.ttl and ends[i] >= MINIMUM_TOKENS]
        places = _places(pieces)
        in_reach = {i for mark, _ in marks for i in range(mark + 1) if places[mark] - places[i] < LOOKBACK}
        alive = [i for i in in_reach if self._renew(keys[i], now)]
        hit = max(alive, default=-1)
        read = covered = ends[hit] if alive else 0
        written = {"5m": 0, "1h": 0}
        for mark, ttl in marks:
            if mark not in alive:
                self._entries[keys[mark]] = now, LIFETIMES[ttl]
            if mark > hit:
                written[ttl] += ends[mark] - covered
                covered = ends[mark]
        return Counts(sum(ends[-1:]) - covered, read, written["5m"], written["1h"])

    def automatic(self, owner: str, pieces: list[CachedBlock], now: float) -> Counts:
        """Keeps every prefix, and reads in steps of 128 tokens."""
        keys, ends = _prefixes(owner, pieces)
        read = max((end for key, end in zip(keys, ends, strict=True) if self._renew(key, now)), default=0)
        read = read // 128 * 128 if read >= MINIMUM_TOKENS else 0
        self._entries.update(dict.fromkeys(keys, (now, AUTOMATIC_LIFETIME)))
        return Counts(sum(ends[-1:]) - read, read)

    def _renew(self, key: bytes, now: float) -> bool:
        used_at, lifetime = self._entries.get(key, (0, -1))
        if now - used_at > lifetime:
            return False
        self._entries[key] = now, lifetime
        return True


def _places(pieces: list[CachedBlock]) -> list[int]:
    """For the lookback, in which a run of tool calls, or of their results, takes one place."""
    kinds = [it.content.get("type") if isinstance(it.content, dict) else None for it in pieces]
    steps = (kind != last or kind not in ("tool_use", "tool_result") for last, kind in pairwise([None, *kinds]))
    return list(accumulate(map(int, steps)))


def _prefixes(owner: str, pieces: list[CachedBlock]) -> tuple[list[bytes], list[int]]:
    """A key for each prefix, and its length at four bytes a token."""
    running, keys, sizes = blake2b(owner.encode()), [], []
    for piece in pieces:
        text = json.dumps(piece.content, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
        running.update(piece.context.encode() + text)
        keys.append(running.digest())
        sizes.append(-(-len(text) // 4))
    return keys, list(accumulate(sizes))
