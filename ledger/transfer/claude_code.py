"""Claude Code's transcripts. A reply has one line for each content block, and each repeats its usage."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct, field

from classifier.carry.items import Item, texts
from classifier.dialects.anthropic import bill, read_diagnosis
from classifier.json_values import items, model_name, name, obj, text
from classifier.values import Json, Reply
from ledger.transfer.claude_code_content import Block, Content, blocks_in, reply_items, sent_items, typed_text
from ledger.transfer.transcript_rows import LoggedCall, check_counts, check_time, first_words

_LONGEST_CALL = 900  # seconds
_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_LOADS = {"Skill": "a skill", "ToolSearch": "a tool"}


class _Message(Struct):
    id: str | None = None
    content: Content = None
    model: str | None = None
    usage: Json | None = None
    diagnostics: Json | None = None


class _Attachment(Struct):
    type: Any = None
    content: Any = None
    source: Any = None
    sent: Any = None
    came: Any = None


class _ToolResult(Struct, rename="camel"):
    agent_id: Any = None


class _Progress(Struct, rename="camel"):
    agent_id: Any = None
    message: "Line | str | None" = None


class Line(Struct, rename="camel"):
    type: str = ""
    subtype: str | None = None
    timestamp: datetime | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    session_id: str | None = None
    request_session_id: str | None = None  # on a line that a fork copied
    request_id: str | None = None
    is_sidechain: bool | None = None
    agent_id: str | None = None
    attribution_agent: str | None = None
    source_tool_assistant_uuid: str | None = field(name="sourceToolAssistantUUID", default=None)
    tool_use_result: _ToolResult | list[Any] | str | float | bool | None = None
    prompt_id: str | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    ai_title: Any = None
    custom_title: Any = None
    version: Any = None
    effort: Any = None
    cwd: str | None = None
    git_branch: str | None = None
    message: _Message | None = None
    attachment: _Attachment | None = None
    data: _Progress | list[Any] | str | None = None
    parent_tool_use_id: str | None = field(name="parentToolUseID", default=None)

    def __post_init__(self) -> None:
        check_time(self.timestamp)
        if self.message and self.message.usage:
            check_counts(self.message.usage)
            if self.timestamp is None:
                raise ValueError("a reply has no time")


class _Thread(Struct):
    asked_at: float = 0.0
    after_tool: bool = False
    after_compaction: bool = False
    after_microcompaction: bool = False
    after_rewind: bool = False
    called: list[str] = []  # the tools that the last reply called
    items: list[Item] = []
    words: str | None = None
    last_call: LoggedCall | None = None
    model: str | None = None  # of the side call that is awaiting its result
    user_prompt_id: str | None = None

    def take_message(self, line: Line, at: float, follows: LoggedCall | None) -> None:
        self.asked_at = at
        is_result = line.source_tool_assistant_uuid is not None or line.tool_use_result is not None
        self.after_tool = is_result or (self.after_tool and bool(line.is_meta))  # such as a skill's text
        is_typed = not (self.after_tool or line.is_meta or line.is_compact_summary or line.is_sidechain)
        blocks = blocks_in(line.message.content if line.message else None)
        self.items += sent_items(
            blocks, "summary" if line.is_compact_summary else "reminder" if line.is_meta else "user"
        )
        if not (line.is_meta or line.is_compact_summary):
            self.words = first_words(typed_text(blocks)) or self.words
        if is_typed and follows:
            self.after_rewind = follows is not self.last_call
        self.user_prompt_id = name(line.prompt_id or (line.uuid if is_typed else None)) or self.user_prompt_id


def read(lines: Iterable[Line]) -> Iterator[LoggedCall]:
    calls: dict[str, LoggedCall] = {}
    last_lines: dict[str, _Message] = {}  # of each call, which has its final counts
    by_line: dict[str | None, LoggedCall] = {}  # the last call at or before each line, along its parents
    threads: dict[str, _Thread] = {}
    tool_uses: dict[str | None, tuple[LoggedCall, Block]] = {}
    generated_title = custom_title = None
    for outer in lines:
        generated_title, custom_title = outer.ai_title or generated_title, outer.custom_title or custom_title
        if outer.uuid and (before := by_line.get(outer.parent_uuid)):
            by_line[outer.uuid] = before
        line = _subagents_line(outer, tool_uses.get(outer.parent_tool_use_id)) or outer
        if line.timestamp is None:
            continue
        at, key = line.timestamp.timestamp(), (line.agent_id or "sidechain") if line.is_sidechain else ""
        thread = threads.get(key) or threads.setdefault(key, _Thread())
        if line.type == "user":
            thread.take_message(line, at, by_line.get(line.uuid))
            parent = by_line.get(line.source_tool_assistant_uuid or line.parent_uuid)
            if parent and isinstance(line.tool_use_result, _ToolResult) and name(line.tool_use_result.agent_id):
                _note_subagent(parent, line.tool_use_result.agent_id)
        elif line.subtype == "compact_boundary":
            thread.after_compaction, thread.items = True, []
        elif line.attachment and line.attachment.type == "skill_listing":
            listing = f"skills are available\n{text(line.attachment.content)}"
            thread.items += texts("reminder", listing, len(listing))
        elif line.subtype == "microcompact_boundary":
            thread.after_microcompaction = True
        elif line.attachment and line.attachment.sent:
            thread.model = name(obj(line.attachment.sent).get("model"))
        elif (logged := _reply_in(line, thread)) is not None:
            call_key = logged.id or line.request_id or line.uuid or str(at)
            if call_key not in calls:
                calls[call_key] = _call(call_key, line, at, key, thread, logged)
                threads[key] = _Thread(user_prompt_id=thread.user_prompt_id, last_call=calls[call_key])
            call, last_lines[call_key] = calls[call_key], logged
            call.ended_at, call.is_cut_short = at, line is not outer
            blocks = blocks_in(logged.content)
            call.reply_items += reply_items(blocks)
            for block in blocks:
                if name(block.name):
                    threads[key].called.append(block.name)
                    tool_uses[name(block.id)] = call, block
            if line.uuid:
                by_line[line.uuid] = call
    title = first_words(text(custom_title or generated_title))
    for call in calls.values():
        call.title, last = title, last_lines[call.key]
        call.reply.diagnosis = read_diagnosis(last.diagnostics)
        bill(call.reply, last.usage or {})
    return iter(calls.values())


def _subagents_line(line: Line, started_by: tuple[LoggedCall, Block] | None) -> Line | None:
    """Some versions copy a subagent's lines into its parent's transcript, as progress."""
    if not (isinstance(line.data, _Progress) and isinstance(inner := line.data.message, Line)):
        return None
    inner.is_sidechain, inner.agent_id = True, name(line.data.agent_id or line.parent_tool_use_id)
    inner.session_id, inner.cwd, inner.git_branch = line.session_id, line.cwd, line.git_branch
    if inner.type == "user":
        inner.source_tool_assistant_uuid = inner.source_tool_assistant_uuid or ""
    if started_by and inner.agent_id:
        parent, tool_use = started_by
        _note_subagent(parent, inner.agent_id)
        inner.attribution_agent = name(tool_use.arguments.get("subagent_type"))
    return inner


def _note_subagent(parent: LoggedCall, agent_id: str) -> None:
    if agent_id not in parent.started_agents:
        parent.started_agents.append(agent_id)


def _reply_in(line: Line, thread: _Thread) -> _Message | None:
    """None also for a line that Claude Code made up, and for a fork's copy with its counts cleared."""
    message = line.message if line.type == "assistant" else None
    if line.attachment and line.attachment.came:
        model = thread.model or (thread.last_call.reply.model if thread.last_call else None)
        message = _Message(model=model, usage=obj(obj(line.attachment.came).get("usage")))
    return message if message and message.usage and _has_counts(message.usage) else None


def _has_counts(usage: Json) -> bool:
    passes = items(usage.get("iterations")) or [usage]
    return any(map(obj(passes[0]).get, _COUNTS))


def _call(key: str, line: Line, at: float, thread_key: str, thread: _Thread, message: _Message) -> LoggedCall:
    """Still without its counts."""
    kind = "subagent" if line.is_sidechain else "main"
    if line.attachment and line.attachment.came:
        kind, thread_key = "compaction" if line.attachment.source == "compact" else "unknown", line.uuid or ""
    return LoggedCall(
        key=key,
        harness="claude-code",
        kind=kind,
        session=name(line.request_session_id or line.session_id) or "",
        thread=thread_key,
        started_at=thread.asked_at if 0 <= at - thread.asked_at <= _LONGEST_CALL else at,
        ended_at=at,
        reply=Reply(id=name(message.id), model=model_name(message.model)),
        agent_type=name(line.attribution_agent) if kind == "subagent" else None,
        user_prompt_id=thread.user_prompt_id,
        agent_id=name(line.agent_id) if kind == "subagent" else None,
        after_compaction=thread.after_compaction,
        after_microcompaction=thread.after_microcompaction,
        after_rewind=thread.after_rewind,
        after_tools=tuple(thread.called or ["a tool"]) if thread.after_tool else (),
        loaded=next((_LOADS[tool] for tool in thread.called if tool in _LOADS), None),
        version=name(line.version),
        effort=name(line.effort),
        items=thread.items,
        words=thread.words,
        folder=line.cwd,
        git_branch=name(line.git_branch),
    )
