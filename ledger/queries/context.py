"""What fills the context, and which of it could go. These take the calls that `charged` returns."""

from msgspec import Struct

from classifier.wording import safe
from ledger.queries import totals
from ledger.queries.calls import Calls
from ledger.queries.profile import PART_NAMES
from ledger.storage.schema import CARRY

MOST_CALLS = 50_000  # about $5,000 of work; it keeps the time of advice flat. The profile has no such limit
_SENT = "(FROM charges WHERE segment_id IS NOT NULL)"
_COSTLY_RESULT_USD = 1
_FOR_SHAPING = "segment_id, session_id, harness, part, tool, tokens, size, cost_usd, cuttable, noise"
_FOR_ADVICE = f"{_FOR_SHAPING}, conversation_id, server, call_id, file, skill, calls"


class ContextPart(Struct, frozen=True):
    part: str
    name: str | None
    harness: str | None
    tokens: int
    cost_usd: float

    @property
    def label(self) -> str:
        if self.part == "tool_result":
            return f"{safe(self.name or 'other tool')} results"
        return PART_NAMES.get(self.part, self.part)


class Unused(Struct, frozen=True):
    """A tool, a server or a skill that the prompt offered and no call used."""

    name: str
    harness: str | None
    tokens: int
    cost_usd: float
    session_id: str | None = None


class Composition(Struct, frozen=True):
    requests: int
    cost_usd: float
    parts: list[ContextPart]
    unused_tools: list[Unused]
    unused_servers: list[Unused]
    long_results_usd: float  # what carrying the middles of long results cost
    shaping_savings: dict[str, float | None]


class Results(Struct, frozen=True):
    """Some tool results, with the costliest as their example."""

    count: int
    cost_usd: float
    harness: str | None
    tool: str | None
    file: str | None
    session_id: str | None
    tokens: int
    calls: int


def charged(calls: Calls, columns: str = _FOR_ADVICE) -> Calls:
    """The latest calls, charged once into the temporary table `charges`. Each column adds to the time."""
    latest = calls.latest(MOST_CALLS)
    latest.keep("charges", f"SELECT {columns} FROM ({CARRY})")
    return latest


def composition(calls: Calls) -> Composition:
    parts = calls.rows(
        ContextPart,
        f"""SELECT part, if(part = 'tool_result', tool, NULL) AS name, mode(harness) AS harness,
                   sum(tokens * calls) AS tokens, sum(cost_usd) AS cost_usd
            FROM {_SENT} GROUP BY ALL ORDER BY cost_usd DESC, tokens DESC""",
    )
    tools, extent = unused(calls, "tool"), totals.extent(calls)
    [long_results] = calls.column(float, "SELECT coalesce(sum(cuttable * cost_usd), 0) FROM charges")
    servers, savings = unused(calls, "server"), _shaping_savings(calls, tools)
    return Composition(extent.requests, extent.cost_usd or 0.0, parts, tools, servers, long_results, savings)


def shaping_savings(calls: Calls) -> dict[str, float | None]:
    """By lever. It charges the calls itself."""
    latest = charged(calls, _FOR_SHAPING)
    return _shaping_savings(latest, unused(latest, "tool"))


def _shaping_savings(calls: Calls, unused_tools: list[Unused]) -> dict[str, float | None]:
    """In the sessions that the levers would touch. A transcript shows neither the tools nor a result's noise."""
    tools, cut, noise = calls.column(
        float,
        """SELECT coalesce(COLUMNS(*), 0) FROM (
               SELECT sum(cost_usd) FILTER (part = 'tools' AND tool IN (SELECT unnest($unused::VARCHAR[]))) AS tools,
                      sum(cuttable * cost_usd) AS cut, sum(noise * cost_usd) AS noise
               FROM charges ANTI JOIN (FROM calls WHERE thinking_is_bound) USING (session_id))""",
        unused=[it.name for it in unused_tools],
    )
    is_seen = bool(calls.where("source <> 'transcript'"))
    return {"drop_tools": tools if is_seen else None, "cut_results": cut, "strip_noise": noise if is_seen else None}


def unused(calls: Calls, column: str) -> list[Unused]:
    offers = "part IN ('tools', 'skill_list')"
    return calls.rows(
        Unused,
        f"""SELECT name, any_value(harness) AS harness, median(tokens)::BIGINT AS tokens, sum(cost_usd) AS cost_usd,
                   arg_max(session_id, cost_usd) AS session_id
            FROM (SELECT {column} AS name, any_value(harness) AS harness, any_value(session_id) AS session_id,
                         least(sum(tokens), sum(size)) AS tokens, sum(cost_usd) AS cost_usd
                  FROM charges WHERE {offers} AND name IS NOT NULL GROUP BY name, segment_id)
            ANTI JOIN (SELECT DISTINCT {column} AS name FROM charges WHERE NOT {offers}) USING (name)
            GROUP BY name ORDER BY cost_usd DESC, name""",
    )


def _results(calls: Calls, chosen: str) -> Results | None:
    """A result lives on through the segments of its conversation."""
    found = calls.rows(
        Results,
        f"""SELECT count(*) AS count, sum(cost_usd) AS cost_usd, unnest(arg_max(
                {{harness: harness, tool: tool, file: file, session_id: session_id, tokens: tokens, calls: calls}},
                cost_usd))
            FROM (FROM (SELECT conversation_id, call_id, sum(cost_usd) AS cost_usd, sum(calls) AS calls,
                               max(tokens) AS tokens, max(size) AS size, min(segment_id) AS segment_id,
                               any_value(COLUMNS(['harness', 'tool', 'file', 'session_id']))
                        FROM {_SENT} WHERE part = 'tool_result' AND call_id IS NOT NULL GROUP BY 1, 2) {chosen})
            HAVING count(*) > 0""",
    )
    return found[0] if found else None


def costly_results(calls: Calls) -> Results | None:
    return _results(calls, f"WHERE cost_usd > {_COSTLY_RESULT_USD}")


def repeated_reads(calls: Calls) -> Results | None:
    """A file that was read to the same size while an earlier reading was still in the context."""
    return _results(
        calls,
        """WHERE file IS NOT NULL AND NOT regexp_matches(tool, '(?i)edit|write|patch|replace')
           QUALIFY row_number() OVER (PARTITION BY segment_id, file, size ORDER BY calls DESC) > 1""",
    )
