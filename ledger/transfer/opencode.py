"""OpenCode's messages, from its database or from the files that it kept before. Each reply is one call."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from classifier.carry.items import Item, tool_call
from classifier.framing import parse
from classifier.json_values import Count, name, obj, text
from classifier.values import Json, Unreadable, Usage
from ledger.errors import UserError
from ledger.transfer.transcript_rows import LoggedCall, check_time, decoded, reply_of

_MESSAGES = """SELECT CAST(iif(json_valid(data), json_set(data, '$.id', id), data) AS BLOB)
               FROM message WHERE session_id = ? ORDER BY time_created, id"""
_PARTS = "SELECT message_id, CAST(data AS BLOB) FROM part WHERE session_id = ? ORDER BY id"


class _Session(Struct):
    id: str
    parent_id: str | None = field(name="parentID", default=None)
    directory: str | None = None


class _Cache(Struct):
    read: Count = 0
    write: Count = 0


class _Tokens(Struct):
    input: Count = 0
    output: Count = 0
    reasoning: Count = 0
    total: Count | None = None
    cache: _Cache = field(default_factory=_Cache)


class _Times(Struct):
    """In milliseconds."""

    created: float

    def __post_init__(self) -> None:
        check_time(self.created)


class _Message(Struct):
    id: str
    time: _Times
    role: Any = None
    prompt_id: Any = field(name="parentID", default=None)
    model: Any = field(name="modelID", default=None)
    provider: Any = field(name="providerID", default=None)
    agent: Any = None
    summary: Any = None  # true of a compaction
    finish: Any = None
    tokens: _Tokens | None = None
    said: list[Item] = []  # these two are filled in from its parts
    results: list[Item] = []

    def take(self, part: Json) -> None:
        state, call_id = obj(part.get("state")), name(part.get("callID"))
        if part.get("type") == "tool":
            arguments = state.get("input")
            self.said.append(tool_call(name(part.get("tool")), call_id, arguments, len(str(arguments))))
            self.results.append(Item("tool_result", len(text(state.get("output"))), call_id=call_id))
        elif words := text(part.get("text")):
            self.said.append(Item("thinking" if part.get("type") == "reasoning" else "assistant", len(words)))


def read_database(path: Path, on_bad: Callable[[int], None]) -> Iterator[LoggedCall]:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
            sessions = {row[0]: _Session(*row) for row in db.execute("SELECT id, parent_id, directory FROM session")}
            for session in sessions.values():
                lines = (data for (data,) in db.execute(_MESSAGES, [session.id]))
                messages = {it.id: it for it in decoded(lines, _Message, on_bad)}
                for message_id, part in db.execute(_PARTS, [session.id]):
                    with suppress(KeyError, Unreadable):
                        messages[message_id].take(obj(parse(part)))
                yield from _calls(session, _root_of(session, sessions), messages.values())
    except sqlite3.Error as error:
        raise UserError(f"not readable as OpenCode's database: {error}") from error


def read_stored_session(path: Path, on_bad: Callable[[int], None]) -> Iterator[LoggedCall]:
    """`path` is storage/session/PROJECT/ID.json, and its messages are in storage/message/ID."""
    try:
        session = msgspec.json.decode(path.read_bytes(), type=_Session)
    except ValueError as error:
        raise UserError(f"not an OpenCode session: {error}") from error
    files = sorted((path.parents[2] / "message" / path.stem).glob("*.json"))
    messages = decoded((file.read_bytes() for file in files), _Message, on_bad)
    yield from _calls(session, session.parent_id or session.id, sorted(messages, key=lambda it: it.time.created))


def _root_of(session: _Session, sessions: dict[str, _Session]) -> str:
    for _ in sessions:  # which ends a loop of parents too
        if session.parent_id not in sessions:
            break
        session = sessions[session.parent_id]
    return session.parent_id or session.id


def _calls(session: _Session, root: str, messages: Iterable[_Message]) -> Iterator[LoggedCall]:
    previous: _Message | None = None
    sent: list[Item] = []
    for message in messages:
        if message.role == "user":
            sent.append(Item("user", sum(it.size for it in message.said)))
        if message.tokens is None or not (usage := _usage(message.tokens)).prompt:
            continue
        kind = "compaction" if message.summary is True else "subagent" if session.parent_id else "main"
        yield LoggedCall(
            key=f"{message.time.created}/{usage}",  # a fork gives its copies new ids
            harness="opencode",
            kind=kind,
            session=name(root) or "",
            thread=message.id if kind == "compaction" else session.id,
            started_at=message.time.created / 1000,
            ended_at=message.time.created / 1000,  # its own end includes the tools that it ran
            reply=reply_of(usage, message.model),
            seller=name(message.provider),
            agent_type=name(message.agent) if session.parent_id else None,
            user_prompt_id=None if session.parent_id else name(message.prompt_id),
            agent_id=name(session.id) if session.parent_id else None,
            after_compaction=previous is not None and previous.summary is True,
            after_tools=("a tool",) if previous and previous.finish == "tool-calls" else (),
            items=sent,
            reply_items=message.said,
            folder=session.directory,
        )
        previous, sent = message, list(message.results)


def _usage(tokens: _Tokens) -> Usage:
    cache = tokens.cache
    is_in_output = tokens.total == tokens.input + cache.read + cache.write + tokens.output  # as older versions had it
    output = tokens.output if is_in_output else tokens.output + tokens.reasoning
    return Usage(uncached=tokens.input, read=cache.read, write=cache.write, output=output, reasoning=tokens.reasoning)
