"""Two sessions or tags side by side, with any head start from another run's cache priced back in."""

from ledger.errors import UserError
from ledger.findings import totals
from ledger.findings.calls import PROMPT, Calls, Record
from ledger.findings.policies import WRITE_RATE
from ledger.storage.literals import quote


def arm(calls: Calls, name: str) -> Record:
    """`name` is a tag, or the start of a session id."""
    selected = calls.where(f"tag = {quote(name)}")
    if not selected:
        selected = calls.where(f"starts_with(session_id, {quote(name)})")
        sessions = selected.rows("SELECT DISTINCT session_id FROM calls LIMIT 2")
        if len(sessions) > 1:
            selected = calls.where(f"session_id = {quote(name)}")
        if not selected:
            raise UserError(f"{name} matches several sessions." if sessions else f"No tag or session is called {name}.")
    summary = totals.summary(selected)
    head_start = selected.row(
        f"""SELECT coalesce(sum(tokens), 0) AS tokens, coalesce(sum(tokens * (rate - read_rate)) / 1e6, 0) AS usd FROM (
                SELECT read_rate, {WRITE_RATE} AS rate, CASE
                    -- it read further than its own history reaches
                    WHEN own IS NOT NULL THEN if(cache_read_tokens - own > 0.05 * own, cache_read_tokens - own, 0)
                    WHEN shared_with IN (SELECT id FROM calls) THEN 0
                    ELSE cache_read_tokens END AS tokens
                FROM calls LEFT JOIN (SELECT id AS previous_id, {PROMPT} + output_tokens AS own FROM calls)
                    USING (previous_id))"""
    )
    return (
        {"name": name}
        | summary
        | {
            "started_warm": head_start["tokens"] > 0,
            "prewarmed_tokens": head_start["tokens"],
            "cold_cost_usd": None if summary["cost_usd"] is None else summary["cost_usd"] + head_start["usd"],
        }
    )
