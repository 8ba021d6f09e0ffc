"""The same calls without the names of the user's work, for what is to be shared."""

from ledger.filters import Filters
from ledger.queries.calls import Calls

# The start of a random id gives nothing away, and `--session` accepts it. An id that someone chose might.
_SESSION = """
    CASE WHEN NOT regexp_matches(name, '^[0-9a-f]{8}[0-9a-f-]{8}') THEN 'session ' || place
         WHEN count(*) OVER (PARTITION BY left(name, 8)) = 1 THEN left(name, 8)
         ELSE left(name, 8) || ' (' || place || ')' END"""
_PROJECT = "'project ' || place"


def anonymous(calls: Calls) -> Calls:
    """A view takes the place of `requests` on this connection, so that no later query can reach a name."""
    for column, alias in (("session_id", _SESSION), ("project", _PROJECT)):
        calls.keep(
            f"{column}_aliases",
            f"""SELECT name, {alias} AS alias
                FROM (SELECT {column} AS name, row_number() OVER (ORDER BY sum(cost_usd) DESC, name) AS place
                      FROM calls WHERE name IS NOT NULL GROUP BY name)""",
        )
    calls.db.execute(
        f"""CREATE TEMP VIEW requests AS
            SELECT named.* REPLACE (sessions.alias AS session_id, projects.alias AS project,
                                    NULL::VARCHAR AS git_branch, NULL::VARCHAR AS tag, NULL::VARCHAR AS user_label)
            FROM (FROM ledger.requests WHERE {calls.condition}) named
            LEFT JOIN session_id_aliases sessions ON session_id = sessions.name
            LEFT JOIN project_aliases projects ON project = projects.name"""
    )
    return Calls(calls.db, Filters())
