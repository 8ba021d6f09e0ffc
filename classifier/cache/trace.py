"""What we remember of a call in order to explain the next one. It holds no text."""

import re
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from classifier import headers
from classifier.cache.blocks import MAX_PARTS, Block, Fingerprinter, canonical, with_held_history
from classifier.call import Call
from classifier.carry.context import Context
from classifier.tables import CacheRules
from classifier.values import KEEPWARM, TTL_SECONDS, Marker, Usage

# "24h" is a maximum. Measured, such entries are gone after an hour.
_RETENTION_SECONDS = TTL_SECONDS | {"in_memory": TTL_SECONDS["5m"], "24h": TTL_SECONDS["1h"]}


class Place(Struct, frozen=True):
    user_prompt_id: str | None = None
    agent_id: str | None = None
    parent_request_id: str | None = None


class Since(Struct):
    """What later calls have done to a call. It is the only part of a trace that changes."""

    used_at: float  # when its cache entry was last written or read
    needed_at: float  # the same, leaving out our own keep-warm pings
    continued: bool = False
    compacted: bool = False
    cached_if_fixed: int = 0  # the tokens whose write has been set against waste already


class Sketch(Struct, frozen=True):
    """Of the prompt with which a conversation opened. See sketch.py."""

    hashes: bytes
    anchors: tuple[int, ...]  # a sample that a similar prompt is likely to share
    turns: int


class Trace(Struct, kw_only=True, frozen=True, eq=False, omit_defaults=True):
    id: str
    harness: str
    kind: str
    provider: str
    dialect: str | None = None
    model: str | None
    requested_model: str | None = None
    response_id: str | None = None
    session_id: str = ""
    conversation_id: str = ""
    thread: str | None = None  # the session and agent ids that the client sent
    agent_type: str | None = None
    run_id: str | None = None
    place: Place = Place()

    started_at: float
    first_byte_at: float
    ended_at: float
    ttl_seconds: int
    usage: Usage | None = None  # of the prompt as sent
    predicted: Usage | None = None  # the same, from the requests alone
    inflated: bool = False
    server_edit: str | None = None  # what the provider says that it cleared from the prompt
    is_ping: bool = False
    is_routed: bool = False  # its server was sent another prompt than this, so we cannot judge its cache
    after_tools: tuple[str, ...] = ()  # whose results it brings, where there are no blocks to tell

    blocks: tuple[Block, ...] = ()  # none when the prompt is out of sight, as in a transcript
    digests: tuple[int, ...] = ()
    head: int = 0  # how many blocks are tools and system prompt
    size: int = 0
    turns: int = 0  # assistant messages
    summary: int | None = None  # the digest of the block with which a compaction replaced the history
    has_gaps: bool = False  # built from deltas, so the model's own replies are missing
    markers: tuple[Marker, ...] = ()
    entries: tuple[int, ...] = ()  # after how many of its blocks the cache should hold an entry
    sketch: Sketch | None = None
    context: Context | None = None
    needs_markers: bool = False
    calls: dict[str, str] = {}  # the tools that the reply called, by call id

    settings: dict[str, tuple[str, str]] = {}  # path and value by name
    account: str = ""
    upstream: str | None = None  # the host that a router chose
    credential: str = ""
    cache_key: str | None = None
    attribution: str | None = None  # where it may be part of the cached prefix
    field_order: str = ""
    betas: tuple[str, ...] = ()

    since: Since

    @property
    def history(self) -> tuple[int, ...]:
        return self.digests[self.head :]

    @property
    def cached_blocks(self) -> int:
        """How many blocks its cache entry covers."""
        if self.needs_markers and self.markers:
            return max(marker.index for marker in self.markers) + 1
        return len(self.blocks)

    @property
    def is_agent(self) -> bool:
        return self.harness != "unknown"

    def settings_under(self, rules: CacheRules) -> dict[str, str]:
        """The value of each setting that is part of the cache's identity."""
        values = rules.defaults | {name: value for name, (_, value) in self.settings.items()}
        return {name: values.get(name, "unset") for name in rules.settings if name not in rules.ignores}

    def is_warm_at(self, time: float) -> bool:
        return time - self.since.used_at <= self.ttl_seconds

    def tokens_in(self, blocks: Sequence[Block]) -> int:
        return self.tokens_of(sum([block.size for block in blocks]))

    def tokens_of(self, size: int) -> int:
        """An estimate: the provider counts only the whole prompt, so it is shared out by size."""
        return round(self.usage.prompt * size / self.size) if self.usage and self.size else 0


def trace_of(call_id: str, call: Call, rules: CacheRules, hasher: Fingerprinter, parent: Trace | None) -> Trace:
    """`parent` is the call that this one names as the one before it."""
    exchange, request, identity = call.exchange, call.request, call.identity
    sent = exchange.request_headers
    key = request.cache_key or (None if rules.explicit else headers.routing_key(sent))
    attribution = None if exchange.host == "api.anthropic.com" else request.attribution
    trace = Trace(
        id=call_id,
        harness=identity.harness,
        kind=identity.kind,
        provider=call.provider,
        dialect=call.dialect,
        model=call.model,
        requested_model=call.requested_model,
        response_id=request.conversation or call.reply.id,
        thread=identity.session and f"{identity.session}/{identity.agent or ''}",
        agent_type=identity.agent_type,
        run_id=exchange.labels.run_id if exchange.labels else None,
        started_at=exchange.started_at,
        first_byte_at=exchange.first_byte_at or exchange.ended_at,
        ended_at=exchange.ended_at,
        since=Since(exchange.started_at, exchange.started_at),
        ttl_seconds=_lifetime(call, rules),
        usage=call.reply.opening,
        inflated=call.reply.inflated,
        server_edit=call.reply.server_edit,
        upstream=call.reply.upstream,
        is_ping=KEEPWARM in exchange.rewrite.levers,
        is_routed=exchange.rewrite.route is not None,
        markers=tuple(request.markers),
        needs_markers=rules.explicit or request.markers_required,
        calls={out.call_id: out.name for out in call.reply.outputs if out.call_id and out.name},
        settings={name: (it.path, _shown(it.value, hasher)) for name, it in request.settings.items()},
        account=hasher.label(headers.account(sent, exchange.response_headers)),
        credential=hasher.label(headers.credential(sent)),
        cache_key=key and hasher.label(key),
        attribution=attribution and hasher.label(attribution),
        field_order=",".join(field for field in request.body if field in ("tools", "system", "messages")),
        betas=headers.betas(sent),
    )
    lacks_parent = parent is None and not request.conversation  # which is named from its first request on
    is_orphan_delta = request.delta and (lacks_parent or (parent and parent.has_gaps and not parent.blocks))
    if len(request.parts) > MAX_PARTS or is_orphan_delta:
        return replace(trace, has_gaps=request.delta)
    blocks = hasher.blocks(request.parts)
    summary = None if identity.summary_at is None else blocks[identity.summary_at].digest
    if request.delta and parent:
        trace = _after_held_history(trace, blocks, parent)
        blocks = trace.blocks
    return replace(
        trace,
        blocks=blocks,
        summary=summary,
        turns=trace.turns if trace.has_gaps else _replies_in(blocks),
        digests=tuple([block.digest for block in blocks]),
        head=next((index for index, block in enumerate(blocks) if block.section == "messages"), len(blocks)),
        size=sum([block.size for block in blocks]),
    )


def _replies_in(blocks: Sequence[Block]) -> int:
    return [role for role, _ in groupby(blocks, attrgetter("role"))].count("assistant")


def _after_held_history(trace: Trace, sent: tuple[Block, ...], parent: Trace) -> Trace:
    """Puts the history that the provider holds in front of a delta's own blocks."""
    own = [replace(block, name=block.name or parent.calls.get(block.call_id or "")) for block in sent]
    own_head = [block for block in own if block.section != "messages"]
    blocks = with_held_history(parent.blocks, own)
    shift = len(blocks) - len(own)
    markers = (it if it.index < len(own_head) else replace(it, index=it.index + shift) for it in trace.markers)
    has_reply = parent.kind != "prewarm"
    turns = parent.turns + 1 if has_reply else parent.turns
    return replace(trace, blocks=blocks, markers=tuple(markers), turns=turns, has_gaps=parent.has_gaps or has_reply)


def _lifetime(call: Call, rules: CacheRules) -> int:
    """Of the entry at the end of the prompt. What was billed outranks what was asked for."""
    usage, markers = call.reply.opening, call.request.markers
    if rules.explicit and usage and 0 < usage.write == usage.write_1h:
        return TTL_SECONDS["1h"]
    if markers and (rules.explicit or call.request.markers_required):
        return TTL_SECONDS.get(max(markers, key=lambda marker: marker.index).ttl, rules.ttl_seconds)
    return _RETENTION_SECONDS.get(call.request.retention or "", rules.ttl_seconds)


def _shown(value: Any, hasher: Fingerprinter) -> str:
    """A setting's value if it is a plain keyword or number, and otherwise its hash."""
    if type(value) in (str, int) and re.fullmatch(r"[a-z_]{1,12}|\d{1,7}", str(value)):
        return str(value)
    return "#" + hasher.label(canonical(value).decode())[:8]
