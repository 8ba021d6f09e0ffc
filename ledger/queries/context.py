"""What fills the context, priced over the turns that carry it. Token counts here are estimates."""

from datetime import datetime

from msgspec import Struct

from classifier.wording import safe
from ledger.queries import totals
from ledger.queries.calls import Calls
from ledger.queries.expressions import USD_PER_FRESH_TOKEN, read_usd

RECENT_CALLS = 20_000  # enough to advise on, and it keeps the time flat on a large ledger
_TRIMMABLE = {"cuttable": "cut_results", "noise": "strip_noise"}
_CARRIED = f"""(
    SELECT conversation_id, harness, part, name, read_tokens + fresh_tokens AS tokens,
           {read_usd("read_tokens")} + fresh_tokens * usd_per_fresh_token AS usd
    FROM (SELECT calls.conversation_id, harness, read_rate, {USD_PER_FRESH_TOKEN} AS usd_per_fresh_token,
                 unnest(fill, recursive := true)
          FROM calls JOIN prompts ON id = request_id))"""


class ContextPart(Struct, frozen=True):
    part: str
    name: str | None
    harness: str | None
    tokens: int
    cost_usd: float

    @property
    def label(self) -> str:
        if self.part == "tool_result":
            return f"{safe(self.name or 'other tool')} results"
        return {"tools": "tool definitions", "system": "system prompt"}.get(self.part, f"{self.part} messages")


class UnusedTool(Struct, frozen=True):
    name: str
    harness: str | None
    tokens: int
    cost_usd: float


class Composition(Struct, frozen=True):
    requests: int
    cost_usd: float
    parts: list[ContextPart]
    unused_tools: list[UnusedTool]
    shaping_savings: dict[str, float]


def composition(calls: Calls) -> Composition:
    dated = calls.where("started_at IS NOT NULL")
    cutoff = dated.column(datetime, f"SELECT started_at FROM calls ORDER BY 1 DESC LIMIT 1 OFFSET {RECENT_CALLS}")
    if cutoff:
        calls = calls.where(f"started_at > '{cutoff[0]}'")
    parts = calls.rows(
        ContextPart,
        f"""SELECT part, name, mode(harness) AS harness, sum(tokens) AS tokens, coalesce(sum(usd), 0) AS cost_usd
            FROM {_CARRIED} GROUP BY ALL ORDER BY cost_usd DESC, tokens DESC""",
    )
    unused, extent = _unused_tools(calls) if parts else [], totals.extent(calls)
    savings = {"drop_tools": sum((it.cost_usd for it in unused), 0.0)} | dict.fromkeys(_TRIMMABLE.values(), 0.0)
    savings |= {_TRIMMABLE[it.part]: it.cost_usd for it in parts if it.part in _TRIMMABLE}
    shown = [it for it in parts if it.part not in _TRIMMABLE]
    return Composition(extent.requests, extent.cost_usd or 0.0, shown, unused, savings)


def _unused_tools(calls: Calls) -> list[UnusedTool]:
    """Each takes its share, by size, of what its conversations paid for tool definitions."""
    return calls.rows(
        UnusedTool,
        f"""WITH own AS MATERIALIZED (
                SELECT conversation_id, tools_called,
                       list_filter(blocks, lambda block: block.type IN ('tool', 'tool_use')) AS blocks
                FROM prompts WHERE conversation_id IN (SELECT conversation_id FROM calls)),
            blocks AS (SELECT conversation_id, unnest(blocks, recursive := true) FROM own),
            called AS (SELECT unnest(tools_called) AS name FROM own
                       UNION SELECT name FROM blocks WHERE type = 'tool_use'),
            defined AS (
                SELECT conversation_id, name, max(size) AS size,
                       max(size) / sum(max(size)) OVER (PARTITION BY conversation_id) AS share
                FROM blocks WHERE type = 'tool' GROUP BY conversation_id, name),
            paid AS (SELECT conversation_id, any_value(harness) AS harness, sum(usd) AS usd, median(tokens) AS tokens
                     FROM {_CARRIED} WHERE part = 'tools' GROUP BY 1)
            SELECT name, mode(harness) AS harness, round(least(max(size), median(share * tokens)))::BIGINT AS tokens,
                   coalesce(sum(share * usd), 0) AS cost_usd
            FROM defined JOIN paid USING (conversation_id) ANTI JOIN called USING (name)
            WHERE name IS NOT NULL GROUP BY name ORDER BY cost_usd DESC, name""",
    )
