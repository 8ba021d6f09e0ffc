"""Builds the row for a call that crossed the wire."""

from classifier import headers
from classifier.cache.analyst import Analysis
from classifier.cache.blocks import MAX_PARTS
from classifier.cache.context import blocks_read, fill_of
from classifier.cache.layout import layout_of
from classifier.call import Call
from classifier.values import Labels
from ledger.row import Breakpoint, Marked, Prompt, Row, new_row

_MAX_MARKERS = 100


def row_of(call: Call, analysis: Analysis, labels: Labels) -> Row:
    exchange, trace, rewrite = call.exchange, analysis.trace, call.exchange.rewrite
    row = new_row(analysis, call.reply)
    row.flow_id, row.source, row.rule = exchange.flow_id, exchange.source, call.identity.rule
    row.status, row.outcome, row.unread = exchange.status, call.outcome, call.unread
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
        row.markers = [Breakpoint(marker.path, marker.ttl) for marker in markers[:_MAX_MARKERS]]
        row.breakpoints, row.breakpoints_1h = len(markers), sum(marker.ttl == "1h" for marker in markers)
    row.prompt = _prompt(call, analysis)
    return row


def _milliseconds(seconds: float) -> float:
    return round(max(0, seconds) * 1000, 1)  # the clock can jump back during a call


def _prompt(call: Call, analysis: Analysis) -> Prompt:
    trace, previous = analysis.trace, analysis.previous
    base = previous if previous and previous.conversation_id == trace.conversation_id else None
    layout = layout_of(base.blocks if base else (), trace.blocks)
    read = blocks_read(trace.blocks, trace.usage.read or 0, trace.usage.prompt) if trace.usage else 0
    return Prompt(
        request_id=trace.id,
        conversation_id=trace.conversation_id,
        account=trace.account,
        cache_key=trace.cache_key,
        base_id=base.id if base and layout.kept else None,
        kept=layout.kept,
        blocks=layout.blocks,
        blocks_read=read,
        marked=[Marked(marker.index, marker.ttl) for marker in trace.markers[:_MAX_MARKERS]],
        fill=fill_of(trace, read),
        tools_called=sorted({output.name for output in call.reply.outputs if output.name}),
    )
