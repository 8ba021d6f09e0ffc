"""The replay, with the pauses that decide between the TTLs, and the price of editing a cached prefix."""

import math

from msgspec import Struct
from msgspec.structs import asdict

from ledger.queries import context, policies
from ledger.queries.calls import Calls
from ledger.queries.expressions import rebuild_usd
from ledger.queries.habits import SIZES, Habits, habits
from ledger.queries.policies import PRICED, TTLS, tokens_read
from ledger.queries.routing import CONTEXT_SIZES, Routable, routable
from ledger.queries.totals import Summary, summary

_GAPS = {"under 1m": 60, "1-5m": 300, "5-15m": 900, "15-60m": 3600, "over 1h": "'inf'::DOUBLE"}  # up to these seconds


class IdleGap(Struct, frozen=True):
    gap: str
    requests: int
    tokens: int


class _Pauses(Struct, frozen=True):
    idle_gaps: list[IdleGap]
    pause_share: float | None  # of what the 1h TTL would write, the tokens that it would rescue
    break_even_share: float | None


class EditPrice(Struct, frozen=True):
    model: str | None
    turns: int
    reads_saved_usd: float
    rewrite_usd: float
    net_saving_usd: float
    break_even_turns: int | None


class WhatIf(policies.Replay, frozen=True):
    idle_gaps: list[IdleGap]
    pause_share: float | None
    break_even_share: float | None
    shaping_savings: dict[str, float | None]
    compact_at: dict[int, float]  # the bill, by the size of context at which the agent compacts
    habits: Habits
    routable: list[Routable]
    wasted_usd: float | None
    unpriced_requests: int
    totals: Summary


def whatif(calls: Calls, pings: policies.Pings, context_sizes: tuple[int, ...] = CONTEXT_SIZES) -> WhatIf:
    totals, found = summary(calls), habits(calls)
    savings = dict.fromkeys(SIZES, 0.0) | {it.at_tokens: it.saving_usd for it in found.compactions}
    return WhatIf(
        **asdict(policies.replay(calls, pings)),
        **asdict(_pauses(calls)),
        shaping_savings=context.shaping_savings(calls),
        compact_at={size: (totals.cost_usd or 0) - saving for size, saving in savings.items()},
        habits=found,
        routable=routable(calls, context_sizes),
        wasted_usd=totals.wasted_usd,
        unpriced_requests=totals.unpriced_requests,
        totals=totals,
    )


def _pauses(calls: Calls) -> _Pauses:
    bucket = " ".join(f"WHEN idle_seconds <= {limit} THEN '{name}'" for name, limit in _GAPS.items())
    gaps = ", ".join(
        f"""{{gap: '{name}', requests: count(*) FILTER (gap = '{name}'),
              tokens: coalesce(sum(reusable_tokens) FILTER (gap = '{name}'), 0)}}"""
        for name in _GAPS
    )
    short, long = tokens_read(TTLS["5m"]), tokens_read(TTLS["1h"])
    rebuild_5m, rebuild_1h = (f"sum({rebuild_usd('cached', it.share_1h)}) FILTER (tunable)" for it in TTLS.values())
    return calls.row(
        _Pauses,
        f"""SELECT [{gaps}] AS idle_gaps, {rebuild_1h} / nullif({rebuild_5m}, 0) - 1 AS break_even_share,
                   sum({long} - {short}) FILTER (tunable)
                       / nullif(sum(cached - {long}) FILTER (tunable), 0) AS pause_share
            FROM (SELECT *, CASE {bucket} END AS gap FROM {PRICED} WHERE NOT is_ping)""",
    )


def price_edit(calls: Calls, removed: int, tail: int, turns: int) -> EditPrice | None:
    """Removing tokens from a cached prefix saves their reads, and rewrites the `tail` after them once."""
    query = "FROM calls WHERE read_rate IS NOT NULL ORDER BY kind = 'main' DESC, started_at DESC LIMIT 1"
    for latest in calls.whole_rows(query):
        assert latest.rates
        each_turn, rewrite = latest.rates.read_usd(removed), latest.rates.rebuild_usd(tail, latest.share_1h)
        break_even = math.ceil(round(rewrite / each_turn, 6)) if each_turn else None
        return EditPrice(latest.model, turns, each_turn * turns, rewrite, each_turn * turns - rewrite, break_even)
    return None
