"""Reads several files of traffic as one, in the order in which their calls were made."""

import heapq
from collections.abc import Callable, Iterator, Sequence

from classifier.sockets import SocketEvent, time_of
from classifier.values import Exchange

type Message = Exchange | SocketEvent


def in_order(readers: Sequence[Callable[[], Iterator[Message]]]) -> Iterator[tuple[int, Message]]:
    """Each message, with the index of its reader. A file is held open only while its time lasts."""
    starts = [_start_of(read) for read in readers] if len(readers) > 1 else [0.0]
    waiting = sorted((start, index) for index, start in enumerate(starts))[::-1]
    heads: list[tuple[float, int, Message, Iterator[Message]]] = []

    def advance(index: int, rest: Iterator[Message]) -> None:
        if (message := next(rest, None)) is not None:
            heapq.heappush(heads, (time_of(message), index, message, rest))

    while heads or waiting:
        if waiting and (not heads or waiting[-1][0] <= heads[0][0]):
            index = waiting.pop()[1]
            advance(index, readers[index]())
        else:
            _, index, message, rest = heapq.heappop(heads)
            yield index, message
            advance(index, rest)


def _start_of(read: Callable[[], Iterator[Message]]) -> float:
    return next(map(time_of, read()), 0.0)
