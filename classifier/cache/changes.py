"""Compares two prompts block by block, as the provider does."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from classifier.cache.blocks import Block, Fingerprinter
from classifier.cache.edits import describe_edit
from classifier.cache.trace import Trace
from classifier.sequences import common_prefix
from classifier.tables import CacheRules
from classifier.values import Section

SECTIONS: tuple[Section, ...] = ("tools", "system", "messages")

type Verb = Literal["same", "added", "removed", "moved", "reordered", "edited"]


class Change(Struct, frozen=True):
    section: Section
    location: str
    detail: str
    sort: str  # the verb, or for an edit what sort of thing changed


class Divergence(Struct, frozen=True):
    """Two prompts from their first difference on. `old` is never empty."""

    shared: Sequence[Block]
    old: Sequence[Block]
    new: Sequence[Block]

    @property
    def section(self) -> Section:
        return min((block.section for block in (self.old[0], *self.new[:1])), key=SECTIONS.index)


def diverge(before: Trace, after: Trace, rules: CacheRules, start: Section = "tools") -> Divergence | None:
    """None if, from the section `start` on, the later prompt only appends to the earlier one."""
    if not after.blocks or after.digests[: len(before.digests)] == before.digests:
        return None
    gaps = before.has_gaps or after.has_gaps

    def seen(block: Block) -> bool:
        return not (gaps and block.role == "assistant") and not (rules.strips_thinking and block.type == "thinking")

    earlier = SECTIONS[: SECTIONS.index(start)]
    skipped = [block for block in before.blocks if block.section in earlier]
    old, new = ([it for it in trace.blocks if it.section not in earlier and seen(it)] for trace in (before, after))
    shared = common_prefix(_digests(old), _digests(new))
    return Divergence(skipped + old[:shared], old[shared:], new[shared:]) if shared < len(old) else None


def _digests(blocks: Sequence[Block]) -> list[int]:
    return [block.digest for block in blocks]


def first_change(divergence: Divergence, hasher: Fingerprinter) -> Change:
    section = divergence.section
    old, new = ([it for it in side if it.section == section] for side in (divergence.old, divergence.new))
    verb = _verb(old, new, divergence.new)
    subject = old[0] if verb in ("removed", "moved") else new[0]
    location = (new or old)[0].path
    named = f" ({subject.name})" if subject.name else ""
    if verb == "edited":
        edit = describe_edit(old[0], new[0], hasher)
        location += edit.field if subject.type == "tool" else ""
        place = f" at line {edit.line}" if edit.line else ""
        place += f", offset {edit.offset}" if edit.offset is not None else ""
        return Change(section, location, f"{location}{named} edited{place}: {edit.sort}", edit.sort)
    if verb == "moved":
        target = next(block.path for block in divergence.new if block.digest == subject.digest)
        return Change(section, location, f"{subject.path}{named} moved to {target}", verb)
    if verb == "reordered":
        return Change(section, location, f"tools reordered: {location} is now {new[0].name}, not {old[0].name}", verb)
    return Change(section, location, f"{subject.path}{named} {verb}", verb)


def _verb(old: list[Block], new: list[Block], everything_new: Sequence[Block]) -> Verb:
    if not old:
        return "added"
    if old[0].type == "tool":
        if new and new[0].name == old[0].name:
            return "edited"
        if old[0].name not in {block.name for block in new}:
            return "removed"
        return "reordered" if new[0].name in {block.name for block in old} else "added"
    if len(old) > 1 and _digests(old[1:3]) == _digests(new[1 : len(old[:3])]):
        return "edited"  # what follows is in place, whether or not either text is repeated elsewhere
    kept = old[0].digest in _digests(everything_new)
    if not new or new[0].digest in _digests(old):
        return "moved" if kept else "removed"
    if kept:
        return "added"
    return "edited" if (old[0].role, old[0].type) == (new[0].role, new[0].type) else "removed"
