"""The traces that a later request might continue or share a prefix with. The recent ones are at hand."""

from bisect import insort
from collections import OrderedDict
from collections.abc import Container, Hashable, Iterable, Iterator
from typing import Protocol

from classifier.cache.trace import Trace

MAX_TRACES = 2000
MAX_BLOCKS = 100_000
_TURNS_KEPT = 6  # of each conversation, for retries and branches
_PER_KEY = 8
_FIRST_BLOCKS, _LAST_BLOCKS = 2, 4  # of a history, by which it is found
_BLOCKS_IN_A_TURN = 64  # how far back from a request's end we look for the end of the one before it


class Archive(Protocol):
    """Has the end of every conversation, from this process and from others."""

    has_lost_some: bool

    def fetch(self, keys: Iterable[Hashable], known: Container[str]) -> list[Trace]:
        """The latest few under each key of `keys_of`, without those whose id is known."""

    def before_forgetting(self, trace: Trace) -> None: ...


class Memory:
    def __init__(self, archive: Archive | None = None) -> None:
        self.archive = archive
        self._traces: OrderedDict[str, Trace] = OrderedDict()
        self._index: dict[Hashable, list[Trace]] = {}
        self._blocks = 0

    def add(self, trace: Trace) -> None:
        if trace.id in self._traces:
            self._forget(self._traces[trace.id])
        self._traces[trace.id] = trace
        self._blocks += len(trace.blocks)
        for key in _all_keys(trace):
            listed = self._index.setdefault(key, [])
            insort(listed, trace, key=lambda it: it.started_at)
            del listed[:-_PER_KEY]
        for old in self.find("conversation", trace.conversation_id, trace.kind)[:-_TURNS_KEPT]:
            self._forget(old)
        while len(self._traces) > MAX_TRACES or (self._blocks > MAX_BLOCKS and len(self._traces) > 1):
            oldest = next(iter(self._traces.values()))
            if self.archive:
                self.archive.before_forgetting(oldest)
            self._forget(oldest)

    def restore(self, keys: Iterable[Hashable]) -> list[Trace]:
        """Brings back what the archive has under these keys, and returns it."""
        restored = self.archive.fetch(keys, self._traces) if self.archive else []
        for trace in restored:
            self.add(trace)
        return restored

    def find(self, *key: Hashable) -> list[Trace]:
        """Oldest first. The keys are those of `_all_keys`."""
        return self._index.get(key, [])

    def latest(self, *key: Hashable) -> Trace | None:
        found = self.find(*key)
        return found[-1] if found else None

    def sharing(self, digests: Iterable[int]) -> Iterator[Trace]:
        """The traces whose history starts or ends with one of these blocks."""
        for digest in self._index.keys() & digests:
            yield from self._index[digest]

    def retire(self, trace: Trace) -> None:
        """Puts a trace first in line to be forgotten, ahead of the ends of idle conversations."""
        if trace.id in self._traces:
            self._traces.move_to_end(trace.id, last=False)

    def _forget(self, trace: Trace) -> None:
        del self._traces[trace.id]
        self._blocks -= len(trace.blocks)
        for key in _all_keys(trace):
            if remaining := [other for other in self._index.get(key, ()) if other is not trace]:
                self._index[key] = remaining
            else:
                self._index.pop(key, None)


def keys_of(trace: Trace) -> set[Hashable]:
    """Under which a later request may look for it."""
    history = trace.history
    return {
        *history[:_FIRST_BLOCKS],
        *history[-_LAST_BLOCKS:],
        *anchor_keys(trace),
        ("reply", trace.response_id),
        ("thread", trace.thread, trace.kind),
        ("harness", trace.harness, trace.kind),
    }


def anchor_keys(trace: Trace) -> list[tuple[Hashable, ...]]:
    return [("anchor", trace.model, trace.account, it) for it in trace.sketch.anchors] if trace.sketch else []


def predecessor_keys(trace: Trace, kinds: Iterable[str]) -> list[Hashable]:
    """Under which the request before it may be. The likeliest come last, so that they are forgotten last."""
    scope = ("thread", trace.thread) if trace.thread else ("harness", trace.harness)
    history = trace.history
    return [*history[:_FIRST_BLOCKS], *((*scope, kind) for kind in kinds), *history[-_BLOCKS_IN_A_TURN:]]


def _all_keys(trace: Trace) -> set[Hashable]:
    return {*keys_of(trace), ("conversation", trace.conversation_id, trace.kind)}
