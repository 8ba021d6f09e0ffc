"""Replays the recorded calls under other cache policies.

Each row holds what it could have read and how long that had gone unused (see classifier/cache/reuse.py),
so every policy is one expression on one row. Calls to a cache whose TTL cannot be chosen cost what they did.
"""

import math
from pathlib import Path

from classifier.rewrites.ping import MAX_PINGS, PING_AT
from classifier.vocabulary import EXPECTED
from ledger.findings.calls import FAMILY, Calls, Record, open_calls
from ledger.findings.fixes import fix_for
from ledger.rates import WRITE_12H_FACTOR

TTLS = {"5m": ("300", "write_rate"), "1h": ("3600", "write_1h_rate")}
GAPS = {"under 1m": 60, "1-5m": 300, "5-15m": 900, "15-60m": 3600, "over 1h": None}
MIN_HISTORY = 30  # calls of one harness and kind, before `auto` trusts them

_WORTH_CHANGING = 0.02  # of the bill
_IS_PING = "coalesce(rule = 'keepwarm', false)"
_UNAVOIDABLE = (*EXPECTED, "ttl_expired", "below_minimum", "unexplained")

# The rate that a row paid for its writes, or would have.
WRITE_RATE = """(write_rate + coalesce(write_1h_rate - write_rate, 0)
    * coalesce(cache_write_1h_tokens / nullif(cache_write_tokens, 0), (ttl_seconds = 3600)::INT))"""
PRICED = f"""(
    SELECT *, coalesce(cache_read_tokens, 0) + cache_write_tokens AS cached,
           write_1h_rate IS NOT NULL AND cached > 0 AS tunable, {_IS_PING} AS is_ping, {FAMILY} AS family,
           -- what the call cost apart from its cached tokens, which no policy changes
           cost_usd - coalesce((coalesce(cache_read_tokens, 0) * read_rate + cache_write_tokens * write_rate
               + coalesce(cache_write_1h_tokens * (write_1h_rate - write_rate), 0)
               + coalesce(cache_write_12h_tokens * ({WRITE_12H_FACTOR} * input_rate - write_rate), 0)
           ) / 1e6, 0) AS fixed_usd
    FROM calls WHERE cost_usd IS NOT NULL)"""


def _read(lifetime: str, own_lifetime: str | None = None) -> str:
    own = f"if(idle_seconds <= {own_lifetime or lifetime}, reusable_tokens, 0)"
    return f"least(cached, greatest({own}, if(shared_idle_seconds <= {lifetime}, shared_tokens, 0)))"


def cost_under(lifetime: str, write_rate: str, own_lifetime: str | None = None) -> str:
    """What a row of PRICED costs if entries last `lifetime` seconds and nobody pings."""
    read = _read(lifetime, own_lifetime)
    replayed = f"fixed_usd + (cached * {write_rate} - {read} * ({write_rate} - read_rate)) / 1e6"
    return f"CASE WHEN is_ping THEN 0 WHEN tunable THEN {replayed} ELSE cost_usd END"


def _ping_limit(write_rate: str, max_pings: int) -> str:
    """Pings stop where they would have cost as much as the rebuild that they put off."""
    return f"least({max_pings}, floor(({write_rate} - read_rate) / nullif(read_rate, 0)))"


def _cost_kept_warm(lifetime: str, write_rate: str, max_pings: int) -> str:
    interval = f"({PING_AT} * {lifetime})::DOUBLE"
    allowed = f"if(family = 'main' AND tunable AND NOT is_ping, {_ping_limit(write_rate, max_pings)}, 0)"
    pings = f"least({allowed}, floor(coalesce(idle_seconds, 0) / {interval}))"
    context = "if(miss_cause = 'ttl_expired' AND miss_also IS NULL, 0, coalesce(lost_tokens, 0)) + reusable_tokens"
    kept = cost_under(lifetime, write_rate, f"({lifetime} + {allowed} * {interval})")
    return f"{kept} + coalesce({pings} * ({context}) * read_rate / 1e6, 0)"


def _by_family(calls: Calls, max_pings: int) -> list[Record]:
    as_run = cost_under("ttl_seconds", WRITE_RATE, "if(kept_warm, idle_seconds, ttl_seconds)")
    per_ttl = (
        f"""sum({cost_under(*ttl)}) AS "{name}", sum({_cost_kept_warm(*ttl, max_pings)}) AS keep_warm_{name}"""
        for name, ttl in TTLS.items()
    )
    return calls.rows(
        f"""SELECT harness, family, count(*) AS requests, count(*) FILTER (tunable) AS tunable,
                   sum(cost_usd) AS actual, sum(if(is_ping, cost_usd, {as_run})) AS replayed,
                   sum(if(is_ping, 0, fixed_usd + coalesce(cached * input_rate / 1e6, 0))) AS no_cache,
                   sum(cost_usd - if(miss_cause NOT IN {_UNAVOIDABLE}, coalesce(wasted_usd, 0), 0)) AS misses_fixed,
                   {", ".join(per_ttl)}
            FROM {PRICED} GROUP BY ALL"""
    )


def _last_pings(calls: Calls, max_pings: int) -> Record:
    """Keep-warm cannot know that a conversation is over, so each one ends with every ping allowed."""
    costs = {name: f"{_ping_limit(rate, max_pings)} * cached * read_rate / 1e6" for name, (_, rate) in TTLS.items()}
    last = ", ".join(f'arg_max({cost}, started_at) AS "{name}"' for name, cost in costs.items())
    return calls.row(
        f"""SELECT coalesce(sum(COLUMNS(*)), 0) FROM (
                SELECT {last} FROM {PRICED} WHERE kind = 'main' AND tunable GROUP BY conversation_id)"""
    )


def replay(calls: Calls, max_pings: int) -> Record:
    families = _by_family(calls, max_pings)

    def total(name: str) -> float:
        return float(sum(family[name] for family in families))

    last_pings = dict(zip(TTLS, _last_pings(calls, max_pings).values(), strict=True))
    policies = {
        "no_cache": total("no_cache"),
        "5m": total("5m"),
        "1h": total("1h"),
        "1h_main": sum(it["1h" if it["family"] == "main" else "5m"] for it in families),
        "best_per_kind": sum(min(it["5m"], it["1h"]) for it in families),
        **{f"keep_warm_{name}": total(f"keep_warm_{name}") + last_pings[name] for name in TTLS},
        "misses_fixed": total("misses_fixed"),
    }
    actual, replayed = total("actual"), total("replayed")
    return {
        "requests": int(total("requests")),
        "tunable_requests": int(total("tunable")),
        "actual_usd": actual,
        "replayed_usd": replayed,
        "replay_error": abs(replayed - actual) / actual if actual else None,
        "policies": policies,
        "best_ttls": _plan(families, 1),
        "recommendation": _recommendation(policies, replayed, families),
    }


def _recommendation(policies: dict[str, float], now: float, families: list[Record]) -> Record | None:
    """The cheapest policy. They are listed simplest first, and a later one must win clearly."""
    margin, best, cost = max(0.005, _WORTH_CHANGING * now), None, now
    for name in ("5m", "1h_main", "1h", "best_per_kind", "keep_warm_5m", "keep_warm_1h"):
        if policies[name] < cost - margin:
            best, cost = name, policies[name]
    if best is None:
        return None
    harness = max(families, key=lambda family: (family["tunable"] > 0, family["actual"]))["harness"]
    setting = fix_for("1h", "main", harness) if best == "1h_main" else fix_for(best, None, harness)
    return {"policy": best, "saving_usd": now - cost, "harness": harness, "setting": setting}


def _plan(families: list[Record], min_calls: int) -> dict[str, dict[str, str]]:
    plan: dict[str, dict[str, str]] = {}
    for it in families:
        if it["tunable"] >= min_calls:
            plan.setdefault(it["harness"], {})[it["family"]] = "1h" if it["1h"] < it["5m"] else "5m"
    return plan


def ttl_plan(ledger: Path) -> dict[str, dict[str, str]]:
    """The cheaper TTL for each harness and kind that has enough history."""
    with open_calls(ledger) as calls:
        return _plan(_by_family(calls, MAX_PINGS), MIN_HISTORY)


def pauses(calls: Calls) -> Record:
    """The idle gaps, and whether enough falls between the two TTLs for the longer one to pay."""
    bucket = " ".join(f"WHEN idle_seconds <= {limit} THEN '{name}'" for name, limit in GAPS.items() if limit)
    rows = calls.rows(
        f"""SELECT CASE WHEN idle_seconds IS NULL THEN NULL {bucket} ELSE 'over 1h' END AS gap, count(*) AS requests,
                   coalesce(sum(reusable_tokens), 0) AS tokens,
                   sum({_read("3600")} - {_read("300")}) FILTER (tunable) AS rescued,
                   sum(cached - {_read("3600")}) FILTER (tunable) AS written,
                   sum(cached * (write_1h_rate - write_rate)) FILTER (tunable) AS premium,
                   sum(cached * (write_rate - read_rate)) FILTER (tunable) AS rebuild
            FROM {PRICED} WHERE NOT is_ping GROUP BY 1"""
    )
    found = {row["gap"]: row for row in rows}

    def ratio(top: str, bottom: str) -> float | None:
        below = sum(row[bottom] or 0 for row in rows)
        return sum(row[top] or 0 for row in rows) / below if below else None

    return {
        "idle_gaps": [
            {"gap": gap} | {key: found.get(gap, {}).get(key, 0) for key in ("requests", "tokens")} for gap in GAPS
        ],
        "pause_share": ratio("rescued", "written"),
        "break_even_share": ratio("premium", "rebuild"),
    }


def price_edit(calls: Calls, removed: int, tail: int, turns: int) -> Record | None:
    """Removing tokens from a cached prefix saves their reads, and rewrites the `tail` after them once."""
    latest = calls.rows(
        f"""SELECT model, read_rate, {WRITE_RATE} AS write_rate
            FROM calls WHERE read_rate IS NOT NULL ORDER BY kind = 'main' DESC, started_at DESC LIMIT 1"""
    )
    if not latest:
        return None
    rates = latest[0]
    each_turn, rewrite = (
        removed * rates["read_rate"] / 1e6,
        tail * (rates["write_rate"] - rates["read_rate"]) / 1e6,
    )
    return {
        "model": rates["model"],
        "turns": turns,
        "reads_saved_usd": each_turn * turns,
        "rewrite_usd": rewrite,
        "net_saving_usd": each_turn * turns - rewrite,
        "break_even_turns": math.ceil(round(rewrite / each_turn, 6)) if each_turn else None,
    }
