"""The text of two versions of a block as a diff, with whitespace made visible."""

from collections.abc import Iterator
from difflib import unified_diff
from itertools import islice
from typing import Any

from classifier.cache.blocks import text_fields
from classifier.cache.trace import common_prefix

_MAX_LINES = 2000  # compared after the first difference, since a diff takes quadratic time
_SHOWN_LINES = 40
_SHOWN_CHARS = 200
_VISIBLE = str.maketrans({" ": "·", "\t": "→", "\r": "␍", "\n": "↵", "\xa0": "⍽"})


def text_diff(old: Any, new: Any) -> list[str]:
    """Lines that start with `-`, `+`, a space or `@`. None stands for a block that one side lacks."""
    before, after = _lines(old), _lines(new)
    skipped = max(0, common_prefix(before, after) - 2)
    before, after = before[skipped : skipped + _MAX_LINES], after[skipped : skipped + _MAX_LINES]
    return list(islice(_shown(list(unified_diff(before, after, n=2, lineterm=""))[3:]), _SHOWN_LINES))


def _lines(content: Any) -> list[str]:
    lines = []
    for field, text in () if content is None else text_fields(content):
        if field:
            lines.append(f"{field}:")
        lines += text.splitlines(keepends=True)
    return lines


def _shown(lines: list[str]) -> Iterator[str]:
    removed, added = (next((line[1:] for line in lines if line[0] == sign), "") for sign in "-+")
    start = max(0, common_prefix(removed, added) - _SHOWN_CHARS // 4)  # a long line is shown around its change
    for line in lines:
        sign, text = line[0], line[1:]
        if sign == "@":
            yield "@ ⋯"
            continue
        if start and sign != " " and len(text) > _SHOWN_CHARS and text in (removed, added):
            text = f"…{text[start:]}"
        if len(text) > _SHOWN_CHARS:
            text = f"{text[:_SHOWN_CHARS]}…"
        yield f"{sign} {text.rstrip() if sign == ' ' else text.translate(_VISIBLE)}"
