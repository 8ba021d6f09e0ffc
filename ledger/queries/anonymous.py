"""The same calls without the names of the user's work, for what is to be shared."""

from classifier.tables import KindRule, built_in
from ledger.filters import Filters
from ledger.queries.calls import Calls

# The start of a random id gives nothing away, and `--session` accepts it. An id that someone chose might.
_SESSION = """
    CASE WHEN NOT regexp_matches(name, '^[0-9a-f]{8}[0-9a-f-]{8}') THEN 'session ' || place
         WHEN count(*) OVER (PARTITION BY left(name, 8)) = 1 THEN left(name, 8)
         ELSE left(name, 8) || ' (' || place || ')' END"""


def anonymous(calls: Calls) -> Calls:
    """Views take the place of the tables on this connection, so that no later query can reach a name."""
    agents_own = tuple(rule.agent_type for rule in built_in("kinds", KindRule) if rule.agent_type)
    aliases = {
        "session_id": _SESSION,
        "project": "'project ' || place",
        "agent_type": f"if(name IN {agents_own}, name, 'type ' || place)",
    }
    for column, alias in aliases.items():
        calls.keep(
            f"{column}s",
            f"""SELECT name, {alias} AS alias
                FROM (SELECT {column} AS name, row_number() OVER (ORDER BY sum(cost_usd) DESC, name) AS place
                      FROM calls WHERE name IS NOT NULL GROUP BY name)""",
        )
    replaced = [
        *(f"{column}s.alias AS {column}" for column in aliases),
        *(f"NULL::VARCHAR AS {column}" for column in ("git_branch", "tag", "user_label")),
        *map(_hashed, ("user_prompt_id", "agent_id")),
    ]
    joins = " ".join(f"LEFT JOIN {column}s ON {column} = {column}s.name" for column in aliases)
    calls.db.execute(
        f"""CREATE TEMP VIEW requests AS SELECT named.* REPLACE ({", ".join(replaced)})
                FROM (FROM ledger.requests WHERE {calls.condition}) named {joins};
            CREATE TEMP VIEW pieces AS SELECT * REPLACE ({_hashed("user_prompt_id")}) FROM ledger.pieces"""
    )
    return Calls(calls.db, Filters())


def _hashed(column: str) -> str:
    """Some agents make these ids out of the session's."""
    return f"if({column} IS NULL, NULL, lower(hex(hash({column})))) AS {column}"
