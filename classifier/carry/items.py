"""What a prompt or a reply is made of, before anything is hashed. Live calls and transcripts both yield these."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from msgspec import Struct

from classifier.framing import parse
from classifier.json_values import name, obj, text
from classifier.values import Unreadable, Usage

BYTES_PER_LOGGED_TOKEN = 3.5  # of code and prose

_PATH_KEYS = ("file_path", "filePath", "path", "absolute_path", "notebook_path")
_SEARCHES = re.compile(r"(?i)grep|glob|search|find|^ls$|^list")  # their path is where to look
_FILE_IN_COMMAND = re.compile(r"(?:cat|nl -ba|sed -n \S+|(?:head|tail) -n ?\d+) ([\w./@~-]+)(?: \| sed -n \S+)?$")
_FILE_IN_PATCH = re.compile(r"\*\*\* (?:Update|Add) File: (.+)")
_MEMORY_FILE = re.compile(
    r"^(?:Contents of (\S.*?\.md)(?: \(.*\))?:|# AGENTS\.md instructions(?: for (.+))?)$", re.MULTILINE
)
_SKILL_LIST = re.compile(r"skills are available|<skills_instructions>|<available_skills>")
_LISTED_SKILL = re.compile(r"^- ([\w:.-]+): ", re.MULTILINE)
_INJECTED = ("<system-reminder>", "<environment_context>", "<session_context>", "<task-notification>")


class Item(Struct, gc=False):
    part: str  # docs/profile.md lists them
    size: float  # in bytes
    tool: str | None = None
    call_id: str | None = None
    file: str | None = None
    skill: str | None = None
    digest: int | None = None  # of its block
    cuttable: int = 0
    noise: int = 0


def tool_call(tool: str | None, call_id: str | None, arguments: Any, size: float) -> Item:
    """`arguments` may be parsed or not."""
    fields = obj(arguments)
    if type(arguments) is str and arguments.startswith("{"):
        with suppress(Unreadable):
            fields = obj(parse(arguments.encode(errors="replace")))
    path = next((fields[key] for key in _PATH_KEYS if text(fields.get(key))), None)
    named = _FILE_IN_COMMAND.match(text(fields.get("cmd") or fields.get("command"))) or _FILE_IN_PATCH.search(
        text(arguments)[:1000]
    )
    file = named[1] if named else None if _SEARCHES.search(tool or "") else path
    skill = name(fields.get("skill") or fields.get("name")) if (tool or "").lower() == "skill" else None
    return Item("tool_use", size, tool, call_id, file, skill)


def texts(part: str, words: str, size: float) -> Iterator[Item]:
    """A block of text, with each memory file and each listed skill in it as an item of its own."""
    if part == "user" and words.lstrip().startswith(_INJECTED):
        part = "reminder"
    starts = [
        (it.start(), Item("memory", 0, file=it[1] or f"{it[2] or '.'}/AGENTS.md"))
        for it in (_MEMORY_FILE.finditer(words) if ".md" in words else ())
    ]
    if "skills" in words and (listing := _SKILL_LIST.search(words)):
        yield from _split(part, words, size, [*starts, *_listed_skills(words, listing.end())])
    else:
        yield from _split(part, words, size, starts)


def _listed_skills(words: str, start: int) -> Iterator[tuple[int, Item]]:
    """Where each one's line starts, and where the list ends."""
    end = words.find("\n\n", words.find("\n- ", start) + 1)
    end = len(words) if end < 0 else end
    yield from ((it.start(), Item("skill_list", 0, skill=it[1])) for it in _LISTED_SKILL.finditer(words, start, end))
    yield end, Item("", 0)


def _split(part: str, words: str, size: float, starts: list[tuple[int, Item]]) -> Iterator[Item]:
    if not starts:
        yield Item(part, size)
        return
    bounds = [(0, Item(part, 0)), *sorted(starts, key=lambda it: it[0]), (len(words), Item(part, 0))]
    for (start, item), (end, _) in pairwise(bounds):
        item.part, item.size = item.part or part, size * (end - start) / len(words)
        yield item


def with_hidden_thinking(reply: Sequence[Item], usage: Usage | None) -> list[Item]:
    """Thinking is mostly not shown, so its size is what the count of output tokens leaves for it."""
    visible = [it for it in reply if it.part != "thinking"]
    if usage is None or (len(visible) == len(reply) and not usage.reasoning):
        return list(reply)
    unaccounted = usage.output * BYTES_PER_LOGGED_TOKEN - sum(it.size for it in visible)
    size = usage.reasoning * BYTES_PER_LOGGED_TOKEN if usage.reasoning else unaccounted
    return [Item("thinking", max(size, sum(it.size for it in reply if it.part == "thinking"))), *visible]
