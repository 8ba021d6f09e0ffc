"""Sessions, each with its totals."""

from datetime import datetime

from msgspec import Struct

from ledger.queries.calls import Calls
from ledger.queries.totals import SUMS, Totals


class SessionCost(Struct, frozen=True):
    id: str | None
    requests: int
    cost_usd: float | None
    project: str | None
    started_at: datetime | None


class Session(Totals):
    id: str | None = None
    project: str | None = None
    harness: str | None = None
    started_at: datetime | None = None
    last_at: datetime | None = None


class ProjectCost(Struct, frozen=True):
    project: str | None
    cost_usd: float


def project_costs(calls: Calls) -> list[ProjectCost]:
    """Each session counts whole, under the one project that it is listed with."""
    return calls.rows(
        ProjectCost,
        """SELECT project, sum(cost_usd) AS cost_usd
           FROM (SELECT min(project) AS project, sum(cost_usd) AS cost_usd FROM calls GROUP BY session_id)
           GROUP BY 1 HAVING sum(cost_usd) > 0 ORDER BY 2 DESC""",
    )


def costliest_sessions(calls: Calls, most: int) -> list[SessionCost]:
    return calls.rows(
        SessionCost,
        f"""SELECT session_id AS id, count(*) AS requests, sum(cost_usd) AS cost_usd, min(project) AS project,
                   min(started_at) AS started_at
            FROM calls GROUP BY 1 ORDER BY cost_usd DESC NULLS LAST, id LIMIT {most}""",
    )


def notable_sessions(calls: Calls, most: int) -> list[Session]:
    """The first `most` by cost, by waste and by recency, so that a list can be sorted by any of the three."""
    ranks = (
        f"row_number() OVER (ORDER BY {measure} DESC NULLS LAST, id)"
        for measure in ("cost_usd", "wasted_usd", "last_at")
    )
    return calls.rows(
        Session,
        f"""SELECT *, least({", ".join(ranks)}) AS rank
            FROM (SELECT session_id AS id, min(project) AS project, any_value(harness) AS harness,
                         min(started_at) AS started_at, max(started_at) AS last_at, {SUMS}
                  FROM calls GROUP BY 1)
            QUALIFY rank <= {most} ORDER BY rank, cost_usd DESC NULLS LAST, id""",
    )
