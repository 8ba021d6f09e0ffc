"""The misses that cost money, with repeats of one cause and place as one finding."""

from classifier.vocabulary import EXPECTED
from ledger.findings.calls import Calls, Record
from ledger.findings.fixes import fix_for

# A marker's or a message's index grows with the conversation, and does not make it another finding.
_PLACE = """if(miss_cause IN ('tools_changed', 'system_changed'), miss_location,
    regexp_replace(miss_location, '\\[\\d+\\]', '[*]', 'g'))"""


def tally(calls: Calls) -> list[Record]:
    """By cause, expected rebuilds included."""
    return calls.rows(
        f"""SELECT miss_cause AS cause, miss_cause IN {EXPECTED} AS expected, count(*) AS requests,
                   sum(lost_tokens) AS lost_tokens, sum(wasted_usd) AS wasted_usd,
                   count(*) - count(wasted_usd) AS unpriced_requests,
                   count(*) FILTER (miss_cause = 'cold_start' AND miss_sort IS NOT NULL) AS could_have_shared,
                   count(*) FILTER (provider_agrees) AS provider_agrees,
                   count(*) FILTER (NOT provider_agrees) AS provider_disagrees
            FROM calls WHERE miss_cause IS NOT NULL GROUP BY ALL
            ORDER BY expected, wasted_usd DESC NULLS LAST, requests DESC, cause"""
    )


def findings(calls: Calls, limit: int) -> list[Record]:
    """The dearest first. `id`, `location` and `detail` are those of each finding's worst request."""
    found = calls.rows(
        f"""SELECT * EXCLUDE (worst, place), unnest(worst) FROM (
                SELECT miss_cause AS cause, miss_sort AS sort, harness, {_PLACE} AS place,
                       kind = 'compaction' AND miss_cause <> 'ttl_expired' AS by_compaction,
                       count(*) AS requests, sum(lost_tokens) AS lost_tokens, sum(wasted_usd) AS wasted_usd,
                       max(started_at) AS last_at,
                       arg_max({{id: id, location: miss_location, detail: miss_detail, other_causes: miss_also}},
                               coalesce(wasted_usd, 0) + lost_tokens / 1e15) AS worst
                FROM calls WHERE miss_cause NOT IN {EXPECTED} GROUP BY ALL)
            ORDER BY wasted_usd DESC NULLS LAST, lost_tokens DESC LIMIT {limit}"""
    )
    for it in found:
        it["fix"] = fix_for("compaction" if it["by_compaction"] else it["cause"], it["sort"], it["harness"])
    return found
