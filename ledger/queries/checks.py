"""Limits for a CI gate or a daily alarm. A limit that cannot be verified fails."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from classifier.vocabulary import TURNS, UNBILLED
from classifier.wording import dollars, plural
from ledger.queries.calls import Calls
from ledger.queries.expressions import PROMPT
from ledger.queries.totals import Summary, summary
from ledger.rates import hit_rate
from ledger.storage.literals import quote

_NAMED = 10
_PLAUSIBLE_SHARE = 0.25  # of the tokens that a prompt's size suggests
_TELLING_TOKENS = 500  # a shorter prompt is never cached, and any count is plausible for it
_IS_IMPLAUSIBLE = f"""coalesce(
    predicted_prompt_tokens >= {_TELLING_TOKENS} AND {PROMPT} < {_PLAUSIBLE_SHARE} * predicted_prompt_tokens, false)"""
_BAD_LAYOUT = (
    "tools_changed",
    "system_changed",
    "history_changed",
    "breakpoints_missing",
    "breakpoint_stuck",
    "lookback_overflow",
    "cache_key_changed",
)
_NEEDS_THE_PROMPT = (*_BAD_LAYOUT, "params_changed", "account_changed")
_HAS_NO_USAGE = f"(uncached_tokens IS NULL AND outcome = 'ok' AND kind NOT IN {UNBILLED})"


class Limits(NamedTuple):
    min_hit_rate: float | None = None
    max_wasted_usd: float | None = None
    max_cost_usd: float | None = None
    forbid: tuple[str, ...] = ()
    stable_prefix: bool = False
    predict: bool = False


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
    predicted: bool = False


class _View(NamedTuple):
    """The columns that a limit on the cache is checked against."""

    prompt: str
    read: str
    cause: str
    detail: str

    def labelled(self, result: Result) -> Result:
        if self is _REPORTED:
            return result
        return replace(result, message=f"{result.message} (predicted from the requests)", predicted=True)


_REPORTED = _View(PROMPT, "cache_read_tokens", "miss_cause", "miss_detail")
_PREDICTED = _View("predicted_prompt_tokens", "predicted_read_tokens", "predicted_miss_cause", "predicted_miss_detail")


class _Reads(Struct, frozen=True):
    read: int
    prompt: int


def check(calls: Calls, limits: Limits) -> Iterator[Result]:
    totals = summary(calls)
    if not totals.requests:
        yield Result("data", False, "no calls match", [])
        return
    is_mock = _lacks_real_usage(calls)
    view = _PREDICTED if limits.predict or is_mock else _REPORTED
    if limits.min_hit_rate is not None:
        yield view.labelled(_hit_rate(calls, view, limits.min_hit_rate))
    if limits.max_wasted_usd is not None:
        yield _dollars(calls, totals, "wasted_usd", "miss_cause IS NOT NULL", limits.max_wasted_usd, is_mock)
    if limits.max_cost_usd is not None:
        yield _dollars(calls, totals, "cost_usd", "uncached_tokens IS NOT NULL", limits.max_cost_usd, is_mock)
    yield from (view.labelled(_forbid(calls, view, cause)) for cause in limits.forbid)
    if limits.stable_prefix:
        yield _stable_prefix(calls)


def _lacks_real_usage(calls: Calls) -> bool:
    """A mock gives no counts, or the same small one for every prompt."""
    is_telling = f"coalesce(predicted_prompt_tokens >= {_TELLING_TOKENS}, true)"
    return not calls.where(f"cache_read_tokens IS NOT NULL AND {is_telling} AND NOT {_IS_IMPLAUSIBLE}").count()


def _result(name: str, passed: bool, message: str, culprits: Calls, worst: str, view: _View = _REPORTED) -> Result:
    query = f"""SELECT id, kind, cost_usd, {view.cause} AS miss_cause, {view.detail} AS detail
                FROM calls ORDER BY {worst} DESC NULLS LAST LIMIT {_NAMED}"""
    return Result(name, passed, message, [] if passed else culprits.rows(Culprit, query))


def _hit_rate(calls: Calls, view: _View, minimum: float) -> Result:
    sums = f"SELECT coalesce(sum({view.read}), 0) AS read, coalesce(sum({view.prompt}), 0) AS prompt FROM calls"
    reads = calls.where(f"{view.read} IS NOT NULL").row(_Reads, sums)
    rate = hit_rate(reads.read, reads.prompt, 0)
    message = f"hit rate {'unknown' if rate is None else f'{rate:.1%}'}, minimum {minimum:.1%}"
    below = calls.where(f"coalesce({view.read}, 0) < {minimum} * {view.prompt}")
    passed = rate is not None and rate >= minimum
    return _result("min_hit_rate", passed, message, below, f"{view.prompt} - {view.read}", view)


def _dollars(calls: Calls, totals: Summary, column: str, should_have_one: str, limit: float, is_mock: bool) -> Result:
    is_made_up = _IS_IMPLAUSIBLE if is_mock else "false"
    unknown = f"({_HAS_NO_USAGE} OR {is_made_up} OR {should_have_one} AND {column} IS NULL)"
    unpriced, total = calls.where(unknown).count(), getattr(totals, column)
    message = f"{column.removesuffix('_usd')} {dollars(total)}, maximum {dollars(limit)}"
    unverified = totals.unverified_requests if column == "wasted_usd" else 0
    if unverified:
        message += f"; {plural(unverified, 'call')} not verified"
    if unpriced > unverified:
        message += f"; {plural(unpriced - unverified, 'call')} without a price or without usage that could be real"
    passed = not unpriced and totals.has_usage and (total or 0) <= limit
    return _result(f"max_{column}", passed, message, calls.where(f"{unknown} OR {column} > 0"), column)


def _forbid(calls: Calls, view: _View, cause: str) -> Result:
    name = f"forbid {cause}"
    if not calls.where(f"{view.read} IS NOT NULL").count():
        return Result(name, False, f"neither usage nor a prompt was recorded to show {cause}", [])
    has_it = f"{view.cause} = {quote(cause)}"
    may_have_it = "source = 'transcript' AND miss_cause = 'unexplained'" if cause in _NEEDS_THE_PROMPT else "false"
    count, hidden = calls.where(has_it).count(), calls.where(may_have_it).count()
    message = f"{plural(count, 'request')} with {cause}"
    if hidden:
        message += f"; {plural(hidden, 'miss')} not verified, since a transcript does not show the prompt"
    return _result(name, not (count or hidden), message, calls.where(f"{has_it} OR {may_have_it}"), "wasted_usd", view)


def _stable_prefix(calls: Calls) -> Result:
    """A call that was compared with one outside the selection, such as an earlier run's, says nothing about this."""
    follows_another = f"coalesce(previous_id, sibling_id) IN (SELECT id FROM requests WHERE {calls.condition})"
    compared = calls.where(f"{follows_another} AND source <> 'transcript'").count()
    if not compared:
        message = "no request follows another or shares its prefix, so there is nothing to compare"
        return Result("stable_prefix", False, message, [])
    is_unstable = f"(prefix_change IS NOT NULL OR predicted_miss_cause IN {_BAD_LAYOUT}) AND kind IN {TURNS}"
    culprits = calls.where(f"{is_unstable} AND coalesce({follows_another}, true)")
    count = culprits.count()
    verdict = f"changed or went unmarked in {count:,} of" if count else "held in"
    view = _PREDICTED._replace(detail="coalesce(prefix_change, predicted_miss_detail)")
    message = f"the prefix {verdict} {plural(compared, 'follow-up request')}"
    return _result("stable_prefix", not count, message, culprits, "started_at", view)
