"""The text of two versions of a block as a diff, with whitespace made visible. It says what it leaves out."""

from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from typing import Any

from classifier.cache.alignment import Pairing
from classifier.cache.blocks import text_fields
from classifier.sequences import common_prefix
from classifier.wording import plural

_MAX_LINES = 2000  # compared after the first difference, since a diff takes quadratic time
_CONTEXT_LINES = 2
_SHOWN_PLACES = 6
_SHOWN_LINES = 6  # of each side of a place, so that a long old text cannot crowd out the new
_SHOWN_CHARS = 200
_VISIBLE = str.maketrans({" ": "·", "\t": "→", "\r": "␍", "\n": "↵", "\xa0": "⍽"})

type _Place = tuple[int, int, int, int]  # where a change starts and ends in the old lines, then in the new


def change_diff(change: Pairing, content_of: Callable[[int], Any]) -> list[str]:
    """`content_of` takes a block's digest."""
    old, new = (content_of(block.digest) if block else None for block in (change.old, change.new))
    return text_diff(old, new)


def text_diff(old: Any, new: Any) -> list[str]:
    """Lines that start with `-`, `+`, a space, or `@` for what is left out. None stands for a block that is absent."""
    before, after = _lines(old), _lines(new)
    places, is_whole = _places(before, after)
    lines: list[str] = []
    shown_to = 0
    for number, (old_start, old_end, new_start, new_end) in enumerate(places[:_SHOWN_PLACES]):
        lead_in = max(shown_to, old_start - _CONTEXT_LINES)
        if lines and lead_in > shown_to:
            lines.append(f"@ {plural(lead_in - shown_to, 'line')} unchanged")
        next_start = places[number + 1][0] if number + 1 < len(places) else len(before)
        shown_to = min(next_start, old_end + _CONTEXT_LINES)
        removed, added = before[old_start:old_end], after[new_start:new_end]
        lines += _context(before[lead_in:old_start])
        lines += _side("-", "removed", removed, added)
        lines += _side("+", "added", added, removed)
        lines += _context(before[old_end:shown_to])
    if len(places) > _SHOWN_PLACES:
        lines.append(f"@ changed in {plural(len(places) - _SHOWN_PLACES, 'more place')}")
    if not is_whole:
        lines.append(f"@ changed further on, past the {_MAX_LINES:,} lines that are compared")
    return lines


def _lines(content: Any) -> list[str]:
    lines = []
    for field, text in () if content is None else text_fields(content):
        if field:
            lines.append(f"{field}:")
        lines += text.splitlines(keepends=True)
    return lines


def _places(before: list[str], after: list[str]) -> tuple[list[_Place], bool]:
    """Where the lines differ, and whether that is all."""
    start = common_prefix(before, after)
    tail = common_prefix(before[start:][::-1], after[start:][::-1])
    old, new = before[start : len(before) - tail], after[start : len(after) - tail]
    opcodes = SequenceMatcher(None, old[:_MAX_LINES], new[:_MAX_LINES]).get_opcodes()
    places = [(start + a, start + b, start + c, start + d) for tag, a, b, c, d in opcodes if tag != "equal"]
    if max(len(old), len(new)) <= _MAX_LINES:
        return places, True
    if len(opcodes) == 1:  # nothing in common, so one text has replaced the other
        return [(start, start + len(old), start, start + len(new))], True
    return places if opcodes[-1][0] == "equal" else places[:-1], False  # the limit itself can make the last


def _context(lines: list[str]) -> Iterator[str]:
    return (f"  {_clipped(line.rstrip())}" for line in lines)


def _side(sign: str, verb: str, lines: list[str], counterparts: list[str]) -> Iterator[str]:
    for number, line in enumerate(lines[:_SHOWN_LINES]):
        differs_at = common_prefix(line, counterparts[number]) if number < len(counterparts) else 0
        yield f"{sign} {_clipped(line, differs_at).translate(_VISIBLE)}"
    if len(lines) > _SHOWN_LINES:
        yield f"@ {plural(len(lines) - _SHOWN_LINES, 'more line')} {verb}"


def _clipped(line: str, around: int = 0) -> str:
    start = max(0, around - _SHOWN_CHARS // 4) if len(line) > _SHOWN_CHARS else 0
    opening, ending = "…" if start else "", "…" if len(line) > start + _SHOWN_CHARS else ""
    return f"{opening}{line[start : start + _SHOWN_CHARS]}{ending}"
