"""A prompt's blocks as a difference from the prompt before, so that storage grows only with new content."""

from collections.abc import Sequence

from msgspec import Struct

from classifier.cache.blocks import Block
from classifier.sequences import common_prefix
from classifier.values import PartType, Role, Section


class NewBlock(Struct, frozen=True):
    position: int
    path: str
    section: Section
    role: Role
    type: PartType
    name: str | None
    size: int
    digest: int
    call_id: str | None = None


class Layout(Struct, frozen=True):
    kept: list[tuple[int, int]]  # ranges of the base's blocks, in order
    blocks: list[NewBlock]


def layout_of(base: Sequence[Block], blocks: Sequence[Block]) -> Layout:
    shared = common_prefix(base, blocks)
    kept = [(0, shared)] if shared else []
    added = []
    positions = {(block.path, block.digest): index for index, block in enumerate(base[shared:], shared)}
    for position, block in enumerate(blocks[shared:], shared):
        index = positions.get((block.path, block.digest))
        if index is None:
            described = block.path, block.section, block.role, block.type, block.name
            added.append(NewBlock(position, *described, block.size, block.digest, block.call_id))
        elif kept and kept[-1][1] == index:
            kept[-1] = kept[-1][0], index + 1
        else:
            kept.append((index, index + 1))
    return Layout(kept, added)


def rebuild(base: Sequence[Block], layout: Layout) -> list[Block]:
    blocks: list[Block] = []
    for start, stop in layout.kept:
        blocks += base[start:stop]
    for new in layout.blocks:
        block = Block(new.path, new.section, new.role, new.type, new.name, new.size, new.digest, call_id=new.call_id)
        blocks.insert(new.position, block)
    return blocks


def blocks_read(blocks: Sequence[Block], read_tokens: int, prompt_tokens: int) -> int:
    """How many blocks the cache served: the boundary nearest to the share of tokens that was read."""
    unread = sum([block.size for block in blocks]) * (1 - read_tokens / max(1, prompt_tokens))
    for index in range(len(blocks), 0, -1):
        unread -= blocks[index - 1].size
        if unread < -blocks[index - 1].size / 2:
            return index
    return 0
