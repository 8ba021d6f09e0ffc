"""Codex's rollouts. Newer ones log each response with its id; older ones only running token counts."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from msgspec import Raw, Struct

from classifier.cache.blocks import weight
from classifier.carry.items import Item, texts, tool_call
from classifier.json_values import count, items, name, obj, text
from classifier.values import Json, Usage
from ledger.transfer.transcript_rows import LoggedCall, check_counts, check_time, first_words, reply_of

_TIERS = {"fast": "priority", "priority": "priority", "flex": "flex"}


class _Payload(Struct):
    type: Any = None
    id: Any = None
    session_id: Any = None
    forked_from_id: Any = None
    source: Any = None
    cwd: Any = None
    git: Any = None
    model: Any = None
    effort: Any = None
    cli_version: Any = None
    model_provider: Any = None
    service_tier: Any = None
    thread_settings: Any = None
    role: Any = None
    namespace: Any = None
    call_id: Any = None
    content: Any = None
    arguments: Any = None
    input: Any = None
    output: Raw = Raw()
    name: Any = None
    turn_id: Any = None
    root_turn_id: Any = None
    response_id: Any = None
    usage: Any = None
    info: Any = None

    def __post_init__(self) -> None:
        check_counts(self.usage or obj(self.info).get("last_token_usage"))


class Line(Struct):
    timestamp: datetime
    type: str
    payload: _Payload

    def __post_init__(self) -> None:
        check_time(self.timestamp)


class _History(Struct):
    """What has been logged since the last count of tokens."""

    sent: list[Item] = []
    answered: list[str] = []  # the tools that the last reply called, unless the user has spoken since
    words: str | None = None
    reply: list[Item] = []
    results: list[Item] = []  # of this reply's own calls, which some versions log before its count

    def take(self, item: _Payload) -> None:
        kind, call_id = text(item.type), name(item.call_id)
        said = [text(obj(it).get("text")) for it in items(item.content)]
        if kind.endswith("_call"):
            arguments = item.arguments or item.input
            self.reply.append(tool_call(_tool_of(item), call_id, arguments, len(str(arguments))))
        elif kind.endswith("_output"):
            is_early = any(it.call_id == call_id for it in self.reply)
            (self.results if is_early else self.sent).append(
                Item("tool_result", weight(bytes(item.output)), None, call_id)
            )
        elif item.role == "assistant":
            self.reply.append(Item("assistant", sum(map(len, said))))
        elif kind == "message":
            part = "user" if item.role == "user" else "reminder"
            self.sent += (it for words in said for it in texts(part, words, len(words)))
            typed = [words for words in said if part == "user" and not words.startswith(("<", "# AGENTS.md"))]
            if typed:
                self.words, self.answered = first_words(typed[-1]), []

    def next(self) -> "_History":
        return _History(self.results, [it.tool for it in self.reply if it.tool])


def _tool_of(call: _Payload) -> str | None:
    """An MCP server's tools are named as other agents name them."""
    server = text(call.namespace).removesuffix("__")
    return name(f"{server}__{text(call.name)}" if server.startswith("mcp__") else call.name or call.type)


def read(lines: Iterable[Line]) -> Iterator[LoggedCall]:
    """A compaction can come before the first line that names a model, and then takes the next call's."""
    calls, model = list(_calls(lines)), None
    for call in reversed(calls):
        model = call.reply.model = call.reply.model or model
    return iter(calls)


def _calls(lines: Iterable[Line]) -> Iterator[LoggedCall]:
    meta, origin, model, totals, prompt_id = None, "", None, None, None
    effort = version = tier = None
    has_record = after_compaction = after_rewind = False
    history = _History()
    for line in lines:
        payload, found = line.payload, None
        if line.type == "session_meta":
            # A fork replays its ancestors' lines, theirs included, so the last one names the root.
            meta, origin = meta or payload, text(payload.forked_from_id or payload.id)
            version = name(payload.cli_version)
        elif line.type == "turn_context":
            model, prompt_id = name(payload.model) or model, name(payload.root_turn_id or payload.turn_id)
            effort, tier = name(payload.effort), name(payload.service_tier) or tier
        elif applied := obj(payload.thread_settings):
            model, tier = name(applied.get("model")) or model, name(applied.get("service_tier"))
        elif payload.type == "thread_rolled_back":
            after_rewind = True
        elif line.type == "compacted":
            after_compaction, history = True, _History(words=history.words)
        elif line.type == "response_item":
            history.take(payload)
        elif line.type == "token_usage_record":
            found, has_record = (name(payload.response_id), obj(payload.usage)), True
        elif payload.type == "token_count" and (info := obj(payload.info)).get("total_token_usage", totals) != totals:
            found = None if has_record else (None, obj(info.get("last_token_usage")))
            totals, has_record = info["total_token_usage"], False
        if found and (usage := _usage(found[1])).prompt:
            at, about = line.timestamp.timestamp(), meta or _Payload()
            is_subagent = "subagent" in obj(about.source)
            reply = reply_of(usage, payload.model or model, found[0])
            if tier in _TIERS:
                reply.price_context["service_tier"] = _TIERS[tier]
            yield LoggedCall(
                key=found[0] or f"{origin}/{totals}/{usage}",
                harness="codex",
                kind="subagent" if is_subagent else "main",
                session=name(about.session_id or about.id) or "",
                thread="",
                started_at=at,
                ended_at=at,
                reply=reply,
                seller=name(about.model_provider),
                user_prompt_id=prompt_id,
                agent_id=name(about.id) if is_subagent else None,
                after_compaction=after_compaction,
                after_rewind=after_rewind,
                after_tools=tuple(history.answered),
                version=version,
                effort=effort,
                items=history.sent,
                reply_items=history.reply,
                words=history.words,
                folder=text(about.cwd),
                git_branch=name(obj(about.git).get("branch")),
            )
            after_compaction = after_rewind = False
            history = history.next()


def _usage(reported: Json) -> Usage:
    read = count(reported.get("cached_input_tokens")) or 0
    write = count(reported.get("cache_write_input_tokens")) or 0
    return Usage(
        uncached=max(0, (count(reported.get("input_tokens")) or 0) - read - write),
        read=read,
        write=write,
        output=count(reported.get("output_tokens")) or 0,
        reasoning=count(reported.get("reasoning_output_tokens")),
    )
