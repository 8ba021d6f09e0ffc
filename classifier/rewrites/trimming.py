"""Shortens a tool result. The output depends on the text alone, so every turn gives the same bytes."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

DEFAULT_RESULT_CHARS = 8000

_TEXT_KEYS = ("content", "text", "output")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")
_PASSING_TEST = re.compile(
    r"""\n[ \t]{0,16}+(?:
        [^\s:]++::\S++\ PASSED\b   # pytest
      | ok\ \d++\ -\               # TAP
      | ---\ PASS:\                # go
      | test\ \S++\ \.\.\.\ ok$    # cargo
      | [✓✔]\                      # jest, mocha, vitest
    )[^\n]*+""",
    re.VERBOSE | re.MULTILINE,
)
_SIGNS_OF_TESTS = ("PASS", "ok ", "... ok", "✓", "✔")


def cut(text: str, limit: int) -> str:
    """Keeps the first two thirds and the last third of `limit` characters."""
    if len(text) <= limit + 100:  # the note would cost more than the cut saves
        return text
    tail = limit // 3
    return f"{text[: limit - tail]}\n[cacheprof cut {len(text) - limit:,} characters here]\n{text[-tail:]}"


def strip_noise(text: str) -> str:
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if not any(sign in text for sign in _SIGNS_OF_TESTS):
        return text
    kept, passed = _PASSING_TEST.subn("", "\n" + text)
    return f"{kept[1:]}\n[cacheprof removed {passed} passing tests]" if passed >= 3 else text


def map_texts(value: Any, change: Callable[[str], str], is_text: bool = False) -> Any:
    """A tool result with `change` applied to its prose, and not to its ids or its images."""
    if type(value) is str:
        return change(value) if is_text else value
    if type(value) is list:
        return [map_texts(item, change, is_text) for item in value]
    if type(value) is dict:
        return {key: map_texts(item, change, key in _TEXT_KEYS) for key, item in value.items()}
    return value


def trimmable_bytes(result: Any) -> tuple[int, int]:
    """What `cut` at its default and `strip_noise` would each remove from a tool result."""

    def saved(change: Callable[[str], str]) -> int:
        trimmed = map_texts(result, change)
        return 0 if trimmed == result else len(msgspec.json.encode(result)) - len(msgspec.json.encode(trimmed))

    return saved(lambda text: cut(text, DEFAULT_RESULT_CHARS)), saved(strip_noise)
