"""The content of a line in Claude Code's transcripts. Long text stays undecoded, since only its size matters."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Raw, Struct

from classifier.cache.blocks import weight
from classifier.carry.items import Item, texts, tool_call
from classifier.framing import parse
from classifier.json_values import name, obj, text

_COMMAND = re.compile(r"<command-name>(.*?)</command-name>(?:.*?<command-args>(.*?)</command-args>)?", re.DOTALL)
_OPENING = 1000  # characters
_RESULT_OVERHEAD = 60  # bytes that stand for its id and its tags


class Block(Struct):
    type: Any = None
    id: Any = None
    name: Any = None  # of the tool that it calls
    tool_use_id: Any = None
    text: Any = None
    thinking: Raw = Raw()
    input: Raw = Raw()
    content: Raw = Raw()
    source: Raw = Raw()

    @property
    def arguments(self) -> dict[str, Any]:
        return obj(parse(bytes(self.input))) if self.input else {}


type Content = list[Block | str] | str | None


def blocks_in(content: Content) -> list[Block]:
    listed = content if isinstance(content, list) else [content] if content else []
    return [it if isinstance(it, Block) else Block("text", text=it) for it in listed]


def sent_items(blocks: list[Block], part: str) -> Iterator[Item]:
    """`part` is what its text counts as."""
    for block in blocks:
        if block.type == "tool_result":
            yield Item("tool_result", weight(bytes(block.content)) + _RESULT_OVERHEAD, call_id=name(block.tool_use_id))
        elif block.source:
            yield Item(part, weight(bytes(block.source)))
        else:
            yield from texts(part, text(block.text), len(text(block.text)))


def reply_items(blocks: list[Block]) -> Iterator[Item]:
    for block in blocks:
        if name(block.name):
            yield tool_call(name(block.name), name(block.id), block.arguments, len(block.input) + _RESULT_OVERHEAD)
        elif "thinking" in text(block.type):
            yield Item("thinking", len(block.thinking))
        else:
            yield Item("assistant", len(text(block.text)))


def typed_text(blocks: list[Block]) -> str:
    """What the user wrote, as opposed to what the agent put around it."""
    for words in (text(block.text).strip() for block in blocks):
        if command := _COMMAND.search(words[:_OPENING]):
            return f"{command[1]} {command[2] or ''}"
        if "<task-notification>" in words[:_OPENING]:
            return "(a background task reported back)"
        if words and not words.startswith("<"):
            return words
    return ""
