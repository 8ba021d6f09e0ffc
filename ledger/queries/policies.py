"""Replays the recorded calls under other cache policies.

Each row holds what it could have read and how long that had gone unused (see classifier/cache/reuse.py),
so every policy is one expression on one row. Calls to a cache whose TTL cannot be chosen cost what they did.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from classifier.rewrites.ping import MAX_PINGS, PING_AT
from ledger.queries.calls import Calls
from ledger.queries.expressions import FAMILY, FIXED_USD, SHARE_1H, read_usd, rebuild_usd, uncached_usd
from ledger.queries.fixes import fix_for

if TYPE_CHECKING:
    from ledger.config import Config


class Ttl(NamedTuple):
    """As SQL."""

    seconds: str
    share_1h: str


TTLS = {"5m": Ttl("300", "0"), "1h": Ttl("3600", "1")}
POLICY_LABELS = {
    "no_cache": "no cache",
    "5m": "5m TTL",
    "1h": "1h TTL",
    "1h_main": "1h for the main conversation",
    "best_per_kind": "the best TTL for each kind",
    "keep_warm_5m": "5m TTL and keep-warm",
    "keep_warm_1h": "1h TTL and keep-warm",
    "misses_fixed": "every miss fixed",
}
MIN_HISTORY = 30  # calls of one harness and kind, before `auto` trusts them
HALF_A_CENT = 0.005
PRICED = f"""(
    SELECT *, coalesce(cache_read_tokens, 0) + cache_write_tokens AS cached, {FIXED_USD} AS fixed_usd,
           write_1h_rate IS NOT NULL AND cached > 0 AS tunable, coalesce(rule = 'keepwarm', false) AS is_ping,
           {FAMILY} AS family
    FROM calls WHERE cost_usd IS NOT NULL)"""

WORTH_CHANGING = 0.02  # of the bill
_SIMPLEST_FIRST = ("5m", "1h_main", "1h", "best_per_kind", "keep_warm_5m", "keep_warm_1h")
# A policy is worth recommending on this many pauses. That there are none takes MIN_HISTORY calls over this long.
_ENOUGH_PAUSES, _ENOUGH_SECONDS = 2, 3600
_SETTLED_SECONDS = 86_400

type TtlPlan = dict[str, dict[str, str]]  # by harness, then by kind


class Pings(NamedTuple):
    """What keep-warm would do."""

    most: int  # in one pause
    spared: tuple[str, ...]  # the harnesses that it leaves alone

    @classmethod
    def under(cls, config: "Config") -> Self:
        return cls(config.keep_warm.max_pings, tuple(it.name for it in config.tables().harnesses if it.pings))


class Recommendation(Struct, frozen=True):
    policy: str
    saving_usd: float
    harness: str | None
    setting: str | None


class Replay(Struct, frozen=True):
    requests: int
    tunable_requests: int
    actual_usd: float
    replayed_usd: float
    replay_error: float | None
    policies: dict[str, float]
    best_ttls: TtlPlan
    recommendation: Recommendation | None
    judged_since: datetime | None  # the recommendation is from the calls since the TTL was changed, if it was


class _Family(Struct, frozen=True):
    """The calls of one harness that share a TTL."""

    harness: str
    family: str
    requests: int
    tunable: int
    uses_1h: bool
    actual: float
    replayed: float
    costs: dict[str, float]  # by policy

    @property
    def best_ttl(self) -> str:
        return "1h" if self.costs["1h"] < self.costs["5m"] else "5m"


def tokens_read(ttl: Ttl, own_lifetime: str | None = None) -> str:
    """`own_lifetime` is that of its own conversation's entry, where pings make it longer."""
    own = f"if(idle_seconds <= {own_lifetime or ttl.seconds}, reusable_tokens, 0)"
    return f"least(cached, greatest({own}, if(shared_idle_seconds <= {ttl.seconds}, shared_tokens, 0)))"


def cost_under(ttl: Ttl, own_lifetime: str | None = None) -> str:
    """What a row of PRICED costs under this TTL, leaving out pings."""
    written = f"cached - {tokens_read(ttl, own_lifetime)}"
    replayed = f"fixed_usd + {read_usd('cached')} + {rebuild_usd(written, ttl.share_1h)}"
    return f"CASE WHEN is_ping THEN 0 WHEN tunable THEN {replayed} ELSE cost_usd END"


def _ping_limit(ttl: Ttl, max_pings: int) -> str:
    """Pings stop where they would have cost as much as the rebuild that they put off."""
    return f"least({max_pings}, floor(round({rebuild_usd('1', ttl.share_1h)} / nullif({read_usd('1')}, 0), 6)))"


def _cost_kept_warm(ttl: Ttl, max_pings: int) -> str:
    interval = f"({PING_AT} * {ttl.seconds})::DOUBLE"
    allowed = f"if(family = 'main' AND tunable AND NOT is_ping, {_ping_limit(ttl, max_pings)}, 0)"
    pings = f"least({allowed}, floor(coalesce(idle_seconds, 0) / {interval}))"
    context = "if(miss_cause = 'ttl_expired' AND miss_also IS NULL, 0, coalesce(lost_tokens, 0)) + reusable_tokens"
    kept = cost_under(ttl, f"({ttl.seconds} + {allowed} * {interval})")
    return f"{kept} + coalesce({pings} * {read_usd(context)}, 0)"


def _by_family(calls: Calls, max_pings: int) -> list[_Family]:
    as_run = cost_under(Ttl("ttl_seconds", SHARE_1H), "if(kept_warm, idle_seconds, ttl_seconds)")
    costs = {
        "no_cache": f"if(is_ping, 0, fixed_usd + coalesce({uncached_usd('cached')}, 0))",
        **{name: cost_under(ttl) for name, ttl in TTLS.items()},
        **{f"keep_warm_{name}": _cost_kept_warm(ttl, max_pings) for name, ttl in TTLS.items()},
        "misses_fixed": "cost_usd - coalesce(wasted_usd, 0)",
    }
    sums = ", ".join(f"'{policy}': coalesce(sum({cost}), 0)" for policy, cost in costs.items())
    return calls.rows(
        _Family,
        f"""SELECT coalesce(harness, '') AS harness, coalesce(family, '') AS family, count(*) AS requests,
                   count(*) FILTER (tunable) AS tunable, sum(cost_usd) AS actual,
                   2 * count(*) FILTER (tunable AND ttl_seconds = 3600) > count(*) FILTER (tunable) AS uses_1h,
                   coalesce(sum(if(is_ping, cost_usd, {as_run})), 0) AS replayed, {{{sums}}} AS costs
            FROM {PRICED} GROUP BY 1, 2""",
    )


def _last_pings_usd(calls: Calls, max_pings: int) -> list[float]:
    """Under each TTL. Keep-warm cannot know that a conversation is over, so each ends with every ping allowed."""
    last = ", ".join(
        f"arg_max({_ping_limit(it, max_pings)} * {read_usd('cached')}, started_at)" for it in TTLS.values()
    )
    ends = f"SELECT {last} FROM {PRICED} WHERE kind = 'main' AND tunable GROUP BY conversation_id"
    return calls.column(float, f"SELECT coalesce(sum(COLUMNS(*)), 0) FROM ({ends})")


def replay(calls: Calls, pings: Pings) -> Replay:
    whole = _replay(calls, pings)
    if whole.recommendation and (changed_at := _last_change_of_ttl(calls, whole.recommendation.harness)):
        recent = calls.where(f"started_at > '{changed_at}'")
        if _evidence(recent).is_settled:
            return replace(whole, recommendation=_replay(recent, pings).recommendation, judged_since=changed_at)
    return whole


def _last_change_of_ttl(calls: Calls, harness: str | None) -> datetime | None:
    writes = calls.among("harness", [harness]).where("kind = 'main' AND cache_write_tokens > 0")
    latest_of_each = "SELECT max(started_at) FROM calls WHERE started_at IS NOT NULL GROUP BY ttl_seconds"
    return next(iter(writes.column(datetime, f"{latest_of_each} ORDER BY 1 DESC OFFSET 1")), None)


def _replay(calls: Calls, pings: Pings) -> Replay:
    families = _by_family(calls, pings.most)
    for it in families:
        if it.harness in pings.spared:
            it.costs.update({f"keep_warm_{name}": it.costs[name] for name in TTLS})
    pinged = calls.among("harness", (it.harness or None for it in families if it.harness not in pings.spared))

    def total(policy: str) -> float:
        return sum((it.costs[policy] for it in families), 0.0)

    last_pings = dict(zip(TTLS, _last_pings_usd(pinged, pings.most), strict=True))
    policies = {
        **{name: total(name) for name in ("no_cache", *TTLS)},
        "1h_main": sum(it.costs["1h" if it.family == "main" else "5m"] for it in families),
        "best_per_kind": sum(it.costs[it.best_ttl] for it in families),
        **{f"keep_warm_{name}": total(f"keep_warm_{name}") + last_pings[name] for name in TTLS},
        "misses_fixed": total("misses_fixed"),
    }
    actual, replayed = sum(it.actual for it in families), sum(it.replayed for it in families)
    return Replay(
        requests=sum(it.requests for it in families),
        tunable_requests=sum(it.tunable for it in families),
        actual_usd=actual,
        replayed_usd=replayed,
        replay_error=abs(replayed - actual) / actual if actual else None,
        policies=policies,
        best_ttls=_plan(it for it in families if it.tunable),
        recommendation=_recommendation(policies, replayed, families, _evidence(calls)),
        judged_since=None,
    )


class _Evidence(Struct, frozen=True):
    requests: int
    seconds: float
    pauses: int

    @property
    def is_settled(self) -> bool:
        """Whether these calls are a habit, and not a trial."""
        return self.requests >= MIN_HISTORY and self.seconds >= _SETTLED_SECONDS

    def supports(self, policy: str) -> bool:
        is_long = self.requests >= MIN_HISTORY and self.seconds >= _ENOUGH_SECONDS
        return is_long or (policy != "5m" and self.pauses >= _ENOUGH_PAUSES)


def _evidence(calls: Calls) -> _Evidence:
    return calls.row(
        _Evidence,
        f"""SELECT count(*) AS requests, coalesce(epoch(max(started_at) - min(started_at)), 0) AS seconds,
                   count(*) FILTER (coalesce(idle_seconds, shared_idle_seconds) > {TTLS["5m"].seconds}) AS pauses
            FROM calls WHERE write_1h_rate IS NOT NULL""",
    )


def _recommendation(
    policies: dict[str, float], now: float, families: list[_Family], evidence: _Evidence
) -> Recommendation | None:
    """The cheapest policy. A less simple one must win clearly."""
    margin, best, cost = max(HALF_A_CENT, WORTH_CHANGING * now), None, now
    for name in _SIMPLEST_FIRST:
        if policies[name] < cost - margin and evidence.supports(name):
            best, cost = name, policies[name]
    if best is None:
        return None
    harness = max(families, key=lambda family: (family.tunable > 0, family.actual)).harness
    setting = _setting_for_1h_main(families, harness) if best == "1h_main" else fix_for(best, None, harness)
    return Recommendation(best, now - cost, harness, setting)


def _setting_for_1h_main(families: list[_Family], harness: str) -> str | None:
    """Only what is not so already."""
    long = {it.family for it in families if it.harness == harness and it.uses_1h}
    fixes = [] if "main" in long else [fix_for("1h", "main", harness)]
    if "subagent" in long:
        fixes.append(fix_for("5m", "subagent", harness))
    return " ".join(dict.fromkeys(filter(None, fixes))) or fix_for("best_per_kind", None, harness)


def _plan(families: Iterable[_Family]) -> TtlPlan:
    plan: TtlPlan = {}
    for it in families:
        plan.setdefault(it.harness, {})[it.family] = it.best_ttl
    return plan


def ttl_plan(calls: Calls) -> TtlPlan:
    """The cheaper TTL for each harness and kind that has enough history."""
    return _plan(it for it in _by_family(calls, MAX_PINGS) if it.tunable >= MIN_HISTORY)
