"""Pi's sessions: a header, and then a tree of entries."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct, field

from classifier.json_values import Count, name
from classifier.values import Usage
from ledger.transfer.transcript_rows import LoggedCall, project_of, reply_of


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


def read(lines: Iterable[Line]) -> Iterator[LoggedCall]:
    session, project, prompt_id, effort, last_id = "", None, None, None, None
    last = _Message()
    after_compaction = after_rewind = False
    answered: list[str] = []
    for line in lines:
        message, at = line.message or _Message(), line.timestamp.timestamp()
        after_rewind |= line.parent_id not in (None, last_id)
        last_id = line.id
        if line.type == "session":
            session, project = name(line.id) or "", project_of(line.cwd)
        elif line.type == "thinking_level_change":
            effort = name(line.thinking_level)
        elif message.role == "user":
            prompt_id, answered = f"{session}/{line.id}", []
        elif message.role == "toolResult":
            answered.append(name(message.tool_name) or "a tool")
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
                project=project,
            )
            after_compaction, after_rewind, answered = False, False, []
        after_compaction |= line.type == "compaction"
