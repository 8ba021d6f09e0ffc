"""Pi's sessions: a header, and then a tree of entries."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct, field

from classifier.carry.items import Item, tool_call
from classifier.json_values import Count, items, name, obj, text
from classifier.values import Usage
from ledger.transfer.transcript_rows import LoggedCall, check_time, first_words, reply_of


class _Usage(Struct, rename="camel"):
    input: Count = 0
    output: Count = 0
    cache_read: Count = 0
    cache_write: Count = 0
    cache_write_1h: Count = field(name="cacheWrite1h", default=0)

    @property
    def counts(self) -> Usage:
        write, write_1h = self.cache_write, min(self.cache_write, self.cache_write_1h)
        return Usage(uncached=self.input, read=self.cache_read, write=write, write_1h=write_1h, output=self.output)


class _Message(Struct, rename="camel"):
    role: str = ""
    provider: Any = None
    model: Any = None
    usage: _Usage | None = None
    response_id: Any = None
    stop_reason: Any = None
    tool_name: Any = None
    tool_call_id: Any = None
    content: Any = None
    timestamp: float | None = None  # of the request's start, in milliseconds


class Line(Struct, rename="camel"):
    type: str
    timestamp: datetime
    id: str = ""
    parent_id: str | None = None
    cwd: Any = None
    thinking_level: Any = None
    message: _Message | None = None
    usage: _Usage | None = None  # of a compaction or a branch's summary

    def __post_init__(self) -> None:
        check_time(self.timestamp)
        check_time(self.message.timestamp if self.message else None)


def read(lines: Iterable[Line]) -> Iterator[LoggedCall]:
    session, folder, prompt_id, effort, last_id = "", None, None, None, None
    last = _Message()
    after_compaction = after_rewind = False
    answered: list[str] = []
    sent: list[Item] = []
    words = None
    for line in lines:
        message, at = line.message or _Message(), line.timestamp.timestamp()
        after_rewind |= line.parent_id not in (None, last_id)
        last_id = line.id
        if line.type == "session":
            session, folder = name(line.id) or "", text(line.cwd)
        elif line.type == "thinking_level_change":
            effort = name(line.thinking_level)
        elif message.role == "user":
            prompt_id, answered = f"{line.id}/{session}", []
            words = first_words(_text_of(message))
            sent.append(Item("user", len(_text_of(message))))
        elif message.role == "toolResult":
            answered.append(name(message.tool_name) or "a tool")
            sent.append(Item("tool_result", len(_text_of(message)), call_id=name(message.tool_call_id)))
        elif message.role == "assistant":
            last = message
        usage = message.usage if message.role == "assistant" else line.usage
        if usage and (usage.counts.prompt or usage.output):
            yield LoggedCall(
                key=f"{line.id}/{at}",  # a fork copies its entries as they are
                harness="pi",
                kind="main" if line.message else "compaction",
                session=session,
                thread="" if line.message else line.id,
                started_at=message.timestamp / 1000 if message.timestamp else at,
                ended_at=at,
                reply=reply_of(usage.counts, last.model, message.response_id),
                seller=name(last.provider),
                is_cut_short=message.stop_reason == "aborted",
                user_prompt_id=prompt_id,
                after_compaction=after_compaction,
                after_rewind=after_rewind,
                after_tools=tuple(answered),
                effort=effort,
                items=sent,
                reply_items=list(_reply_items(message)),
                words=words,
                folder=folder,
            )
            after_compaction, after_rewind, answered, sent = False, False, [], []
        after_compaction |= line.type == "compaction"


def _text_of(message: _Message) -> str:
    return text(message.content) or "".join(text(obj(it).get("text")) for it in items(message.content))


def _reply_items(message: _Message) -> Iterator[Item]:
    for block in map(obj, items(message.content)):
        if block.get("type") == "toolCall":
            arguments = block.get("arguments")
            yield tool_call(name(block.get("name")), name(block.get("id")), arguments, len(str(arguments)))
        elif block.get("type") == "thinking":
            yield Item("thinking", len(text(block.get("thinking"))))
        else:
            yield Item("assistant", len(text(block.get("text"))))
