"""Where the money went."""

from datetime import datetime

from classifier.loose import without
from classifier.vocabulary import ASKED_FOR, EXPECTED, UNBILLED
from ledger.findings.calls import Calls, Record

GROUPINGS = {
    "kind": "kind",
    "session": "session_id",
    "model": "model",
    "day": "epoch_ms(started_at) // 900000",  # every time zone's midnight falls on a quarter of an hour
    "project": "project",
    "harness": "harness",
    "tag": "tag",
    "user": "user_label",
}

_SUMS = f"""
    count(*) AS requests,
    sum(cost_usd) AS cost_usd,
    sum(wasted_usd) FILTER (miss_cause NOT IN {EXPECTED}) AS wasted_usd,
    sum(cost_usd) FILTER (kind NOT IN {ASKED_FOR}) AS unasked_usd,
    sum(uncached_tokens) AS uncached_tokens,
    sum(cache_read_tokens) AS cache_read_tokens,
    sum(cache_write_tokens) AS cache_write_tokens,
    sum(output_tokens) AS output_tokens,
    sum(uncached_tokens) FILTER (cache_read_tokens IS NULL) AS unrated_tokens,
    count(*) FILTER (miss_cause NOT IN {EXPECTED}) AS misses,
    count(uncached_tokens) - count(cost_usd) AS unpriced_requests,
    count(*) FILTER (uncached_tokens IS NULL AND outcome <> 'error' AND kind NOT IN {UNBILLED}) AS no_usage_requests,
    count(unread) AS unread_requests,
    count(*) FILTER (subscription) AS subscription_requests,
    count(*) FILTER (source = 'transcript') AS transcript_requests"""
_ADDED = "sum(COLUMNS(* EXCLUDE (key)))"


def summary(calls: Calls, by: str = "kind", limit: int | None = None) -> Record:
    """The totals, with up to `limit` `groups` beneath them: the dearest first, or the last days in order."""
    groups = f"SELECT {GROUPINGS[by]} AS key, {_SUMS} FROM calls GROUP BY 1"
    if by == "day":
        groups = f"SELECT to_timestamp(key * 900)::DATE::VARCHAR AS key, {_ADDED} FROM ({groups}) GROUP BY 1"
    order = "key DESC" if by == "day" else "cost_usd DESC NULLS LAST, key"
    total, *rows = calls.rows(
        f"""WITH groups AS MATERIALIZED ({groups})
            FROM (SELECT count(*) AS group_count, {_ADDED} FROM groups
                  UNION ALL BY NAME (FROM groups ORDER BY {order} LIMIT {limit or "ALL"}))
            ORDER BY group_count NULLS LAST, {order}"""
    )
    rows = [{by: row["key"]} | _finished(without(row, "key", "group_count")) for row in rows]
    total = _finished(without(total, "key"))
    total["unpriced_models"] = _unpriced_models(calls) if total["unpriced_requests"] > 0 else []
    return total | {"by": by, "groups": rows[::-1] if by == "day" else rows}


def _finished(sums: Record) -> Record:
    read, cost = sums["cache_read_tokens"], sums["cost_usd"]
    prompt = (sums["uncached_tokens"] or 0) + (read or 0) + (sums["cache_write_tokens"] or 0)
    rated = prompt - (sums.pop("unrated_tokens") or 0)
    return sums | {
        **{name: sums[name] or 0 for name in sums if name.endswith(("requests", "misses"))},
        "wasted_usd": sums["wasted_usd"] if sums["misses"] else 0.0,
        "unasked_usd": sums["unasked_usd"] or 0.0,
        "unasked_share": (sums["unasked_usd"] or 0) / cost if cost else None,
        "hit_rate": (read or 0) / rated if rated else None,
    }


def _unpriced_models(calls: Calls) -> list[str | None]:
    query = "SELECT model FROM calls WHERE cost_usd IS NULL AND uncached_tokens IS NOT NULL GROUP BY 1 ORDER BY 1"
    return [row["model"] for row in calls.rows(query)]


def turns(calls: Calls, limit: int) -> list[Record]:
    """The last calls, oldest first."""
    return calls.rows(
        f"""SELECT id, started_at, session_id, conversation_id, harness, kind, agent_type, model, outcome,
                   uncached_tokens, cache_read_tokens, cache_write_tokens, output_tokens, cost_usd,
                   miss_cause, miss_location, lost_tokens, wasted_usd, rewrites, unread
            FROM calls ORDER BY started_at DESC LIMIT {limit}"""
    )[::-1]


def last_recorded(calls: Calls) -> dict[str, datetime]:
    """When the proxy last saw a call of each harness."""
    query = "SELECT harness, max(started_at) AS last_at FROM calls WHERE source = 'proxy' GROUP BY 1"
    return {row["harness"]: row["last_at"] for row in calls.rows(query)}
