"""What a cache that obeys its documentation would do with a request, from the requests alone."""

from collections.abc import Sequence
from itertools import groupby

from msgspec.structs import replace

from classifier.cache.trace import Trace
from classifier.sequences import common_prefix
from classifier.tables import CacheRules
from classifier.values import Usage

_BYTES_PER_TOKEN = 4
AUTOMATIC_STEP = 128  # an automatic cache reads a multiple of this many tokens
_ENTRIES_KEPT = 12  # more than a marker can look back over


def with_prediction(trace: Trace, earlier: Sequence[Trace], rules: CacheRules) -> Trace:
    """`earlier` are the calls whose entries it might read."""
    if not trace.blocks:
        return trace
    usable = [it for it in earlier if it.is_warm_at(trace.started_at) and _same_cache(it, trace, rules)]
    entries = {end for it in usable for end in _entries_within(it, trace)}
    read = max((_tokens(trace, readable_blocks(it, trace, rules), rules) for it in usable), default=0)
    prompt = trace.size // _BYTES_PER_TOKEN
    if not trace.needs_markers:
        read -= read % AUTOMATIC_STEP
        return replace(trace, predicted=Usage(uncached=prompt - read, read=read))
    cached = _tokens(trace, trace.cached_blocks, rules) if trace.markers else 0
    ends = sorted(entries | {marker.index + 1 for marker in trace.markers})
    kept = (*(end for end in ends[:-_ENTRIES_KEPT] if end <= trace.head), *ends[-_ENTRIES_KEPT:])
    return replace(trace, entries=kept, predicted=Usage(uncached=prompt - cached, read=read, write=cached - read))


def as_predicted(trace: Trace) -> Trace:
    return replace(trace, usage=trace.predicted, inflated=False)


def readable_blocks(earlier: Trace, trace: Trace, rules: CacheRules) -> int:
    """How many of its blocks a request can read from what an earlier one cached."""
    if not trace.needs_markers:
        return common_prefix(earlier.digests, trace.digests)
    reach = rules.lookback or len(trace.blocks)
    marked = [marker.index + 1 for marker in trace.markers]
    for end in reversed(_entries_within(earlier, trace)):
        nearest = min((it for it in marked if it >= end), default=None)
        if nearest is not None and lookback_distance(trace, end, nearest) < reach:
            return end
    return 0


def lookback_distance(trace: Trace, start: int, end: int) -> int:
    """The Claude API counts a run of tool calls, or of their results, as one position. Clouds may not."""
    grouped = ("tool_use", "tool_result") if trace.provider == "anthropic" else ()
    runs = groupby(block.type for block in trace.blocks[start:end])
    return sum(1 if kind in grouped else len(list(run)) for kind, run in runs)


def _entries_within(earlier: Trace, trace: Trace) -> list[int]:
    shared = common_prefix(earlier.digests, trace.digests)
    return [end for end in earlier.entries if end <= shared]


def _same_cache(first: Trace, second: Trace, rules: CacheRules) -> bool:
    if (first.model, first.account, first.cache_key) != (second.model, second.account, second.cache_key):
        return False
    return first.settings == second.settings or first.settings_under(rules) == second.settings_under(rules)


def _tokens(trace: Trace, blocks: int, rules: CacheRules) -> int:
    """In a prefix, or 0 if it is too short to cache."""
    tokens = sum([block.size for block in trace.blocks[:blocks]]) // _BYTES_PER_TOKEN
    return tokens if tokens >= rules.minimum_tokens else 0
