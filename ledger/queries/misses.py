"""The misses that cost money, with repeats of one cause and place as one finding."""

from datetime import datetime

from msgspec import Struct

from classifier.vocabulary import EXPECTED
from ledger.queries.calls import Calls
from ledger.queries.fixes import fix_for

# A marker's or a message's index grows with the conversation, and does not make it another finding.
_PLACE = """if(miss_cause IN ('tools_changed', 'system_changed'), miss_location,
    regexp_replace(miss_location, '\\[\\d+\\]', '[*]', 'g'))"""
# A compaction that sends another prompt than the conversation's has one fix, whatever it changed.
_BY_COMPACTION = "coalesce(kind = 'compaction' AND miss_cause NOT IN ('ttl_expired', 'unexplained'), false)"


class CauseTally(Struct, frozen=True):
    cause: str
    expected: bool
    requests: int
    lost_tokens: int | None
    wasted_usd: float | None
    unpriced_requests: int
    provider_agrees: int
    provider_disagrees: int


class Finding(Struct):
    """`id`, `location`, `detail` and `other_causes` are those of its worst request."""

    cause: str
    sort: str | None
    harness: str | None
    by_compaction: bool
    requests: int
    lost_tokens: int
    wasted_usd: float | None
    last_at: datetime | None
    id: str
    location: str | None
    detail: str | None
    other_causes: str | None
    fix: str | None = None

    def __post_init__(self) -> None:
        self.fix = fix_for(self.topic, self.sort, self.harness)

    @property
    def topic(self) -> str:
        """Its key in fixes.yaml."""
        return "compaction" if self.by_compaction else self.cause


def tally(calls: Calls) -> list[CauseTally]:
    """By cause, expected rebuilds included."""
    return calls.rows(
        CauseTally,
        f"""SELECT miss_cause AS cause, miss_cause IN {EXPECTED} AS expected, count(*) AS requests,
                   sum(lost_tokens) AS lost_tokens, sum(wasted_usd) AS wasted_usd,
                   count(*) - count(wasted_usd) AS unpriced_requests,
                   count(*) FILTER (provider_agrees) AS provider_agrees,
                   count(*) FILTER (NOT provider_agrees) AS provider_disagrees
            FROM calls WHERE miss_cause IS NOT NULL GROUP BY ALL
            ORDER BY expected, wasted_usd DESC NULLS LAST, requests DESC, cause""",
    )


def fixes_by_request(calls: Calls) -> dict[str, str | None]:
    return {it.id: it.fix for it in findings(calls, place="id")}


def findings(calls: Calls, limit: int | None = None, place: str = _PLACE) -> list[Finding]:
    """The costliest first."""
    return calls.rows(
        Finding,
        f"""SELECT * EXCLUDE (worst, place), unnest(worst) FROM (
                SELECT miss_cause AS cause, miss_sort AS sort, harness, {place} AS place,
                       {_BY_COMPACTION} AS by_compaction, count(*) AS requests,
                       coalesce(sum(lost_tokens), 0) AS lost_tokens, sum(wasted_usd) AS wasted_usd,
                       max(started_at) AS last_at,
                       arg_max({{id: id, location: miss_location, detail: miss_detail, other_causes: miss_also}},
                               coalesce(wasted_usd, 0) + coalesce(lost_tokens, 0) / 1e15) AS worst
                FROM calls WHERE miss_cause NOT IN {EXPECTED} GROUP BY ALL)
            ORDER BY wasted_usd DESC NULLS LAST, lost_tokens DESC LIMIT {limit or "ALL"}""",
    )
