"""Gemini CLI's chats. Newer ones have a line for each version of a message; older ones are one document."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from msgspec import Raw, Struct

from classifier.carry.items import Item, tool_call
from classifier.json_values import Count, items, name, obj
from classifier.values import Usage
from ledger.transfer.transcript_rows import LoggedCall, check_time, reply_of


class _Tokens(Struct):
    input: Count = 0  # with those that were cached
    output: Count = 0
    cached: Count = 0
    thoughts: Count = 0
    tool: Count = 0


class _ToolCall(Struct):
    id: Any = None
    name: Any = None
    args: Any = None
    result: Raw = Raw()


class Line(Struct, rename="camel"):
    session_id: str | None = None
    kind: Any = None
    messages: "list[Line]" = []
    id: str | None = None
    timestamp: datetime | None = None
    type: Any = None
    content: Any = None
    model: Any = None
    tokens: _Tokens | None = None
    tool_calls: list[_ToolCall] = []

    def __post_init__(self) -> None:
        check_time(self.timestamp)


def read(lines: Iterable[Line], folder: str | None) -> Iterator[LoggedCall]:
    header, prompt_id = Line(), None
    messages: dict[str, Line] = {}
    for line in lines:
        header = line if line.session_id else header
        messages |= {it.id: it for it in (line, *line.messages) if it.id}
    is_subagent = header.kind == "subagent"
    answered: tuple[str, ...] = ()
    sent: list[Item] = []
    for key, message in messages.items():
        if message.type == "user" and not any("functionResponse" in obj(it) for it in items(message.content)):
            prompt_id, answered = name(key), ()
            sent.append(Item("user", len(str(message.content))))
        if message.tokens and message.tokens.input and message.timestamp:
            at = message.timestamp.timestamp()
            yield LoggedCall(
                key=key,
                harness="gemini-cli",
                kind="subagent" if is_subagent else "main",
                session=name(header.session_id) or "",
                thread="",
                started_at=at,
                ended_at=at,
                reply=reply_of(_usage(message.tokens), message.model),
                user_prompt_id=None if is_subagent else prompt_id,
                agent_id=name(header.session_id) if is_subagent else None,
                after_tools=answered,
                items=sent,
                reply_items=[Item("assistant", len(str(message.content))), *map(_call_item, message.tool_calls)],
                folder=folder,
            )
            answered = tuple(name(it.name) or "a tool" for it in message.tool_calls)
            sent = [Item("tool_result", len(it.result), call_id=name(it.id)) for it in message.tool_calls]


def _call_item(call: _ToolCall) -> Item:
    return tool_call(name(call.name), name(call.id), call.args, len(str(call.args)))


def _usage(tokens: _Tokens) -> Usage:
    uncached = max(0, tokens.input - tokens.cached) + tokens.tool
    output = tokens.output + tokens.thoughts
    return Usage(uncached=uncached, read=tokens.cached, output=output, reasoning=tokens.thoughts)
