"""Marks and comments each LLM flow in mitmweb and mitmproxy, so that their filters can find it.

A flow's findings keep the comment and the marker that we gave it. Whatever else it has is the user's, and stays.
"""

from typing import Any

from mitmproxy import ctx, http

from addons.flows import FINDINGS
from addons.record import Record
from classifier.wording import dollars, failure_sentence, miss_sentence, plural, safe, tokens, verdict
from ledger.row import Row

# A WebSocket gets the first that any of its turns has.
MARKERS = {
    "MISS": ":x:",
    "FAILED": ":warning:",
    "HIT": ":white_check_mark:",
    "BUILD": ":hammer:",
    "": ":white_circle:",
}
_KEPT_FIELDS = (
    "id",
    "previous_id",
    "sibling_id",
    "response_id",
    "harness",
    "kind",
    "model",
    "session_id",
    "cache_read_tokens",
    "prompt_tokens",
    "cost_usd",
    "miss_cause",
)


class Annotate:
    name = "cacheprof_annotate"

    def __init__(self, record: Record) -> None:
        self._record = record

    def running(self) -> None:
        self._record.listen(self._annotate, ctx.master.addons.get("view") is not None)
        if "web_columns" in ctx.options and not ctx.options.has_changed("web_columns"):
            columns = list(ctx.options.web_columns)
            columns.insert(columns.index("path"), "comment")
            ctx.options.update(web_columns=columns)

    def _annotate(self, row: Row) -> None:
        view = ctx.master.addons.get("view")
        flow = view.get_by_id(row.flow_id)
        if not isinstance(flow, http.HTTPFlow):
            return
        if flow.websocket is None:
            annotate_call(flow, row)
            return
        annotate_socket(flow, row)
        # A saved turn keeps its findings. Its socket may since have dropped the messages that they rest on.
        if (turn := view.get_by_id(row.id)) and FINDINGS not in turn.metadata:
            annotate_call(turn, row)


def annotate_call(flow: http.HTTPFlow, row: Row) -> None:
    findings = {name: getattr(row, name) for name in _KEPT_FIELDS}
    _write(flow, _comment(row), MARKERS[_verdict(row)], findings)


def annotate_socket(flow: http.HTTPFlow, row: Row) -> None:
    turns = flow.metadata.get(FINDINGS, {}).get("turns", {})
    turns.setdefault(row.id, [_verdict(row), row.cost_usd])
    results = [result for result, _ in turns.values()]
    costs = [cost for _, cost in turns.values() if cost is not None]
    counts = f"{plural(len(turns), 'turn')}, {results.count('MISS')} missed, {results.count('FAILED')} failed"
    cost = dollars(sum(costs) if costs else None, is_partial=len(costs) < len(turns))
    marker = next(marker for result, marker in MARKERS.items() if result in results)
    _write(flow, f"socket: {counts} | {cost} | each turn has a row of its own", marker, {"turns": turns})


def _write(flow: http.HTTPFlow, comment: str, marker: str, findings: dict[str, Any]) -> None:
    earlier = flow.metadata.get(FINDINGS, {})
    if "comment" in earlier and flow.comment:
        flow.comment = flow.comment.replace(earlier["comment"], comment, 1)
    else:
        flow.comment = f"{comment} | {flow.comment}" if flow.comment else comment
    if _is_our_marker(flow.marked, earlier):
        flow.marked = marker
    flow.metadata[FINDINGS] = findings | {"comment": comment, "marker": marker}
    ctx.master.addons.get("view").update([flow])


def _is_our_marker(marker: str, earlier: dict[str, Any]) -> bool:
    if earlier and "marker" not in earlier:  # saved by a version that did not keep it
        return marker in MARKERS.values()
    return bool(marker == earlier.get("marker", ""))


def _verdict(row: Row) -> str:
    return verdict(row.miss_cause, row.cache_read_tokens, row.outcome)


def _comment(row: Row) -> str:
    """The documented filters rely on the words before the first bar, and the flow list has room for little more."""
    result, failure = _verdict(row), failure_sentence(row.outcome, row.status)
    heading = [row.kind]
    if result != "FAILED":
        heading += [result, row.miss_cause or ""]
    if failure:
        heading += ["FAILED", row.outcome or ""]
    parts = [" ".join(filter(None, heading))]
    if row.uncached_tokens is None:
        parts.append("no usage reported")
    else:
        cached = f"read {tokens(row.cache_read_tokens)}, written {tokens(row.cache_write_tokens)}"
        parts.append(f"{cached}, uncached {tokens(row.uncached_tokens)}")
        parts.append("no price" if row.cost_usd is None else dollars(row.cost_usd))
    if result == "MISS":
        parts.append(miss_sentence(row.miss_detail, row.lost_tokens, row.wasted_usd))
    if failure:
        parts.append(failure)
    if row.unread:
        parts.append(f"unread: {safe(row.unread)}")
    return " | ".join(parts)
