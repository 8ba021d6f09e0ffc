"""Limits for a CI gate or a daily alarm. A limit that cannot be verified fails."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from classifier.vocabulary import TURNS, UNBILLED
from classifier.wording import dollars, plural
from ledger.queries.calls import Calls
from ledger.queries.expressions import PROMPT
from ledger.queries.totals import Summary, summary
from ledger.storage.literals import quote

_NAMED = 10
_HAS_NO_USAGE = f"(uncached_tokens IS NULL AND outcome = 'ok' AND kind NOT IN {UNBILLED})"


class Limits(NamedTuple):
    min_hit_rate: float | None = None
    max_wasted_usd: float | None = None
    max_cost_usd: float | None = None
    forbid: tuple[str, ...] = ()
    stable_prefix: bool = False


class Culprit(Struct, frozen=True):
    id: str
    kind: str | None
    cost_usd: float | None
    miss_cause: str | None
    detail: str | None


class Result(Struct, frozen=True):
    check: str
    passed: bool
    message: str
    requests: list[Culprit]


def check(calls: Calls, limits: Limits) -> Iterator[Result]:
    totals = summary(calls)
    if not totals.requests:
        yield Result("data", False, "no calls match", [])
        return
    if limits.min_hit_rate is not None:
        yield _hit_rate(calls, totals, limits.min_hit_rate)
    if limits.max_wasted_usd is not None:
        yield _dollars(calls, totals, "wasted_usd", "miss_cause IS NOT NULL", limits.max_wasted_usd)
    if limits.max_cost_usd is not None:
        yield _dollars(calls, totals, "cost_usd", "uncached_tokens IS NOT NULL", limits.max_cost_usd)
    yield from (_forbid(calls, totals, cause) for cause in limits.forbid)
    if limits.stable_prefix:
        yield _stable_prefix(calls)


def _result(name: str, passed: bool, message: str, culprits: Calls, worst: str, detail: str = "miss_detail") -> Result:
    query = f"SELECT id, kind, cost_usd, miss_cause, {detail} AS detail FROM calls ORDER BY {worst} DESC NULLS LAST"
    return Result(name, passed, message, [] if passed else culprits.rows(Culprit, f"{query} LIMIT {_NAMED}"))


def _hit_rate(calls: Calls, totals: Summary, minimum: float) -> Result:
    rate = totals.hit_rate
    message = f"hit rate {'unknown' if rate is None else f'{rate:.1%}'}, minimum {minimum:.1%}"
    below = calls.where(f"coalesce(cache_read_tokens, 0) < {minimum} * {PROMPT}")
    return _result(
        "min_hit_rate", rate is not None and rate >= minimum, message, below, f"{PROMPT} - cache_read_tokens"
    )


def _dollars(calls: Calls, totals: Summary, column: str, should_have_one: str, limit: float) -> Result:
    unknown = f"({_HAS_NO_USAGE} OR {should_have_one} AND {column} IS NULL)"
    unpriced, total = calls.where(unknown).count(), getattr(totals, column)
    message = f"{column.removesuffix('_usd')} {dollars(total)}, maximum {dollars(limit)}"
    if unpriced:
        message += f"; {plural(unpriced, 'call')} without a price or without usage"
    passed = not unpriced and totals.has_usage and (total or 0) <= limit
    return _result(f"max_{column}", passed, message, calls.where(f"{unknown} OR {column} > 0"), column)


def _forbid(calls: Calls, totals: Summary, cause: str) -> Result:
    if totals.hit_rate is None:
        return Result(f"forbid {cause}", False, f"no usage was reported to show {cause}", [])
    culprits = calls.where(f"miss_cause = {quote(cause)}")
    count = culprits.count()
    return _result(f"forbid {cause}", not count, f"{plural(count, 'request')} with {cause}", culprits, "wasted_usd")


def _stable_prefix(calls: Calls) -> Result:
    compared = calls.where("previous_id IS NOT NULL AND source <> 'transcript'").count()
    if not compared:
        return Result("stable_prefix", False, "no request follows another, so there is no prefix to compare", [])
    culprits = calls.where(f"prefix_change IS NOT NULL AND kind IN {TURNS}")
    count = culprits.count()
    message = f"the prefix {f'changed in {count:,} of' if count else 'held in'} {plural(compared, 'follow-up request')}"
    return _result("stable_prefix", not count, message, culprits, "started_at", "prefix_change")
