"""Marks and comments each LLM flow in mitmweb and mitmproxy, so that their filters can find it."""

from mitmproxy import ctx, http

from addons.flows import FINDINGS
from addons.record import Record
from classifier.wording import dollars, miss_sentence, safe, tokens, verdict
from ledger.row import Row

_MARKERS = {"HIT": ":white_check_mark:", "MISS": ":x:", "BUILD": ":hammer:", "": ":white_circle:"}
_SHOWN = (
    "id",
    "previous_id",
    "harness",
    "kind",
    "model",
    "session_id",
    "cache_read_tokens",
    "prompt_tokens",
    "cost_usd",
    "miss_cause",
)
_TURNS_SHOWN = 20


class Annotate:
    name = "cacheprof_annotate"

    def __init__(self, record: Record) -> None:
        self._record = record

    def running(self) -> None:
        self._record.listen(self._annotate, ctx.master.addons.get("view") is not None)

    def _annotate(self, row: Row) -> None:
        flow = ctx.master.addons.get("view").get_by_id(row.flow_id)
        if not isinstance(flow, http.HTTPFlow):
            return
        result = verdict(row.miss_cause, row.cache_read_tokens)
        if not (flow.websocket and flow.marked == _MARKERS["MISS"]):  # a socket shows its worst turn
            flow.marked = _MARKERS[result]
        earlier = flow.comment.splitlines()[-_TURNS_SHOWN:] if flow.websocket else []
        flow.comment = "\n".join([*earlier, comment(row, result)])
        flow.metadata[FINDINGS] = {name: getattr(row, name) for name in _SHOWN} | {"comment": comment(row, result)}
        ctx.master.addons.get("view").update([flow])


def comment(row: Row, result: str) -> str:
    usage = f"read {tokens(row.cache_read_tokens)}, written {tokens(row.cache_write_tokens)}"
    parts = [
        f"{row.kind} {result}".strip(),
        f"{usage}, uncached {tokens(row.uncached_tokens)}",
        dollars(row.cost_usd),
    ]
    if result == "MISS":
        parts.append(f"{row.miss_cause}: {miss_sentence(row.miss_detail, row.lost_tokens, row.wasted_usd)}")
    elif row.miss_cause or row.outcome != "ok":
        parts.append(safe(row.miss_cause or row.outcome))
    return " | ".join(parts)
