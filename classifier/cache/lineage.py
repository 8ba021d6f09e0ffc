"""Finds the request that each one continues: by the id that it names, otherwise by its content.

Content is matched on the history alone and on shared blocks, not on a prefix, because the requests
that matter most are those whose tools, system prompt or first message have changed.
"""

from typing import NamedTuple

from msgspec import Struct

from classifier.cache.memory import Memory
from classifier.cache.trace import Trace
from classifier.sequences import common_prefix
from classifier.vocabulary import FORKS, TURNS

# A first message that was edited, say to stamp the time on it, keeps its size to within this share and these bytes.
_EDITED_SIZE_SHARE, _EDITED_SIZE_BYTES = 0.05, 32
# Two histories are one conversation when the later has this share of the earlier one's blocks.
_MOSTLY_SHARED = 0.5


class Link(Struct, frozen=True):
    previous: Trace
    compacted: bool = False
    abandoned: Trace | None = None  # the end of the conversation, when this request goes back before it


class _Match(NamedTuple):
    """Compared field by field: the greatest is the best."""

    continues: bool
    same_thread: bool
    same_run: bool
    warm: bool
    awaited: bool  # the turn before this one, and nothing has followed it yet: two runs of a script can be alike
    shared: int
    spare: int  # minus the blocks that it has and this request lacks
    same_setup: bool
    started_at: float


class Lineage:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def named(self, response_id: str | None) -> Trace | None:
        return self.memory.latest("reply", response_id) if response_id else None

    def link(self, trace: Trace, named: Trace | None) -> Link | None:
        if trace.has_gaps:
            return Link(named) if named else None
        if named and not (named.thread == trace.thread and _may_follow(named, trace)):
            named = None
        best = named if named and not named.since.continued else self._best_match(trace, named)
        if best and best.kind == "prewarm" and trace.kind != "prewarm":  # a resumed conversation opens with one too
            best = self._best_match(trace, None) or best
        end = self._end_of(best) if best else self._end_of_thread(trace)
        if end and end.kind == trace.kind and _was_compacted(end, trace):
            return Link(end, compacted=True)
        if best is None:
            return Link(end) if end and _belongs_after(end, trace) else None
        went_back = end and end is not best and end.kind == trace.kind and end.turns > trace.turns
        return Link(best, abandoned=end if went_back else None)

    def remember(self, trace: Trace, link: Link | None) -> list[Trace]:
        """Returns the traces that it added or changed."""
        changed = [trace]
        if link:
            changed.append(link.previous)
            if link.previous.kind in (trace.kind, "prewarm"):
                link.previous.since.continued = True
                self.memory.retire(link.previous)
        if trace.kind == "compaction" and (end := self._end_of(link.previous) if link else self._end_of_thread(trace)):
            end.since.compacted = True
            changed.append(end)
        self.memory.add(trace)
        return changed

    def _end_of(self, trace: Trace) -> Trace:
        return self.memory.latest("conversation", trace.conversation_id, trace.kind) or trace

    def _end_of_thread(self, trace: Trace) -> Trace | None:
        scope = ("thread", trace.thread) if trace.thread else ("harness", trace.harness)
        ends = (self.memory.latest(*scope, kind) for kind in (TURNS if trace.kind in FORKS else [trace.kind]))
        return next((end for end in ends if end and end.started_at <= trace.started_at), None)

    def _best_match(self, trace: Trace, named: Trace | None) -> Trace | None:
        end = self.memory.latest("thread", trace.thread, trace.kind) if trace.thread else None
        if end and end.turns + 1 == trace.turns and _may_follow(end, trace) and _extends(end, trace):
            return end  # the usual case, which nothing could beat
        mine = set(trace.history)
        candidates = {*self.memory.sharing(mine), *([named] if named else [])}
        if trace.thread and (own := self.memory.find("thread", trace.thread, trace.kind)):
            candidates = {*own, *(it for it in candidates if it.thread == trace.thread)}
        elif not trace.thread and trace.turns == 1:  # the only message before it may be the one that changed
            candidates.update(self.memory.find("harness", trace.harness, trace.kind))
        scored = ((_match(it, self._end_of(it), trace, mine), it) for it in candidates if _may_follow(it, trace))
        matches = [(match, candidate) for match, candidate in scored if match]
        return max(matches, key=lambda pair: pair[0])[1] if matches else None


def is_next_turn(trace: Trace, link: Link | None) -> bool:
    """If so, no trace that we have forgotten could be a better predecessor."""
    if link is None or link.previous.since.continued or link.previous.turns + 1 != trace.turns:
        return False
    return trace.has_gaps or _extends(link.previous, trace)


def conversation_of(trace: Trace, link: Link | None) -> str:
    """A call that borrows a history belongs to it. An agent or session forked from it starts its own."""
    if link is None:
        return trace.id
    previous = link.previous
    is_own = (
        trace.kind in TURNS
        and previous.kind in TURNS
        and (previous.kind, previous.thread) != (trace.kind, trace.thread)
    )
    return trace.id if is_own else previous.conversation_id


def _may_follow(earlier: Trace, trace: Trace) -> bool:
    if earlier.started_at > trace.started_at or earlier.id == trace.id:
        return False
    if trace.kind in FORKS:
        return earlier.kind in TURNS or (
            earlier.kind == trace.kind and earlier.turns < trace.turns and _extends(earlier, trace)
        )
    return earlier.kind == trace.kind or (trace.kind in TURNS and earlier.kind in ("main", "prewarm"))


def _extends(earlier: Trace, trace: Trace) -> bool:
    """Whether the request starts with all of the history that the earlier one cached."""
    settled = earlier.digests[earlier.head : earlier.cached_blocks] or earlier.history
    return bool(settled) and trace.digests[trace.head : trace.head + len(settled)] == settled


def _was_compacted(end: Trace, trace: Trace) -> bool:
    has_new_summary = trace.summary is not None and trace.summary not in end.digests
    return (end.since.compacted or has_new_summary) and not _extends(end, trace)


def _match(earlier: Trace, its_end: Trace, trace: Trace, mine: set[int]) -> _Match | None:
    history = earlier.history
    shared = sum(map(mine.__contains__, history))
    extends = earlier.turns <= trace.turns and _extends(earlier, trace)
    warm = its_end.is_warm_at(trace.started_at)
    if not _is_related(earlier, trace, mine, shared, extends, warm):
        return None
    continues = earlier.turns < trace.turns or (extends and not earlier.since.continued)
    return _Match(
        continues,
        earlier.thread == trace.thread,
        earlier.run_id == trace.run_id,
        warm,
        awaited=extends and earlier.turns + 1 == trace.turns and not earlier.since.continued,
        shared=shared,
        spare=shared - len(history),
        same_setup=_same_setup(earlier, trace),
        started_at=earlier.started_at,
    )


def _is_related(earlier: Trace, trace: Trace, mine: set[int], shared: int, extends: bool, warm: bool) -> bool:
    """Agents open every conversation with the same boilerplate, so sharing a few blocks proves little."""
    same_thread = earlier.thread == trace.thread
    known_thread = same_thread and trace.thread is not None
    if trace.turns == 0:  # a repeat or a growing single message; otherwise a new conversation
        is_same_question = (earlier.model, earlier.dialect) == (trace.model, trace.dialect) and _same_head(
            earlier, trace
        )
        if not (is_same_question or trace.is_agent):
            return False  # a program that puts one message to several models or prompts
        return (
            extends
            and same_thread
            and not earlier.since.continued
            and (warm or known_thread or _same_setup(earlier, trace))
        )
    if earlier.turns >= trace.turns and not (warm or known_thread or earlier.history == trace.history):
        return False
    if extends:
        return True
    if earlier.turns == 0:
        return (
            trace.turns == 1 and same_thread and not earlier.since.continued and _same_opening(earlier, trace, shared)
        )
    if known_thread:
        return shared > 0
    replies = [
        index for index, block in enumerate(earlier.blocks) if block.role == "assistant" and block.digest in mine
    ]
    if not replies:
        return False
    same_start = common_prefix(earlier.history, trace.history) > replies[0] - earlier.head
    return same_start or shared >= _MOSTLY_SHARED * len(earlier.history) or earlier.digests[-1] in mine


def _same_setup(first: Trace, second: Trace) -> bool:
    identities = {(it.model, it.account, it.cache_key) for it in (first, second)}
    return len(identities) == 1 and _same_head(first, second)


def _same_head(first: Trace, second: Trace) -> bool:
    return first.digests[: first.head] == second.digests[: second.head]


def _same_opening(first: Trace, second: Trace, shared: int) -> bool:
    """Whether a second turn opens with an edited copy of a first one."""
    if first.history and shared >= _MOSTLY_SHARED * len(first.history):
        return True
    reply = next(index for index, block in enumerate(second.blocks) if block.role == "assistant")
    sizes = [sum(block.size for block in it) for it in (first.blocks[first.head :], second.blocks[second.head : reply])]
    return _same_head(first, second) and max(sizes) - min(sizes) <= _EDITED_SIZE_SHARE * min(sizes) + _EDITED_SIZE_BYTES


def _belongs_after(end: Trace, trace: Trace) -> bool:
    """For a request that shares no history with the last one of its thread."""
    if trace.kind == "compaction":  # some agents flatten the history into a prompt of their own
        return end.model == trace.model
    return bool(trace.thread and trace.blocks) and trace.kind in TURNS and trace.turns > 0
