"""Two sessions, tags or days side by side, with any head start from another run's cache priced back in."""

from datetime import timedelta

from msgspec.structs import asdict

from ledger.errors import UserError
from ledger.filters import Filters, day_named, start_of_day
from ledger.queries.calls import Calls
from ledger.queries.expressions import PROMPT, rebuild_usd
from ledger.queries.totals import Summary, extent, summary
from ledger.storage.literals import quote

_ROUNDING = 0.05  # a read may pass the end of its own history by this share without another run's help


class Arm(Summary, kw_only=True):
    name: str
    started_warm: bool
    prewarmed_tokens: int
    cold_cost_usd: float | None


def arm(calls: Calls, name: str) -> Arm:
    """`name` is a tag, a day, or the start of a session id."""
    selected = _named(calls, name)
    tokens, usd = selected.column(
        float,
        f"""SELECT coalesce(sum(tokens), 0), coalesce(sum({rebuild_usd("tokens")}), 0) FROM (
                SELECT *, CASE
                    -- it read further than its own history reaches
                    WHEN own IS NOT NULL THEN if(cache_read_tokens > {1 + _ROUNDING} * own, cache_read_tokens - own, 0)
                    WHEN shared_with IN (SELECT id FROM calls) THEN 0
                    ELSE cache_read_tokens END AS tokens
                FROM calls LEFT JOIN (SELECT id AS previous_id, {PROMPT} + output_tokens AS own FROM calls)
                    USING (previous_id))""",
    )
    totals = summary(selected)
    cold = None if totals.cost_usd is None else totals.cost_usd + usd
    return Arm(**asdict(totals), name=name, started_warm=tokens > 0, prewarmed_tokens=int(tokens), cold_cost_usd=cold)


def _named(calls: Calls, name: str) -> Calls:
    for column in ("tag", "session_id"):
        if exact := calls.where(f"{column} = {quote(name)}"):
            return exact
    if day := day_named(name):
        return calls.filtered(Filters(since=start_of_day(day), until=start_of_day(day + timedelta(1))))
    selected = calls.where(f"starts_with(session_id, {quote(name)})")
    sessions = extent(selected).sessions
    if sessions != 1:
        raise UserError(f"{name} matches several sessions." if sessions else f"No tag or session is called {name}.")
    return selected
