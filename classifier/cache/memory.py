"""The traces that a later request might continue, indexed and bounded."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator

from classifier.cache.trace import Trace

MAX_TRACES = 2000
MAX_BLOCKS = 100_000
_TURNS_KEPT = 6  # of each conversation, for retries and branches
_PER_KEY = 8


class Memory:
    def __init__(self) -> None:
        self._traces: OrderedDict[str, Trace] = OrderedDict()
        self._index: dict[Hashable, list[Trace]] = {}
        self._blocks = 0

    def add(self, trace: Trace) -> None:
        if trace.id in self._traces:
            self._forget(self._traces[trace.id])
        self._traces[trace.id] = trace
        self._blocks += len(trace.blocks)
        for key in _keys(trace):
            listed = self._index.setdefault(key, [])
            listed.append(trace)
            del listed[:-_PER_KEY]
        for old in self.find("conversation", trace.conversation_id, trace.kind)[:-_TURNS_KEPT]:
            self._forget(old)
        while len(self._traces) > MAX_TRACES or (self._blocks > MAX_BLOCKS and len(self._traces) > 1):
            self._forget(next(iter(self._traces.values())))

    def find(self, *key: Hashable) -> list[Trace]:
        """Oldest first. The keys are those of `_keys`."""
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
        for key in _keys(trace):
            if remaining := [other for other in self._index.get(key, ()) if other is not trace]:
                self._index[key] = remaining
            else:
                self._index.pop(key, None)


def _keys(trace: Trace) -> set[Hashable]:
    history = trace.history
    return {
        *history[:2],
        *history[-4:],
        ("reply", trace.response_id),
        ("conversation", trace.conversation_id, trace.kind),
        ("thread", trace.thread, trace.kind),
        ("harness", trace.harness, trace.kind),
    }
