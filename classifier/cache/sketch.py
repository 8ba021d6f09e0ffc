"""Tells how much of a prompt another one also had, in any order, without keeping the text of either."""

import re
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from heapq import nsmallest
from itertools import pairwise, repeat
from typing import Any, NamedTuple

from classifier.cache.blocks import SHORT_HASH_BYTES, Block, Fingerprinter, canonical
from classifier.cache.trace import Sketch, Trace
from classifier.values import Part

# Text is cut where its own content says, so that an insertion moves no later cut.
_LINE_END = re.compile(rb"(?<=\\n)(?!\\n)")
_PHRASE_END = re.compile(rb"(?<=[.!?] )|(?<=[es0] )(?=[a-dt1])|(?<=\xe3\x80\x82)")
_LONG_PIECE = 512
_ANCHORS = 3  # of each sort, so that one edit cannot change them all
_PIECES_KEPT = 100_000
# Messages behind a difference count only if they are marked, or the differences are at most this share of them.
# A question can be moved out of the way, but prompts that merely have some passages in common are unrelated.
_MOVABLE_SHARE = 0.5
# A block of this many pieces, of which the other prompt has this share, has had its lines shuffled.
_SHUFFLED_PIECES, _SHUFFLED_SHARE = 10, 0.9


class _Pieces(NamedTuple):
    hashes: bytes
    sizes: list[int]


class Overlap(NamedTuple):
    size: int = 0  # in bytes, of the prefix that two prompts could share
    last_block: int = -1  # in which that content ends
    leading: int = 0  # the bytes before the first piece that the other prompt lacks


class Sketcher:
    def __init__(self, hasher: Fingerprinter) -> None:
        self._hasher = hasher
        self._recent: OrderedDict[int, _Pieces] = OrderedDict()
        self._kept = 0

    def sketch(self, trace: Trace, parts: Sequence[Part]) -> Sketch:
        """`parts` are those of the trace's first blocks, which are all that will be compared."""
        pieces = [self._pieces(block, part.content) for block, part in zip(trace.blocks, parts, strict=False)]
        anchors: list[int] = []
        for section in (slice(trace.head), slice(trace.head, len(parts))):
            anchors += nsmallest(_ANCHORS, set(trace.digests[section]))
            anchors += nsmallest(_ANCHORS, set().union(*(_pairs(it.hashes) for it in pieces[section])))
            anchors += nsmallest(_ANCHORS, set().union(*(_singles(it.hashes) for it in pieces[section])))
            # Those are a sample, which can miss. What prompts share is most often at one end, so the ends are sure.
            pairs = _pairs(b"".join(it.hashes for it in pieces[section]))
            anchors += pairs[:1] + pairs[-1:]
        return Sketch(b"".join(it.hashes for it in pieces), tuple(anchors), trace.turns)

    def overlap(self, trace: Trace, parts: Sequence[Part], other: Trace) -> Overlap:
        found = Overlap()
        shared = differing = leading = 0
        marked = {marker.index for marker in trace.markers}
        for index, size, is_shared in self._compared(trace, parts, other):
            if not is_shared:
                differing += size
                continue
            shared += size
            leading = leading if differing else shared
            is_meant_to_last = index < trace.head or (index in marked and size == trace.blocks[index].size)
            if is_meant_to_last or differing <= _MOVABLE_SHARE * (shared - leading):
                found = Overlap(shared, index, leading)
        return found

    def _compared(self, trace: Trace, parts: Sequence[Part], other: Trace) -> Iterator[tuple[int, int, bool]]:
        """Each piece's block and size, and whether the other prompt has it."""
        their_hashes = other.sketch.hashes if other.sketch else b""
        their_blocks, their_singles, their_pairs = (
            set(other.digests),
            set(_singles(their_hashes)),
            set(_pairs(their_hashes)),
        )
        for index, (block, part) in enumerate(zip(trace.blocks, parts, strict=False)):
            if block.digest in their_blocks:
                yield index, block.size, True
                continue
            pieces = self._pieces(block, part.content)
            is_shared = [it in their_singles for it in _singles(pieces.hashes)]
            if len(is_shared) < _SHUFFLED_PIECES or sum(is_shared) < _SHUFFLED_SHARE * len(is_shared):
                # One short hash can match by chance, so a piece counts only together with a neighbour.
                known = [False, *(pair in their_pairs for pair in _pairs(pieces.hashes)), False]
                is_shared = [before or after for before, after in pairwise(known)]
            yield from zip(repeat(index), pieces.sizes, is_shared, strict=False)

    def _pieces(self, block: Block, content: Any) -> _Pieces:
        if block.digest not in self._recent:
            encoded = canonical(content)
            texts = list(_cut(encoded)) if len(encoded) == block.size else [encoded]  # an image stays whole
            sizes = [len(text) for text in texts] if len(texts) > 1 else [block.size]
            self._recent[block.digest] = _Pieces(self._hasher.short_hashes(texts), sizes)
            self._kept += len(sizes)
        self._recent.move_to_end(block.digest)
        while self._kept > _PIECES_KEPT and len(self._recent) > 1:
            self._kept -= len(self._recent.popitem(last=False)[1].sizes)
        return self._recent[block.digest]


def _cut(encoded: bytes) -> Iterator[bytes]:
    for line in _LINE_END.split(encoded):
        for phrase in _PHRASE_END.split(line) if len(line) > _LONG_PIECE else [line]:
            for start in range(0, len(phrase), _LONG_PIECE):
                yield phrase[start : start + _LONG_PIECE]


def _singles(hashes: bytes) -> list[int]:
    return memoryview(hashes).cast("H").tolist()


def _pairs(hashes: bytes) -> list[int]:
    """The hashes of each two neighbours, as one number."""
    return [first << 8 * SHORT_HASH_BYTES | second for first, second in pairwise(_singles(hashes))]
