"""Builds a call's rows of `requests` and of `prompts`."""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from classifier import headers
from classifier.cache.analyst import Analysis
from classifier.cache.blocks import MAX_PARTS
from classifier.cache.diagnosis import provider_agrees
from classifier.cache.layout import NewBlock, blocks_read, layout_of
from classifier.call import Call
from classifier.carry.context import Piece
from classifier.values import Labels, Reply, Usage
from classifier.vocabulary import TURNS
from ledger.row import Pass, Row

_MAX_MARKERS = 100


class Prompt(Struct, kw_only=True, omit_defaults=True):
    request_id: str
    conversation_id: str
    segment_id: str | None = None
    carried_tokens: int | None = None
    reply: Sequence[Piece] = ()
    # The rest is known only where the request was seen.
    account: str | None = None
    cache_key: str | None = None
    base_id: str | None = None
    kept: list[tuple[int, int]] | None = None
    blocks: list[NewBlock] | None = None
    blocks_read: int | None = None
    marked: list[dict[str, int | str]] | None = None  # the `block` and the `ttl` of each marker


class NewRow(Row):
    """A line of the inbox."""

    prompt: Prompt | None = None
    pieces: Sequence[Piece] = ()
    undoes_prune: bool = False


def row_of(call: Call, analysis: Analysis, labels: Labels) -> NewRow:
    exchange, trace, rewrite = call.exchange, analysis.trace, call.exchange.rewrite
    row = new_row(analysis, call.reply)
    row.flow_id, row.source, row.rule = exchange.flow_id, exchange.source, call.identity.rule
    row.host, row.requested_model = (rewrite.route or exchange).host, call.requested_model
    if rewrite.routing:
        row.route_ms, row.fallback_reason = _milliseconds(rewrite.routing.seconds), rewrite.routing.fallback
    row.status, row.outcome, row.unread = exchange.status, call.outcome, call.unread
    row.lower_bound = call.outcome in ("aborted", "truncated") if call.reply.usage else None
    row.project, row.git_branch = labels.project, labels.git_branch
    row.tag, row.run_id = labels.tag, labels.run_id
    row.ttfb_ms = exchange.first_byte_at and _milliseconds(exchange.first_byte_at - exchange.started_at)
    row.duration_ms = _milliseconds(exchange.ended_at - exchange.started_at)
    row.subscription = headers.on_subscription(exchange.host, exchange.request_headers)
    row.rate_limits = headers.rate_limits(exchange.response_headers) or None
    row.cache_retention = call.request.retention
    row.rewrites = ",".join(rewrite.levers) or None
    if rewrite.removed_bytes and trace.usage and trace.size:
        row.removed_tokens = round(rewrite.removed_bytes * trace.usage.prompt / trace.size)
    if len(call.request.parts) > MAX_PARTS:
        row.unread = f"request: more than {MAX_PARTS:,} blocks"
    if call.request.body:
        markers = call.request.markers if rewrite.original_markers is None else rewrite.original_markers
        row.markers = list(markers[:_MAX_MARKERS])
        row.breakpoints, row.breakpoints_1h = len(markers), sum(marker.ttl == "1h" for marker in markers)
    assert row.prompt
    row.prompt = _with_blocks(row.prompt, analysis)
    return row


def _milliseconds(seconds: float) -> float:
    return round(max(0, seconds) * 1000, 1)  # the clock can jump back during a call


def _prompt(analysis: Analysis) -> Prompt:
    trace = analysis.trace
    prompt = Prompt(request_id=trace.id, conversation_id=trace.conversation_id)
    if analysis.step:
        context = analysis.step.context
        prompt.segment_id, prompt.carried_tokens = context.segment_id, context.tokens
        prompt.reply = context.reply if trace.kind in TURNS else ()
    return prompt


def _with_blocks(prompt: Prompt, analysis: Analysis) -> Prompt:
    trace, previous = analysis.trace, analysis.previous
    base = previous if previous and previous.conversation_id == trace.conversation_id else None
    layout = layout_of(base.blocks if base else (), trace.blocks)
    read = blocks_read(trace.blocks, trace.usage.read or 0, trace.usage.prompt) if trace.usage else 0
    return replace(
        prompt,
        account=trace.account,
        cache_key=trace.cache_key,
        base_id=base.id if base and layout.kept else None,
        kept=layout.kept,
        blocks=layout.blocks,
        blocks_read=read,
        marked=[{"block": marker.index, "ttl": marker.ttl} for marker in trace.markers[:_MAX_MARKERS]],
    )


def new_row(analysis: Analysis, reply: Reply) -> NewRow:
    """The columns that every source of calls can fill."""
    trace, reuse = analysis.trace, analysis.reuse
    row = NewRow(
        id=trace.id,
        started_at=datetime.fromtimestamp(trace.started_at, UTC).replace(tzinfo=None),
        session_id=trace.session_id,
        conversation_id=trace.conversation_id,
        previous_id=analysis.previous.id if analysis.previous else None,
        sibling_id=analysis.sibling.id if analysis.sibling else None,
        harness=trace.harness,
        provider=trace.provider,
        model=trace.model,
        kind=trace.kind,
        agent_type=trace.agent_type,
        user_prompt_id=trace.place.user_prompt_id,
        agent_id=trace.place.agent_id,
        parent_request_id=trace.place.parent_request_id,
        renewed_entry=analysis.renewed_entry if analysis.previous else None,
        response_id=reply.id,
        ttl_seconds=trace.ttl_seconds,
        provider_miss_reason=reply.diagnosis,
        provider_agrees=provider_agrees(reply.diagnosis, analysis.miss),
        prefix_change=analysis.prefix_change,
        dropped_features=", ".join(analysis.dropped_features) or None,
        reusable_tokens=reuse.tokens,
        idle_seconds=reuse.idle_seconds and round(reuse.idle_seconds, 3),
        kept_warm=reuse.kept_warm,
        shared_tokens=reuse.shared_tokens,
        shared_idle_seconds=reuse.shared_idle_seconds and round(reuse.shared_idle_seconds, 3),
        shared_with=reuse.shared_with,
    )
    row.prompt, row.pieces = _prompt(analysis), analysis.step.added if analysis.step else ()
    if miss := analysis.miss:
        row.miss_cause = miss.cause.name
        row.miss_location = miss.cause.location
        row.miss_detail = miss.cause.detail
        row.miss_sort = miss.cause.sort
        row.miss_also = ", ".join(miss.also) or None
        row.lost_tokens, row.fix_write_tokens = miss.lost_tokens, miss.fix_write_tokens or None
        row.new_tokens = miss.new_tokens or None
    if trace.predicted:
        row.predicted_prompt_tokens, row.predicted_read_tokens = trace.predicted.prompt, trace.predicted.read
    if predicted := analysis.predicted_miss:
        row.predicted_miss_cause = predicted.cause.name
        row.predicted_miss_detail = predicted.cause.detail
    if usage := reply.usage:
        _add_usage(row, usage, reply)
    return row


def _add_usage(row: Row, usage: Usage, reply: Reply) -> None:
    row.uncached_tokens = usage.uncached
    row.cache_read_tokens = usage.read
    row.cache_write_tokens = usage.write
    row.cache_write_1h_tokens = usage.write_1h
    row.cache_write_12h_tokens = usage.write_12h
    row.output_tokens = usage.output
    row.reasoning_tokens = usage.reasoning
    row.media_tokens = {name: tokens for name, tokens in reply.media_tokens.items() if tokens} or None
    row.web_searches = reply.web_searches
    row.file_searches = reply.file_searches
    row.price_context = ",".join(f"{key}={value}" for key, value in reply.price_context.items()) or None
    if reply.free or reply.cost_usd is not None:
        row.cost_usd, row.cost_source = reply.cost_usd or 0.0, "provider"
    if len(reply.charges) > 1:
        usages = ((it.model, it.usage) for it in reply.charges)
        row.passes = [Pass(model, it.uncached, it.read or 0, it.write, it.write_1h, it.output) for model, it in usages]
