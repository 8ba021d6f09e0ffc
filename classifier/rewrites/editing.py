"""Edits a parsed body without changing it in place, and writes the result with every other byte as it was."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, cast

import msgspec

from classifier.framing import RAW_FIELDS, RAW_ITEMS, without_lone_surrogates
from classifier.sequences import common_prefix
from classifier.values import Json, Unreadable

type Steps = tuple[int | str, ...]
type _Change = tuple[int, int, Any]  # where a value starts and ends, and what replaces it

_STEP = re.compile(r"\[(\d+)\]|(\w+)")
_SPACE = b" \t\r\n"
_BEFORE_FIELD = re.compile(rb'\s*[{,]\s*"(?:[^"\\]|\\.)*+"\s*:\s*')


def steps_of(path: str) -> Steps:
    """Of a path such as `messages[4].content[0]`."""
    return tuple(int(index) if index else key for index, key in _STEP.findall(path))


def value_at(body: Any, steps: Steps) -> Any:
    for step in steps:
        body = body[step]
    return body


def with_values(body: Json, values: Mapping[Steps, Any]) -> Json:
    """A copy that shares everything else with the original."""
    return cast(Json, _with_values(body, values))


def _with_values(body: Any, values: Mapping[Steps, Any]) -> Any:
    if () in values:
        return values[()]
    by_child: dict[int | str, dict[Steps, Any]] = {}
    for (first, *rest), value in values.items():
        by_child.setdefault(first, {})[tuple(rest)] = value
    edited = body.copy() if by_child else body
    for child, inside in by_child.items():
        edited[child] = _with_values(body[child], inside)
    return edited


def encode_edits(source: bytes, original: Any, edited: Any) -> bytes:
    """`original` is what `source` parses to. Only what `edited` does not share with it is written anew."""
    try:
        changes = list(_changes(source, 0, len(source), original, edited))
    except msgspec.DecodeError:
        changes = list(_changes(without_lone_surrogates(source), 0, len(source), original, edited))  # as long
    pieces: list[bytes | memoryview] = []
    copied = 0
    for start, end, value in sorted(changes, key=lambda change: change[0]):
        pieces += [memoryview(source)[copied:start], msgspec.json.encode(value)]
        copied = end
    return b"".join([*pieces, memoryview(source)[copied:]])


def _changes(source: bytes, start: int, end: int, old: Any, new: Any) -> Iterator[_Change]:
    """Between `start` and `end` is the JSON of `old`."""
    if type(old) is type(new) is dict and list(old) == list(new):
        yield from _changed_fields(source, start, end, old, new)
    elif type(old) is type(new) is list and len(old) == len(new):
        yield from _changed_items(source, start, end, old, new)
    else:
        yield start, end, new


def _changed_fields(source: bytes, start: int, end: int, old: Json, new: Json) -> Iterator[_Change]:
    for key, text in RAW_FIELDS.decode(memoryview(source)[start:end]).items():
        gap = _BEFORE_FIELD.match(source, start, end)
        if gap is None or not (old[key] is new[key] or source.startswith(text, gap.end(), end)):
            raise Unreadable("it repeats a key")
        start = gap.end() + len(text)
        if old[key] is not new[key]:
            yield from _changes(source, gap.end(), start, old[key], new[key])


def _changed_items(source: bytes, start: int, end: int, old: list[Any], new: list[Any]) -> Iterator[_Change]:
    """From the last one back, since a long history changes near its end."""
    texts = RAW_ITEMS.decode(memoryview(source)[start:end])
    for index in reversed(range(common_prefix(old, new), len(old))):
        end = _before_space(source, _before_space(source, end) - 1)  # the bracket or the comma
        start = end - len(texts[index])
        if old[index] is not new[index]:
            yield from _changes(source, start, end, old[index], new[index])
        end = start


def _before_space(source: bytes, position: int) -> int:
    while source[position - 1] in _SPACE:
        position -= 1
    return position
