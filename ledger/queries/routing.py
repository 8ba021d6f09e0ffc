"""What routing to another server has done, and what it could take on."""

from collections.abc import Iterator

from msgspec import Struct

from classifier.routing.limits import FORK, REASONS, ROUTABLE, prompt_room
from classifier.values import Identity
from classifier.wording import dollars, duration, percent, plural
from ledger.queries import quota
from ledger.queries.calls import Calls
from ledger.queries.expressions import PROMPT

CONTEXT_SIZES = (32_768, 65_536, 131_072)
_IS_ROUTED = "(route_ms IS NOT NULL AND fallback_reason IS NULL)"


class Routed(Struct):
    """All but the counts are estimates."""

    requests: int  # that a route answered
    fallbacks: int  # that matched a route, and went to the provider
    fallback_rate: float
    fallback_reasons: dict[str, int]
    avoided_usd: float | None  # at the provider, less what the route cost. None if either has no price
    subscription_usd: float | None  # the part of that which a subscription would have covered
    route_seconds: float
    added_seconds: float | None  # None without a call to the provider to compare with
    avoided_quota: dict[str, float] = {}  # a share of each window

    def sentences(self) -> Iterator[str]:
        avoided = ["an unknown amount" if self.avoided_usd is None else dollars(self.avoided_usd)]
        avoided += [f"{share:.1%} of the {window} quota" for window, share in self.avoided_quota.items()]
        if self.requests:
            yield f"Routes answered {plural(self.requests, 'call')}, and avoided an estimated {', '.join(avoided)}."
            yield "The agent's own cost display prices those tokens as the model that it asked for."
        if self.added_seconds is None:
            yield f"Calls spent {duration(self.route_seconds)} at routes."
        else:
            verb = "added" if self.added_seconds >= 0 else "saved"
            yield f"Routing {verb} about {duration(abs(self.added_seconds))}."
        reasons = "; ".join(f"{count:,} as {REASONS.get(it, it)}" for it, count in self.fallback_reasons.items())
        fell_back = f"{percent(self.fallback_rate)} of the calls for a route fell back to the provider"
        yield f"{fell_back}: {reasons}." if reasons else f"{fell_back}."


class Seen(Struct, frozen=True):
    harness: str
    kind: str
    agent_type: str | None
    requests: int

    @property
    def identity(self) -> Identity:
        return Identity(self.harness, self.kind, "", self.agent_type)


class Routable(Struct, frozen=True):
    kind: str
    agent_type: str | None
    conversations: int
    cost_usd: float | None
    fits: dict[int, float]  # by the size of a context, the share of the conversations that stay within it


def routed(calls: Calls) -> Routed | None:
    matched = calls.where("route_ms IS NOT NULL")
    if not matched:
        return None
    found = matched.row(
        Routed,
        f"""WITH usual AS (
                SELECT kind, median(duration_ms - coalesce(route_ms, 0)) AS provider_ms FROM requests
                WHERE outcome = 'ok' AND NOT {_IS_ROUTED} AND kind IN {(*ROUTABLE, "main")} GROUP BY ROLLUP (kind))
            SELECT count(*) FILTER (is_answered) AS requests, count(fallback_reason) AS fallbacks,
                   fallbacks / count(*) AS fallback_rate,
                   coalesce(histogram(fallback_reason), MAP {{}}) AS fallback_reasons,
                   if(bool_and(avoided_usd - cost_usd IS NOT NULL) FILTER (is_answered) IS FALSE, NULL,
                      sum(avoided_usd - if(is_answered, cost_usd, 0))) AS avoided_usd,
                   sum(avoided_usd) FILTER (subscription) AS subscription_usd, sum(route_ms) / 1000 AS route_seconds,
                   sum(route_ms - if(is_answered, coalesce(provider_ms, any_kinds_ms), 0)) / 1000 AS added_seconds
            FROM (SELECT *, {_IS_ROUTED} AND outcome = 'ok' AS is_answered,
                         (SELECT provider_ms FROM usual WHERE kind IS NULL) AS any_kinds_ms FROM calls)
            LEFT JOIN usual USING (kind)""",
    )
    if found.subscription_usd:
        windows = quota.windows(calls)
        found.avoided_quota = {it.window: it.used_per_usd * found.subscription_usd for it in windows if it.used_per_usd}
    return found


def kinds_seen(calls: Calls) -> list[Seen]:
    query = f"""SELECT coalesce(harness, '') AS harness, kind, agent_type, count(*) AS requests
                FROM calls WHERE kind IN {ROUTABLE} GROUP BY ALL ORDER BY requests DESC"""
    return calls.rows(Seen, query)


def routable(calls: Calls, sizes: tuple[int, ...] = CONTEXT_SIZES) -> list[Routable]:
    """The costliest first. Calls to Claude are taken to use the Messages API, except on those two clouds."""
    fits = ", ".join(f"{size}: avg((longest <= {prompt_room(size)})::INT)" for size in dict.fromkeys(sizes))
    return calls.rows(
        Routable,
        f"""SELECT kind, agent_type, count(*) AS conversations, sum(cost_usd) AS cost_usd, MAP {{{fits}}} AS fits
            FROM (SELECT kind, agent_type, sum(cost_usd) AS cost_usd, max({PROMPT}) AS longest FROM calls
                  WHERE kind IN {ROUTABLE} AND agent_type IS DISTINCT FROM '{FORK}' AND contains(model, 'claude')
                      AND provider NOT IN ('bedrock', 'vertex') AND uncached_tokens IS NOT NULL
                  GROUP BY kind, agent_type, coalesce(conversation_id, id))
            GROUP BY ALL ORDER BY cost_usd DESC NULLS LAST, kind, agent_type""",
    )
