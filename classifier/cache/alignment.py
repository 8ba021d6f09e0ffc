"""Pairs the blocks of two prompts, for people to read. Each block of either is in exactly one pairing."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from difflib import SequenceMatcher
from itertools import takewhile

from msgspec import Struct

from classifier.cache.blocks import Block
from classifier.cache.changes import Verb
from classifier.sequences import common_prefix
from classifier.wording import plural, short_path


class Pairing(Struct, frozen=True):
    verb: Verb
    old_index: int | None
    new_index: int | None
    old: Block | None
    new: Block | None
    is_change: bool  # to what the earlier request had sent

    @property
    def block(self) -> Block:
        block = self.new or self.old
        assert block
        return block

    @property
    def has_diff(self) -> bool:
        """A tool that comes or goes is told by its name."""
        return self.verb == "edited" or (self.verb in ("added", "removed") and self.block.type != "tool")

    @property
    def title(self) -> str:
        title = f"{self.verb} {short_path((self.old or self.block).path)} {self.block.name or self.block.type}"
        if self.old and self.new and self.old.path != self.new.path:
            return f"{title}, now {short_path(self.new.path)}"
        return title


class Comparison(Struct, frozen=True):
    pairings: list[Pairing]  # in the order of the later prompt
    appended: int
    uncompared: int  # blocks of replies that the provider held for one of the two requests

    @property
    def changes(self) -> list[Pairing]:
        return [it for it in self.pairings if it.is_change]

    def blocks_read(self, estimate: int, verdict: str) -> int:
        """An estimate made from token counts, held to what the verdict and the changes prove."""
        unchanged = sum(1 for _ in takewhile(lambda it: it.verb == "same", self.pairings))
        if self.changes:
            return min(estimate, unchanged)
        if verdict == "HIT":
            return max(estimate, unchanged, 1)
        return min(estimate, unchanged - 1) if verdict == "MISS" and unchanged else estimate

    @property
    def summary(self) -> str:
        counts = [f"{count:,} {verb}" for verb, count in Counter(it.verb for it in self.changes).items()]
        summary = f"{', '.join(counts) or 'none changed'}, {self.appended:,} appended"
        if self.uncompared:
            return f"{summary}; {plural(self.uncompared, 'reply block')} that the provider held cannot be compared"
        return summary


class _Partners:
    """Which block of the later prompt each block of the earlier one became."""

    def __init__(self, old: Sequence[Block], new: Sequence[Block]) -> None:
        self._old, self._new = old, new
        self.new_of: dict[int, int] = {}
        self.old_of: dict[int, int] = {}
        self.moved: set[int] = set()  # indexes of the earlier prompt
        gaps = self._pair_in_place()
        everything = range(len(old)), range(len(new))
        self.moved.update(self._pair_by(lambda block: block.digest, *everything))
        for gap in gaps:
            self._pair_by(_identity, *gap)
        self.moved.update(self._pair_by(_identity, *everything))
        for gap in gaps:
            self._pair_by(_shape, *gap)

    def _pair_in_place(self) -> list[tuple[range, range]]:
        """Returns the stretches of both prompts that lie between the blocks that it paired."""
        old, new = ([block.digest for block in side] for side in (self._old, self._new))
        shared = common_prefix(old, new)
        for index in range(shared):
            self._pair(index, index)
        gaps = []
        for tag, *bounds in SequenceMatcher(None, old[shared:], new[shared:]).get_opcodes():
            old_start, old_end, new_start, new_end = (shared + bound for bound in bounds)
            if tag == "equal":
                for offset in range(old_end - old_start):
                    self._pair(old_start + offset, new_start + offset)
            elif tag == "replace":
                gaps.append((range(old_start, old_end), range(new_start, new_end)))
        return gaps

    def _pair_by(self, key: Callable[[Block], Hashable], olds: Iterable[int], news: Iterable[int]) -> list[int]:
        """Pairs, in order, the blocks still single whose keys agree and are not None. Returns the earlier of each."""
        waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for index in news:
            if index not in self.old_of and (its_key := key(self._new[index])) is not None:
                waiting[its_key].append(index)
        paired = []
        for index in olds:
            if index not in self.new_of and (candidates := waiting.get(key(self._old[index]))):
                self._pair(index, candidates.popleft())
                paired.append(index)
        return paired

    def _pair(self, old_index: int, new_index: int) -> None:
        self.new_of[old_index], self.old_of[new_index] = new_index, old_index


def _identity(block: Block) -> Hashable:
    if block.type == "tool":
        return block.name
    return (block.type, block.call_id) if block.call_id else None


def _shape(block: Block) -> Hashable:
    """What an edit leaves as it was."""
    return block.section, block.role, block.type, block.name


def compare(old: Sequence[Block], new: Sequence[Block]) -> Comparison:
    partners = _Partners(old, new)
    removed_after: defaultdict[int, list[int]] = defaultdict(list)
    anchor = last_in_place = -1
    for index in range(len(old)):
        if index not in partners.new_of:
            removed_after[anchor].append(index)
        elif index not in partners.moved:
            anchor = partners.new_of[index]
            last_in_place = max(last_in_place, anchor)
    old_lacks_replies, new_lacks_replies = _lacks_replies(old), _lacks_replies(new)

    def removals(after: int) -> Iterable[Pairing]:
        for index in removed_after.get(after, ()):
            is_held = new_lacks_replies and old[index].role == "assistant"
            yield Pairing("removed", index, None, old[index], None, is_change=not is_held)

    pairings, appended = list(removals(-1)), 0
    for index, block in enumerate(new):
        if (old_index := partners.old_of.get(index)) is not None:
            verb = _verb(old[old_index], block, old_index in partners.moved)
            pairings.append(Pairing(verb, old_index, index, old[old_index], block, is_change=verb != "same"))
        else:
            is_appended = index > last_in_place and (block.section == "messages" or not old)
            is_held = old_lacks_replies and block.role == "assistant"
            pairings.append(Pairing("added", None, index, None, block, is_change=not (is_appended or is_held)))
            appended += is_appended
        pairings += removals(index)
    not_changes = sum(it.verb != "same" and not it.is_change for it in pairings)
    return Comparison(pairings, appended, uncompared=not_changes - appended)


def _verb(old: Block, new: Block, has_moved: bool) -> Verb:
    if old.digest != new.digest:
        return "edited"
    return "moved" if has_moved else "same"


def _lacks_replies(blocks: Sequence[Block]) -> bool:
    """Whether the prompt was pieced together from deltas. Each numbers its blocks anew, and none sends a tool call."""
    types = {block.type for block in blocks}
    has_repeated_path = len({(block.path, block.type) for block in blocks}) < len(blocks)
    return has_repeated_path or ("tool_result" in types and "tool_use" not in types)
