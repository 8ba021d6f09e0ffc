"""The totals, and what each lever saved or lost against a replay of the same calls without it."""

from msgspec import Struct
from msgspec.structs import asdict

from ledger.queries import totals
from ledger.queries.calls import Calls
from ledger.queries.expressions import SHARE_1H, read_usd, rebuild_usd
from ledger.queries.policies import PRICED, TTLS, Ttl, cost_under
from ledger.queries.routing import Routed, routed


class LeverSaving(Struct, frozen=True):
    lever: str
    requests: int
    saved_usd: float | None


class Report(totals.Summary, kw_only=True):
    levers: list[LeverSaving]
    routing: Routed | None


def report(calls: Calls, by: str = "kind", limit: int | None = None) -> Report:
    return Report(**asdict(totals.summary(calls, by, limit)), levers=_lever_savings(calls), routing=routed(calls))


def _lever_savings(calls: Calls) -> list[LeverSaving]:
    touched = calls.where("rewrites IS NOT NULL OR kept_warm")
    if not touched:
        return []
    each = " UNION ALL ".join(
        f"SELECT '{lever}' AS lever, saved FROM ({saving()})" for lever, saving in _SAVINGS.items()
    )
    query = f"SELECT lever, count(*) AS requests, sum(saved) AS saved_usd FROM ({each}) GROUP BY 1 ORDER BY 1"
    return touched.rows(LeverSaving, query)


def _without_pings() -> str:
    return cost_under(Ttl("ttl_seconds", SHARE_1H))


def _ttl_saving() -> str:
    as_sent = f"if(breakpoints_1h > 0, {cost_under(TTLS['1h'])}, {cost_under(TTLS['5m'])})"
    return f"SELECT {as_sent} - {_without_pings()} AS saved FROM {PRICED} WHERE contains(rewrites, 'ttl=')"


def _keep_warm_saving() -> str:
    return f"SELECT {_without_pings()} - cost_usd AS saved FROM {PRICED} WHERE is_ping OR kept_warm"


def _shaping_saving() -> str:
    """What was removed on an earlier turn would have been read. What is new would have been written."""
    new = """CASE WHEN cache_read_tokens = 0 THEN removed_tokens WHEN previous_id IS NULL THEN 0
                  ELSE greatest(0, removed_tokens - coalesce(removed_before, 0)) END"""
    return f"""SELECT {read_usd("removed_tokens")} + {rebuild_usd(new)} AS saved
               FROM calls LEFT JOIN (SELECT id AS previous_id, removed_tokens AS removed_before FROM calls)
                   USING (previous_id)
               WHERE removed_tokens IS NOT NULL"""


# Each lever's query gives `saved` for every call that it touched.
_SAVINGS = {"ttl": _ttl_saving, "keepwarm": _keep_warm_saving, "shape": _shaping_saving}
