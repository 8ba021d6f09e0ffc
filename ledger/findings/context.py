"""What fills the context, priced over the turns that carry it. Token counts here are estimates."""

from ledger.findings.calls import FRESH_RATE, Calls, Record

RECENT_CALLS = 20_000  # enough to advise on, and it keeps the time flat on a large ledger
_TRIMMABLE = {"cuttable": "cut_results", "noise": "strip_noise"}


def composition(calls: Calls) -> Record:
    cutoff = calls.rows(f"SELECT started_at FROM calls ORDER BY started_at DESC LIMIT 1 OFFSET {RECENT_CALLS}")
    calls = calls.where(f"started_at > '{cutoff[0]['started_at']}'") if cutoff else calls
    carried = f"""(
        SELECT conversation_id, harness, part, name, read_tokens + fresh_tokens AS tokens,
               (read_tokens * read_rate + fresh_tokens * fresh_rate) / 1e6 AS usd
        FROM (SELECT calls.conversation_id, harness, read_rate, {FRESH_RATE} AS fresh_rate,
                     unnest(fill, recursive := true)
              FROM calls JOIN prompts ON id = request_id))"""
    parts = calls.rows(
        f"""SELECT part, name, mode(harness) AS harness, sum(tokens) AS tokens, coalesce(sum(usd), 0) AS cost_usd
            FROM {carried} GROUP BY ALL ORDER BY cost_usd DESC, tokens DESC"""
    )
    unused = _unused_tools(calls, carried) if parts else []
    trimmable = {_TRIMMABLE[it["part"]]: it["cost_usd"] for it in parts if it["part"] in _TRIMMABLE}
    return calls.row("SELECT count(*) AS requests, coalesce(sum(cost_usd), 0) AS cost_usd FROM calls") | {
        "parts": [part for part in parts if part["part"] not in _TRIMMABLE],
        "unused_tools": unused,
        "shaping_savings": {"drop_tools": sum(it["cost_usd"] for it in unused)}
        | {lever: trimmable.get(lever, 0.0) for lever in _TRIMMABLE.values()},
    }


def _unused_tools(calls: Calls, carried: str) -> list[Record]:
    """Each takes its share, by size, of what its conversations paid for tool definitions."""
    return calls.rows(
        f"""WITH own AS MATERIALIZED (
                SELECT conversation_id, tools_called,
                       list_filter(blocks, lambda block: block.type IN ('tool', 'tool_use')) AS blocks
                FROM prompts WHERE conversation_id IN (SELECT conversation_id FROM calls)),
            blocks AS (SELECT conversation_id, unnest(blocks, recursive := true) FROM own),
            called AS (SELECT unnest(tools_called) AS name FROM own
                       UNION SELECT name FROM blocks WHERE type = 'tool_use'),
            defined AS (
                SELECT conversation_id, name, max(size) / sum(max(size)) OVER (PARTITION BY conversation_id) AS share
                FROM blocks WHERE type = 'tool' GROUP BY conversation_id, name),
            paid AS (SELECT conversation_id, any_value(harness) AS harness, sum(usd) AS usd, max(tokens) AS tokens
                     FROM {carried} WHERE part = 'tools' GROUP BY 1)
            SELECT name, mode(harness) AS harness, round(max(share * tokens))::BIGINT AS tokens,
                   coalesce(sum(share * usd), 0) AS cost_usd
            FROM defined JOIN paid USING (conversation_id) ANTI JOIN called USING (name)
            WHERE name IS NOT NULL GROUP BY name ORDER BY cost_usd DESC, name"""
    )
