"""Limits for a CI gate or a daily alarm. A limit that cannot be verified fails."""

from collections.abc import Iterator
from typing import NamedTuple

from classifier.vocabulary import TURNS, UNBILLED
from ledger.findings import totals
from ledger.findings.calls import PROMPT, Calls, Record
from ledger.storage.literals import quote
from ledger.wording import dollars, plural

_NAMED = 10


class Limits(NamedTuple):
    min_hit_rate: float | None = None
    max_wasted_usd: float | None = None
    max_cost_usd: float | None = None
    forbid: tuple[str, ...] = ()
    stable_prefix: bool = False


class Result(NamedTuple):
    check: str
    passed: bool
    message: str
    requests: list[Record]


def check(calls: Calls, limits: Limits) -> list[Result]:
    if not calls:
        return [Result("data", False, "no calls match", [])]
    return list(_results(calls, limits, totals.summary(calls)))


def _results(calls: Calls, limits: Limits, total: Record) -> Iterator[Result]:
    def result(name: str, passed: bool, message: str, culprits: str, worst: str, detail: str = "miss_detail") -> Result:
        query = f"""SELECT id, kind, cost_usd, miss_cause, {detail} AS detail FROM calls
                    WHERE {culprits} ORDER BY {worst} DESC NULLS LAST LIMIT {_NAMED}"""
        return Result(name, passed, message, [] if passed else calls.rows(query))

    if limits.min_hit_rate is not None:
        rate = total["hit_rate"]
        message = f"hit rate {'unknown' if rate is None else f'{rate:.1%}'}, minimum {limits.min_hit_rate:.1%}"
        passed = rate is not None and rate >= limits.min_hit_rate
        below = f"coalesce(cache_read_tokens / nullif({PROMPT}, 0), 0) < {limits.min_hit_rate}"
        yield result("min_hit_rate", passed, message, below, "uncached_tokens + cache_write_tokens")
    silent = f"(uncached_tokens IS NULL AND outcome = 'ok' AND kind NOT IN {UNBILLED})"
    for column, limit, expected in (
        ("wasted_usd", limits.max_wasted_usd, "miss_cause IS NOT NULL"),
        ("cost_usd", limits.max_cost_usd, "uncached_tokens IS NOT NULL"),
    ):
        if limit is not None:
            unknown = f"({silent} OR {expected} AND {column} IS NULL)"
            unpriced = _count(calls, unknown)
            message = f"{column.removesuffix('_usd')} {dollars(total[column])}, maximum {dollars(limit)}"
            message += f"; {plural(unpriced, 'call')} without a price or without usage" * bool(unpriced)
            passed = not unpriced and total["uncached_tokens"] is not None and (total[column] or 0) <= limit
            yield result(f"max_{column}", passed, message, f"{unknown} OR {column} > 0", column)
    for cause in limits.forbid:
        culprits, can_tell = f"miss_cause = {quote(cause)}", total["hit_rate"] is not None
        count = _count(calls, culprits)
        message = f"{plural(count, 'request')} with {cause}" if can_tell else f"no usage was reported to show {cause}"
        yield result(f"forbid {cause}", can_tell and not count, message, culprits, "wasted_usd")
    if limits.stable_prefix:
        culprits = f"prefix_change IS NOT NULL AND kind IN {TURNS}"
        count = _count(calls, culprits)
        compared = _count(calls, "previous_id IS NOT NULL AND source <> 'transcript'")
        verb = f"changed in {count:,} of" if count else "held in"
        message = f"the prefix {verb} {plural(compared, 'follow-up request')}"
        message = message if compared else "no request follows another, so there is no prefix to compare"
        yield result("stable_prefix", compared > 0 and not count, message, culprits, "started_at", "prefix_change")


def _count(calls: Calls, condition: str) -> int:
    return int(calls.row(f"SELECT count(*) AS n FROM calls WHERE {condition}")["n"])
