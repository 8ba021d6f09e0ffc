"""What every simulated dialect is given, and what it gives back."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from classifier.values import Json
from scripts.simulator.cache import Cache, CachedBlock, Counts


class Refused(Exception):
    """A request that the real API would answer with a 400."""


@dataclass(frozen=True)
class Answer:
    text: str = "Done."
    tool: str | None = None
    arguments: Json = field(default_factory=dict)
    thinks: bool = False


@dataclass
class Turn:
    number: int
    now: float
    path: str
    body: Json
    account: str
    output_tokens: int
    cache: Cache
    threads: dict[str, list[CachedBlock]]  # the prompt behind each reply, for deltas
    decide: Callable[[Json], Answer]


@dataclass(frozen=True)
class Served:
    model: str
    counts: Counts
    output_tokens: int
    whole: Json
    events: list[Json] | None  # None when the reply is not streamed


def server_sent(event: Any) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def words(text: str) -> list[str]:
    first, *rest = text.split(" ")
    return [first, *(f" {word}" for word in rest)]
