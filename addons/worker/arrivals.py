"""Reads what the proxy sends. Each message is taken from the pipe at once, so that it outlives a killed proxy."""

import io
import pickle
import time
from collections.abc import Iterator
from contextlib import suppress
from select import select

from addons.worker.messages import Flush, Message, size_of

_MOST_GATHERED_BYTES = 8 * 2**20


def open_input(descriptor: int) -> io.BufferedReader:
    """It never reads ahead, so `select` sees every message that is waiting."""
    return io.BufferedReader(io.FileIO(descriptor), buffer_size=1)


def arrivals(pipe: io.BufferedReader, gather_seconds: float) -> Iterator[Message]:
    """One after a quiet spell comes at once. Those close behind it come together, which halves the work on each."""
    gathered: list[Message] = []
    size, due = 0, 0.0
    with suppress(EOFError, pickle.UnpicklingError):  # a killed proxy can leave half a message
        while True:
            gathered.append(message := pickle.load(pipe))
            size += size_of(message)
            if isinstance(message, Flush) or size > _MOST_GATHERED_BYTES or not _has_more_before(due, pipe):
                yield from gathered
                gathered, size, due = [], 0, time.monotonic() + gather_seconds
    yield from gathered


def _has_more_before(deadline: float, pipe: io.BufferedReader) -> bool:
    seconds = deadline - time.monotonic()
    return seconds > 0 and bool(select([pipe], [], [], seconds)[0])
