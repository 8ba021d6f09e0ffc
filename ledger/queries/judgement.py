"""How one call used the cache, in the words that `why` and the explorer both show."""

from collections.abc import Iterator

from msgspec import Struct

from classifier.routing.limits import REASONS
from classifier.wording import failure_sentence, miss_sentence, verdict
from ledger.row import Row

_AGREEMENT = {True: ", which agrees", False: ", which disagrees", None: ""}


class Judgement(Struct, frozen=True):
    verdict: str
    heading: str
    sentences: list[str]


def judge(call: Row) -> Judgement:
    result = verdict(call.miss_cause, call.cache_read_tokens, call.outcome)
    return Judgement(result, _heading(call, result), list(_sentences(call, result)))


def _heading(call: Row, result: str) -> str:
    if result:
        cause = call.outcome if result == "FAILED" else call.miss_cause
        return f"{result} {cause}" if cause else result
    if call.is_routed:
        return "Routed, so its cache is not judged"
    return "No cache usage reported" if call.cache_read_tokens is None else "Nothing cached"


def _sentences(call: Row, result: str) -> Iterator[str]:
    if failure := failure_sentence(call.outcome, call.status):
        yield failure
    if result == "MISS":
        yield miss_sentence(call.miss_detail, call.lost_tokens, call.wasted_usd)
    elif call.miss_detail or call.prefix_change:
        yield call.miss_detail or f"The prefix changed, though little was lost: {call.prefix_change}"
    if call.fallback_reason:
        yield f"It fell back from its route, as {REASONS.get(call.fallback_reason)}."
    if call.miss_also:
        yield f"Also true: {call.miss_also}"
    if call.provider_miss_reason and call.source != "transcript":  # there the cause itself is taken from it
        yield f"The provider says {call.provider_miss_reason}{_AGREEMENT[call.provider_agrees]}."
