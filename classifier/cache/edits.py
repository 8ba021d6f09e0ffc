"""Says where the text of a block changed and what sort of thing changed, without quoting it."""

import re
from typing import Any

from msgspec import Struct

from classifier.cache.blocks import SHORT_HASH_BYTES, Block, Fingerprinter, text_fields
from classifier.sequences import common_prefix

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_PATTERNS = {
    "timestamp": re.compile(
        rf"\d{{4}}[-/]\d\d[-/]\d\d|\d\d?[/.]\d\d?[/.]\d{{4}}|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?|\b1[6-9]\d{{8}}[\d.]*"
        rf"|\b{_MONTH} \d\d?\b|\b\d\d? {_MONTH}|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:[a-z]*day)?\b"
    ),
    "id": re.compile(
        r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b(?=[0-9a-f]*[a-f])(?=[0-9a-f]*\d)[0-9a-f]{5,}\b"
        r"|\b[a-z]{2,8}_(?=\w*\d)[A-Za-z0-9]{8,}\b"
    ),
    "path": re.compile(r"(?:[A-Za-z]:|~|\.)?(?:[/\\][\w.@+-]+)+"),
    "counter": re.compile(r"\d[\d,.]*"),
}
_REACH = 200  # characters on each side of the first difference


class Edit(Struct, frozen=True):
    field: str = ""
    line: int | None = None
    offset: int | None = None  # within the line; known only while the old text is in memory
    sort: str = "text"


def describe_edit(old: Block, new: Block, hasher: Fingerprinter) -> Edit:
    before, after = hasher.content(old), hasher.content(new)
    if after is None:
        return Edit()
    if before is None:
        return _from_line_hashes(old, after, hasher)
    old_fields, new_fields = dict(text_fields(before)), dict(text_fields(after))
    field = _first_changed(old_fields, new_fields)
    if field is None:
        return Edit(sort="key order" if before == after else "text")
    old_text, new_text = old_fields.get(field, ""), new_fields.get(field, "")
    at = common_prefix(old_text, new_text)
    sort = "key order" if before == after else _sort_of(old_text, new_text, at)
    return Edit(field, new_text.count("\n", 0, at) + 1, at - new_text.rfind("\n", 0, at) - 1, sort)


def _first_changed[T](old: dict[str, T], new: dict[str, T]) -> str | None:
    return next((field for field in new | old if old.get(field) != new.get(field)), None)


def _sort_of(old: str, new: str, at: int) -> str:
    if "".join(old.split()) == "".join(new.split()):
        return "whitespace"
    if sorted(old.replace(",\n", "\n").split("\n")) == sorted(new.replace(",\n", "\n").split("\n")):
        return "line order"
    covering = (sort for sort, pattern in _PATTERNS.items() if _covers(pattern, old, at) and _covers(pattern, new, at))
    added = new[at : len(new) - common_prefix(old[at:][::-1], new[at:][::-1])]
    return next(covering, "timestamp" if len(added) < _REACH and _PATTERNS["timestamp"].search(added) else "text")


def _covers(pattern: re.Pattern[str], text: str, at: int) -> bool:
    return any(match.start() <= at <= match.end() for match in pattern.finditer(text, max(0, at - _REACH), at + _REACH))


def _from_line_hashes(old: Block, after: Any, hasher: Fingerprinter) -> Edit:
    """After a restart only the old block's line hashes are left, so the sort is read off the new line."""
    old_lines, new_lines = dict(old.line_hashes), dict(hasher.line_hashes(after))
    field = _first_changed(old_lines, new_lines) if old_lines else None
    if field is None:
        return Edit()
    index = common_prefix(old_lines.get(field, b""), new_lines.get(field, b"")) // SHORT_HASH_BYTES
    line = "".join(dict(text_fields(after)).get(field, "").split("\n")[index : index + 1])[: 2 * _REACH]
    sort = next((sort for sort in ("timestamp", "id", "path") if _PATTERNS[sort].search(line)), "text")
    return Edit(field, index + 1, None, sort)
