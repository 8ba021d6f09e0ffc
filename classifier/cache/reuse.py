"""What a request could have read had nothing expired, and how long that had gone unused.

A read renews an entry just as a write does, so these gaps are the same under every TTL.
That lets a replay price each request on its own.
"""

from collections import OrderedDict
from collections.abc import Iterator

from msgspec import Struct

from classifier.cache.causes import Pair
from classifier.cache.diagnosis import Miss
from classifier.cache.trace import Trace

_MAX_PREFIXES = 4096


class Reuse(Struct, kw_only=True):
    tokens: int = 0  # from its own conversation
    idle_seconds: float | None = None
    kept_warm: bool = False
    shared_tokens: int = 0  # tools and system prompt, from any conversation
    shared_idle_seconds: float | None = None
    shared_with: str | None = None


class SharedPrefixes:
    """When each head of a prompt was last used, and by which request."""

    def __init__(self) -> None:
        self._uses: OrderedDict[int, tuple[float, str]] = OrderedDict()

    def use(self, trace: Trace) -> None:
        for _, key in _prefixes(trace):
            self._uses[key] = max(self._uses.pop(key, (0, "")), (trace.started_at, trace.id))
        while len(self._uses) > _MAX_PREFIXES:
            self._uses.popitem(last=False)

    def longest(self, trace: Trace) -> Reuse:
        for length, key in _prefixes(trace):
            if key in self._uses:
                used_at, user = self._uses[key]
                tokens = trace.tokens_in(trace.blocks[:length])
                return Reuse(
                    shared_tokens=tokens,
                    shared_idle_seconds=max(0, trace.started_at - used_at),
                    shared_with=user,
                )
        return Reuse()


def _prefixes(trace: Trace) -> Iterator[tuple[int, int]]:
    lengths = {marker.index + 1 for marker in trace.markers} if trace.needs_markers else {trace.head}
    for length in sorted(lengths, reverse=True):
        if 0 < length <= trace.head:
            yield length, hash((trace.model, trace.account, trace.digests[:length]))


def reuse_of(trace: Trace, pair: Pair | None, miss: Miss | None, prefixes: SharedPrefixes) -> Reuse:
    if trace.usage is None:
        return Reuse()
    reuse, read = prefixes.longest(trace), trace.usage.read or 0
    ttl = pair.before.ttl_seconds if pair else trace.ttl_seconds
    if pair:
        before = pair.before
        reuse.tokens = read
        reuse.idle_seconds = max(0, pair.idle + before.since.used_at - before.since.needed_at)
        reuse.kept_warm = not pair.expired and reuse.idle_seconds > ttl
        if pair.expired and (miss is None or miss.is_only("ttl_expired", "history_changed", "rewound")):
            if trace.needs_markers or pair.rules.explicit:
                reuse.tokens = max(read, min(_longest_entry(pair), trace.usage.cached))
            elif miss and miss.is_only("ttl_expired"):  # such a cache may report no writes
                reuse.tokens = read + miss.lost_tokens - miss.new_tokens
    # What was really read outranks what we would expect from the requests that we saw.
    if read and (pair is None or pair.expired):
        reuse.shared_tokens, reuse.shared_idle_seconds = read, min(reuse.shared_idle_seconds or 0, ttl)
    elif (reuse.shared_idle_seconds or 0) <= ttl:
        reuse.shared_tokens = min(reuse.shared_tokens, read)
    return reuse


def _longest_entry(pair: Pair) -> int:
    """The tokens of the last earlier request that this one still starts with."""
    before, split = pair.before, pair.divergence
    if split is None or len(split.shared) >= before.cached_blocks:
        return before.usage.cached if before.usage else 0
    blocks = [*split.shared, split.old[0]]
    # Each request ended where a reply begins.
    ends = [i for i in range(1, len(blocks)) if blocks[i].role == "assistant" and blocks[i - 1].role != "assistant"]
    return before.tokens_in(blocks[: max(ends, default=before.head)])
