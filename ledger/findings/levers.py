"""What each lever saved or lost, against a replay of the same calls without it."""

from ledger.findings.calls import Calls, Record
from ledger.findings.policies import PRICED, TTLS, WRITE_RATE, cost_under


def savings(calls: Calls) -> list[Record]:
    touched = calls.where("rewrites IS NOT NULL OR kept_warm")
    if not touched:
        return []
    as_sent = f"if(breakpoints_1h > 0, {cost_under(*TTLS['1h'])}, {cost_under(*TTLS['5m'])})"
    unpinged = cost_under("ttl_seconds", WRITE_RATE)
    # What was removed on an earlier turn would have been read. What is new would have been written.
    fresh = """CASE WHEN cache_read_tokens = 0 THEN removed_tokens WHEN previous_id IS NULL THEN 0
                    ELSE greatest(0, removed_tokens - coalesce(removed_before, 0)) END"""
    return touched.rows(
        f"""SELECT lever, count(*) AS requests, sum(saved) AS saved_usd FROM (
                SELECT 'ttl' AS lever, {as_sent} - {unpinged} AS saved
                FROM {PRICED} WHERE contains(rewrites, 'ttl=')
                UNION ALL SELECT 'keepwarm', {unpinged} - cost_usd FROM {PRICED} WHERE is_ping OR kept_warm
                UNION ALL SELECT 'shape', (removed_tokens * read_rate + {fresh} * ({WRITE_RATE} - read_rate)) / 1e6
                FROM calls LEFT JOIN (SELECT id AS previous_id, removed_tokens AS removed_before FROM calls)
                    USING (previous_id)
                WHERE removed_tokens IS NOT NULL)
            GROUP BY lever ORDER BY lever"""
    )
