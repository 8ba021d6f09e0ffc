"""Adds a top-level setting to JSON text and takes it out again, leaving comments and layout as they are."""

import json
import re

_OPENING_BRACE = re.compile(r"(?:[\s\ufeff]|//[^\n]*|/\*.*?\*/)*+\{", re.DOTALL)
_JSON_STRING = r'"(?:[^"\\]|\\.)*"'
_FLAT_OBJECT = rf'\{{(?:{_JSON_STRING}|[^{{}}"])*\}}'
_STRING_OR_COMMENT = re.compile(rf"{_JSON_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)


def with_setting(text: str, key: str, value: object, has_others: bool) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    entry = f"{newline}  {json.dumps(key)}: {json.dumps(value)}"
    opening = _OPENING_BRACE.match(text)
    if opening is None:
        return f"{text}{{{entry}{newline}}}{newline}"
    return text[: opening.end()] + entry + ("," if has_others else "") + text[opening.end() :]


def without_setting(text: str, key: str, was_blank: bool) -> str:
    """The agent may have rewritten the file meanwhile, and moved the setting to any place in it."""
    entry = rf'"{re.escape(key)}"\s*:\s*(?:{_JSON_STRING}|{_FLAT_OBJECT})'
    uncommented = _STRING_OR_COMMENT.sub(lambda it: it[0] if it[0].startswith('"') else "#" * len(it[0]), text)
    for pattern in (rf"\s*{entry}\s*,", rf",\s*{entry}", rf"\s*{entry}"):
        if found := re.search(pattern, uncommented):
            follows_comment = uncommented[: found.start()].endswith("#")  # whose line end must stay
            start = found.end() - len(found[0].lstrip()) if follows_comment else found.start()
            text = text[:start] + text[found.end() :]
            break
    return re.sub(r"\{\s*\}\s*$", "", text) if was_blank and re.fullmatch(r"\s*\{\s*\}\s*", text) else text
