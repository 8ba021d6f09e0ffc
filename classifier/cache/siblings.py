"""Misses across conversations: content that a conversation's first call pays for though another has just sent it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from classifier.cache.blocks import Fingerprinter
from classifier.cache.causes import Cause
from classifier.cache.changes import Change, diverge, first_change
from classifier.cache.diagnosis import ESTIMATE_MARGIN, Miss, writes_of_fix
from classifier.cache.lineage import Link
from classifier.cache.prediction import AUTOMATIC_STEP, readable_blocks
from classifier.cache.sketch import Overlap
from classifier.cache.trace import Trace
from classifier.sequences import common_prefix
from classifier.tables import CacheRules
from classifier.values import Part
from classifier.vocabulary import TURNS

_LEAST_TOKENS = 500  # the first calls of any two conversations have a few lines in common
_MOVES_MARKER = ("breakpoints_missing", "history_changed")
_ANOTHER_PROMPT = ("text", "added", "removed")  # an agent's user cannot make two projects' prompts the same


class Sibling(NamedTuple):
    trace: Trace
    overlap: Overlap


def is_opening(trace: Trace, link: Link | None) -> bool:
    """A program's single calls can look like retries of one another, when they start with the same messages."""
    if not trace.blocks or (trace.is_agent and trace.kind not in TURNS):
        return False
    if link is None:
        return True
    before = link.previous
    is_as_long = before.sketch is not None and before.sketch.turns == trace.turns
    return is_as_long and not (trace.is_agent or trace.has_gaps) and before.history != trace.history


def shareable(trace: Trace, parts: Sequence[Part]) -> Sequence[Part]:
    """Only a program's author decides how its messages are laid out."""
    return parts[: trace.head] if trace.is_agent else parts


def may_share(other: Trace, trace: Trace) -> bool:
    def setup(it: Trace) -> tuple[object, ...]:
        cache = it.provider, it.dialect, it.upstream, it.account, it.model, it.settings
        return *cache, it.kind, it.agent_type, it.is_agent and it.cache_key  # an agent's user cannot choose its key

    return other.id != trace.id and other.started_at <= trace.started_at and setup(other) == setup(trace)


def closest(siblings: Iterable[Sibling]) -> Sibling | None:
    return max(siblings, key=lambda it: (it.overlap.size, it.trace.started_at), default=None)


def missed_sharing(sibling: Sibling, trace: Trace, rules: CacheRules, hasher: Fingerprinter) -> Miss | None:
    usage = trace.usage
    if usage is None or usage.read is None or trace.inflated:
        return None
    reusable = trace.tokens_of(sibling.overlap.size)
    if not trace.needs_markers:
        reusable -= reusable % AUTOMATIC_STEP
    lost = reusable - usage.read
    if reusable < rules.minimum_tokens or lost < _LEAST_TOKENS:
        return None
    # Tokens are only estimated here, so the requests themselves must show what was out of reach.
    readable = _readable_tokens(sibling, trace, rules)
    if reusable - readable >= _LEAST_TOKENS:
        cause = _obstacle(sibling, trace, rules, hasher)
    else:
        cause = None if usage.read or trace.is_agent else _bad_routing(sibling.trace, trace)
    if cause is None:
        return None
    writes = writes_of_fix(sibling.trace, trace, reusable, lost)
    # Where the fix moves the last marker back, what varies is no longer written either.
    keeps_marker = cause.name not in _MOVES_MARKER and trace.cached_blocks > sibling.overlap.last_block + 1
    spared = max(0, usage.cached - reusable) if trace.needs_markers and not (keeps_marker or trace.is_agent) else 0
    return Miss(cause, lost, fix_write_tokens=writes - spared)


def _readable_tokens(sibling: Sibling, trace: Trace, rules: CacheRules) -> int:
    whole_blocks = trace.tokens_in(trace.blocks[: readable_blocks(sibling.trace, trace, rules)])
    read = (trace.usage and trace.usage.read) or 0
    if not trace.needs_markers and read > ESTIMATE_MARGIN * whole_blocks:  # it reads on into a block
        return trace.tokens_of(sibling.overlap.leading)
    return whole_blocks


def _obstacle(sibling: Sibling, trace: Trace, rules: CacheRules, hasher: Fingerprinter) -> Cause | None:
    if change := _change_within(sibling, trace, rules, hasher):
        if trace.is_agent and change.sort in _ANOTHER_PROMPT:
            return None
        if change.section == "messages":
            detail = f"{change.location} differs from call to call, in or before content that the calls share"
            return Cause("history_changed", detail, change.location, "varying first")
        detail = f"compared with another conversation, {change.detail}"
        return Cause(f"{change.section}_changed", detail, change.location, change.sort)
    if not trace.needs_markers or (trace.is_agent and sibling.overlap.last_block < trace.head - 1):
        return None
    same = common_prefix(sibling.trace.digests, trace.digests)
    end = trace.blocks[min(sibling.overlap.last_block, same - 1)].path
    detail = f"conversations share everything up to {end}, and no marker is there"
    if trace.markers and trace.cached_blocks <= sibling.overlap.last_block:
        return Cause("breakpoint_stuck", detail, end, "shared prefix")
    return Cause("breakpoints_missing", detail, end, "shared prefix")


def _change_within(sibling: Sibling, trace: Trace, rules: CacheRules, hasher: Fingerprinter) -> Change | None:
    """The first difference, if enough shared content comes after it."""
    split = diverge(sibling.trace, trace, rules)
    if split is None or trace.tokens_of(sibling.overlap.size) - trace.tokens_in(split.shared) < _LEAST_TOKENS:
        return None
    return first_change(split, hasher)


def _bad_routing(other: Trace, trace: Trace) -> Cause | None:
    if other.cache_key != trace.cache_key:
        detail = "another conversation sent the same prefix under another cache key"
        return Cause("cache_key_changed", detail, "prompt_cache_key", "shared prefix")
    if trace.started_at < other.first_byte_at:
        return Cause("too_early", "it started together with another conversation that has the same prefix")
    return None
