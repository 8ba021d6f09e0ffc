"""Edits a parsed body without changing it in place, and writes the result with every other byte as it was."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, cast

import msgspec

from classifier.framing import RAW_FIELDS, RAW_ITEMS, without_lone_surrogates
from classifier.values import Json, Unreadable

type Steps = tuple[int | str, ...]

_STEP = re.compile(r"\[(\d+)\]|(\w+)")
_BEFORE_ITEM = re.compile(rb"\s*[\[,]\s*")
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
        changes = list(_changes(memoryview(source), 0, original, edited))
    except msgspec.DecodeError:
        changes = list(_changes(memoryview(without_lone_surrogates(source)), 0, original, edited))  # as long
    pieces: list[bytes | memoryview] = []
    copied = 0
    for start, end, value in changes:
        pieces += [memoryview(source)[copied:start], msgspec.json.encode(value)]
        copied = end
    return b"".join([*pieces, memoryview(source)[copied:]])


def _changes(text: memoryview, offset: int, old: Any, new: Any) -> Iterator[tuple[int, int, Any]]:
    """Where each changed value starts and ends. `text` is the JSON of `old`, which starts at `offset`."""
    if type(old) is type(new) is dict and list(old) == list(new):
        gap, children = _BEFORE_FIELD, zip(RAW_FIELDS.decode(text).values(), old.values(), new.values(), strict=True)
    elif type(old) is type(new) is list and len(old) == len(new):
        gap, children = _BEFORE_ITEM, zip(RAW_ITEMS.decode(text), old, new, strict=True)
    else:
        yield offset, offset + len(text), new
        return
    end = 0
    for child, before, after in children:
        found = gap.match(text, end)
        if found is None:
            raise Unreadable("it repeats a key")
        start, end = found.end(), found.end() + len(child)
        if before is not after:
            if text[start:end].tobytes() != bytes(child):
                raise Unreadable("it repeats a key")
            yield from _changes(text[start:end], offset + start, before, after)
