"""Turns the calls that an agent's transcript logs into rows. It has their usage, but not their prompts."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from classifier.cache.analyst import Analyst
from classifier.cache.lineage import Link
from classifier.cache.logged import Log
from classifier.cache.trace import Place, Since, Trace
from classifier.carry.context import Context, Hash, Step, answered
from classifier.carry.items import Item, with_hidden_thinking
from classifier.carry.logged import next_step, opening_step
from classifier.framing import without_lone_surrogates
from classifier.json_values import count, model_name, name, obj, text
from classifier.sellers import logged_seller
from classifier.tables import Tables
from classifier.values import TTL_SECONDS, Charge, Reply, Usage
from classifier.vocabulary import TURNS
from ledger.prices import Pricer
from ledger.recording.rows import NewRow, new_row
from ledger.row import row_id

_LAST_SECOND = 2**33  # in the year 2242
_WORDS_SHOWN = 80  # characters


class LoggedCall(Struct, kw_only=True):
    key: str  # the same wherever this call is repeated
    harness: str
    kind: str
    session: str
    thread: str  # the calls of one thread continue each other
    started_at: float
    ended_at: float
    reply: Reply
    seller: str | None = None  # as the log names it
    is_cut_short: bool = False  # its output was logged before it ended
    agent_type: str | None = None
    user_prompt_id: str | None = None
    agent_id: str | None = None
    started_agents: list[str] = []
    after_compaction: bool = False
    after_rewind: bool = False
    after_microcompaction: bool = False
    after_tools: tuple[str, ...] = ()
    loaded: str | None = None
    version: str | None = None
    effort: str | None = None
    items: list[Item] = []  # what its prompt has that the call before it neither had nor answered
    reply_items: list[Item] = []
    words: str | None = None  # the first that the user typed to set it off. Like the next two, they are never stored
    title: str | None = None  # of its session
    folder: str | None = None
    git_branch: str | None = None


def decoded[T](lines: Iterable[bytes], shape: type[T], on_bad: Callable[[int], None]) -> Iterator[T]:
    decoder = msgspec.json.Decoder(shape)
    for number, line in enumerate(lines, 1):
        try:
            yield decoder.decode(line)
        except (ValueError, RecursionError):
            try:
                yield decoder.decode(without_lone_surrogates(json.dumps(json.loads(line)).encode()))  # half an emoji
            except (ValueError, RecursionError):
                if line.strip():
                    on_bad(number)


def reply_of(usage: Usage, model: Any, response_id: Any = None) -> Reply:
    return Reply(id=name(response_id), model=model_name(model), charges=[Charge(usage)], opening=usage)


def _project_of(folder: Any) -> str | None:
    return name(text(folder).replace("\\", "/").rpartition("/")[2])


def first_words(typed: str) -> str | None:
    return " ".join(typed[: 4 * _WORDS_SHOWN].split())[:_WORDS_SHOWN] or None


def check_time(moment: datetime | float | None) -> None:
    """A number is in milliseconds."""
    seconds = moment.timestamp() if isinstance(moment, datetime) else (moment or 0) / 1000
    if not 0 <= seconds < _LAST_SECOND:
        raise ValueError("a time is out of range")


def check_counts(usage: Any) -> None:
    """Makes a line with a garbled count a bad line, not a cheaper call."""
    for key, value in obj(usage).items():
        if value is not None and key.endswith("_tokens") and count(value) is None:
            raise ValueError("a token count is not a number")


class _Thread(Struct):
    end: Trace | None = None
    context: Context | None = None
    prompts: list[int] = []
    version: str | None = None

    def log_before(self, call: LoggedCall) -> Log:
        is_upgraded = self.version and call.version and self.version != call.version
        versions = (self.version or "", call.version or "") if is_upgraded else None
        return Log(self.prompts, call.after_microcompaction, versions, call.loaded)

    def step(self, call: LoggedCall, segment_id: str, hashed: Hash) -> Step:
        """`segment_id` is for a new one, should the call need it."""
        before, usage, prompt_id = self.context, call.reply.opening, call.user_prompt_id
        tokens = usage.prompt if usage else 0
        if before is None or call.after_compaction:
            step = opening_step(segment_id, before, call.items, tokens, prompt_id, hashed)
        else:
            step = next_step(segment_id, before, call.items, tokens, prompt_id, hashed)
        step = answered(step, with_hidden_thinking(call.reply_items, call.reply.usage), prompt_id, hashed)
        self.context = step.context
        return step

    def advance(self, call: LoggedCall, trace: Trace) -> None:
        self.end, self.version = trace, call.version
        prompt = trace.usage.prompt if trace.usage else 0
        del self.prompts[bisect_left(self.prompts, prompt) :]  # longer ones belong to a history that is gone
        self.prompts.append(prompt)


def rows_of(
    calls: Iterable[LoggedCall], file_name: str, analyst: Analyst, pricer: Pricer, tag: str | None
) -> Iterator[NewRow]:
    """A fork's file repeats calls and then goes its own way, so each file has segments of its own."""
    tables = analyst.tables
    threads: dict[str, _Thread] = {}
    projects: dict[str, str | None] = {}  # where each session began, since an agent may change its folder
    for call in calls:
        project = projects[call.session] = projects.get(call.session) or _project_of(call.folder)
        thread = threads.get(call.thread) or threads.setdefault(call.thread, _Thread())
        trace = _trace_of(call, thread.end, tables)
        abandoned = thread.end if call.after_rewind else None
        link = Link(thread.end, call.after_compaction, abandoned) if thread.end else None
        analysis = analyst.explain(trace, link, call.reply.diagnosis, thread.log_before(call))
        if call.kind in TURNS:
            analysis.step = thread.step(call, row_id(file_name, trace.id), analyst.hasher.label)
        row = new_row(analysis, call.reply)
        row.source, row.rule, row.outcome = "transcript", "transcript", "ok"
        row.project, row.git_branch, row.tag = project, call.git_branch, tag
        row.lower_bound = call.is_cut_short
        row.started_agents = call.started_agents or None
        if tables.cache_rules(trace.model).binds_thinking and any(it.part == "thinking" for it in call.reply_items):
            row.thinking_is_bound = True
        pricer.price(row)
        if call.kind != "compaction":
            thread.advance(call, trace)
        yield row


def _trace_of(call: LoggedCall, previous: Trace | None, tables: Tables) -> Trace:
    usage, model, call_id = call.reply.opening, call.reply.model, row_id(call.harness, call.key)
    ttl = previous.ttl_seconds if previous else tables.cache_rules(model).ttl_seconds
    if usage and usage.write and tables.cache_rules(model).takes_ttl:
        ttl = TTL_SECONDS["1h" if 2 * usage.write_1h > usage.write else "5m"]
    return Trace(
        id=call_id,
        harness=call.harness,
        kind=call.kind,
        provider=logged_seller(call.seller, model),
        model=model,
        session_id=call.session,
        conversation_id=previous.conversation_id if previous else call_id,
        agent_type=call.agent_type,
        started_at=call.started_at,
        first_byte_at=call.started_at,
        ended_at=call.ended_at,
        since=Since(call.started_at, call.started_at),
        place=Place(call.user_prompt_id, call.agent_id),
        ttl_seconds=ttl,
        usage=usage,
        after_tools=call.after_tools,
        settings={"effort": ("effort", call.effort)} if call.effort else previous.settings if previous else {},
    )
