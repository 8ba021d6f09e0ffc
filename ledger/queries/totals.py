"""Where the money went."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta

from msgspec import Struct

from classifier.vocabulary import ASKED_FOR, EXPECTED, NOT_VERIFIED, UNBILLED
from classifier.wording import plural, safe
from ledger import rates
from ledger.filters import start_of_day
from ledger.queries.calls import Calls
from ledger.queries.expressions import PROMPT
from ledger.storage.literals import quote

_PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
GROUPINGS = {
    "kind": "kind",
    "session": "session_id",
    "model": "model",
    **dict.fromkeys(_PERIODS, "epoch_ms(started_at) // 900000"),  # every midnight falls on a quarter of an hour
    "project": "project",
    "harness": "harness",
    "branch": "git_branch",
    "agent-type": "agent_type",
    "tag": "tag",
    "user": "user_label",
}
NO_USAGE = "No usage was reported, so the cache cannot be judged. `cacheprof check` can predict it."

_MODELS_NAMED = 5
_IS_ASKED_FOR = f"kind IN {ASKED_FOR} OR rule = 'keepwarm' OR ends_with(rule, '.manual-compaction')"
SUMS = f"""
    count(*) AS requests,
    sum(cost_usd) AS cost_usd,
    sum(wasted_usd) FILTER (miss_cause NOT IN {EXPECTED}) AS wasted_usd,
    sum(if({_IS_ASKED_FOR}, 0, cost_usd)) FILTER (source <> 'transcript') AS unasked_usd,
    sum(cost_usd) FILTER (source <> 'transcript') AS observed_usd,
    sum(uncached_tokens) AS uncached_tokens,
    sum(cache_read_tokens) AS cache_read_tokens,
    sum(cache_write_tokens) AS cache_write_tokens,
    sum(output_tokens) AS output_tokens,
    coalesce(sum(uncached_tokens) FILTER (cache_read_tokens IS NULL), 0) AS unrated_tokens,
    count(*) FILTER (miss_cause NOT IN {EXPECTED}) AS misses,
    count(uncached_tokens) - count(cost_usd) AS unpriced_requests,
    count(*) FILTER (uncached_tokens IS NULL AND outcome <> 'error' AND kind NOT IN {UNBILLED}) AS no_usage_requests,
    count(*) FILTER (miss_sort = '{NOT_VERIFIED}') AS unverified_requests,
    count(*) FILTER (source = 'simulated') AS simulated_requests,
    count(*) FILTER (lower_bound) AS lower_bound_requests,
    count(*) FILTER (cost_source = 'assumed') AS assumed_price_requests,
    count(*) FILTER (uncached_tokens IS NULL AND outcome = 'ok' AND unread IS NULL AND kind NOT IN {UNBILLED})
        AS usage_omitted_requests,
    count(unread) AS unread_requests,
    count(*) FILTER (subscription) AS subscription_requests,
    count(*) FILTER (source = 'transcript') AS transcript_requests"""
_ADDED = "sum(COLUMNS(* EXCLUDE (key)))"


class Totals(Struct, kw_only=True):
    requests: int = 0
    cost_usd: float | None = None
    wasted_usd: float | None = None
    unasked_usd: float | None = None
    observed_usd: float | None = None  # not from transcripts, which leave out the calls that nobody asked for
    uncached_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    unrated_tokens: int = 0
    misses: int = 0
    unpriced_requests: int = 0
    no_usage_requests: int = 0
    unverified_requests: int = 0
    simulated_requests: int = 0
    lower_bound_requests: int = 0
    assumed_price_requests: int = 0
    usage_omitted_requests: int = 0
    unread_requests: int = 0
    subscription_requests: int = 0
    transcript_requests: int = 0
    unasked_share: float | None = None
    hit_rate: float | None = None

    def __post_init__(self) -> None:
        read = self.cache_read_tokens or 0
        prompt = (self.uncached_tokens or 0) + read + (self.cache_write_tokens or 0)
        self.hit_rate = rates.hit_rate(read, prompt, self.unrated_tokens)
        self.unasked_share = (self.unasked_usd or 0) / self.observed_usd if self.observed_usd else None
        if not self.misses:
            self.wasted_usd = 0.0


class Group(Totals):
    key: str | None = None
    started_at: datetime | None = None  # these three are for a session
    project: str | None = None
    title: str | None = None


class Summary(Totals):
    group_count: int = 0
    unpriced_models: list[str | None] = []
    by: str = "kind"
    groups: list[Group] = []

    @property
    def has_usage(self) -> bool:
        return self.uncached_tokens is not None

    def caveats(self) -> Iterator[str]:
        """What a reader must know before trusting these totals."""
        if self.unpriced_requests:
            models = ", ".join(safe(model or "(no model named)") for model in self.unpriced_models[:_MODELS_NAMED])
            calls = plural(self.unpriced_requests, "call")
            yield f"No price for {calls} on {models}. Set `prices:` in the config and run `cacheprof reprice`."
        for count, note in (
            (self.no_usage_requests, "No usage was reported for {}, so the totals leave that out."),
            (
                self.usage_omitted_requests,
                "A Chat Completions stream has usage only with stream_options.include_usage.",
            ),
            (self.lower_bound_requests, "Output was not counted to its end in {}, so that cost is a lower bound."),
            (self.assumed_price_requests, "The price of {} through a gateway is assumed from the model's name."),
            (self.unverified_requests, "Waste is not verified for {} whose previous request is not known."),
            (self.simulated_requests, "The simulated provider answered {}. Their tokens are estimates."),
            (self.unread_requests, "The body of {} could not be read; the `unread` column says why."),
            (self.subscription_requests, "Dollars are list-price equivalents for {} made on a subscription."),
            (self.transcript_requests, "Transcripts gave {}. They show neither side calls nor where a prompt changed."),
        ):
            if count:
                yield note.format(plural(count, "call"))


class ListedCall(Struct, frozen=True):
    id: str
    started_at: datetime | None
    session_id: str | None
    conversation_id: str | None
    harness: str | None
    kind: str | None
    agent_type: str | None
    model: str | None
    outcome: str | None
    uncached_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    miss_cause: str | None
    miss_location: str | None
    lost_tokens: int | None
    wasted_usd: float | None
    rewrites: str | None
    unread: str | None
    prompt_tokens: int | None


class Extent(Struct, frozen=True):
    requests: int
    sessions: int
    cost_usd: float | None
    first_at: datetime | None
    last_at: datetime | None


def summary(calls: Calls, by: str = "kind", limit: int | None = None) -> Summary:
    """The totals, with up to `limit` groups beneath them: the costliest first, or the last days in order."""
    groups = f"SELECT {GROUPINGS[by]} AS key, {SUMS} FROM calls GROUP BY 1"
    if by in _PERIODS:
        groups = _by_local_period(calls, groups, _PERIODS[by])
    order = "key DESC" if by in _PERIODS else "cost_usd DESC NULLS LAST, key"
    found = calls.rows(
        Summary,
        f"""WITH groups AS MATERIALIZED ({groups})
            SELECT count(*) AS group_count, {_ADDED}, {quote(by)} AS "by",
                   (SELECT list(it ORDER BY {"key" if by in _PERIODS else order})
                    FROM (FROM groups ORDER BY {order} LIMIT {limit or "ALL"}) it) AS groups
            FROM groups HAVING count(*) > 0""",
    )
    total = found[0] if found else Summary(by=by)
    if by == "session":
        _describe_sessions(calls, total.groups)
    if total.unpriced_requests > 0:
        query = "SELECT DISTINCT model FROM calls WHERE cost_usd IS NULL AND uncached_tokens IS NOT NULL"
        total.unpriced_models = [
            name or None for name in calls.column(str, f"SELECT coalesce(model, '') FROM ({query}) ORDER BY 1")
        ]
    return total


def _describe_sessions(calls: Calls, groups: list[Group]) -> None:
    query = """SELECT session_id AS key, min(started_at) AS started_at, any_value(project) AS project
               FROM calls WHERE session_id IN (SELECT unnest($keys::VARCHAR[])) GROUP BY 1"""
    described = {it.key: it for it in calls.rows(Group, query, keys=[it.key for it in groups])}
    for group in groups:
        if group.key in described:
            group.started_at, group.project = described[group.key].started_at, described[group.key].project


def _by_local_period(calls: Calls, quarters: str, layout: str) -> str:
    """Midnight is Python's, as for --since. DuckDB's own misreads a POSIX time zone."""
    utc_days = calls.column(date, "SELECT DISTINCT started_at::DATE FROM calls WHERE started_at IS NOT NULL")
    days = {day + timedelta(shift) for day in utc_days for shift in (-1, 0, 1)} or {date.today()}
    starts = ", ".join(
        f"('{day.strftime(layout)}', epoch_ms(TIMESTAMP '{start_of_day(day)}') // 900000)" for day in days
    )
    return f"""SELECT day AS key, sum(COLUMNS(* EXCLUDE (key, day, start)))
               FROM ({quarters}) ASOF LEFT JOIN (VALUES {starts}) days(day, start) ON key >= start GROUP BY 1"""


def turns(calls: Calls, limit: int, kinds: tuple[str, ...] = ()) -> list[ListedCall]:
    """The last calls, oldest first. Unless they are asked for, counts of tokens are left out: they come in dozens."""
    chosen = calls.among("kind", kinds) if kinds else calls.where("kind IS DISTINCT FROM 'token_count'")
    columns = ", ".join(ListedCall.__struct_fields__)
    query = f"SELECT {columns} FROM (SELECT *, {PROMPT} AS prompt_tokens FROM calls) ORDER BY started_at DESC"
    return chosen.rows(ListedCall, f"{query} LIMIT {limit}")[::-1]


def extent(calls: Calls) -> Extent:
    return calls.row(
        Extent,
        """SELECT count(*) AS requests, count(DISTINCT session_id) AS sessions, sum(cost_usd) AS cost_usd,
                  min(started_at) AS first_at, max(started_at) AS last_at FROM calls""",
    )


def last_recorded(calls: Calls, harness: str) -> datetime | None:
    """When the proxy last saw a call of this harness."""
    return extent(calls.where(f"source = 'proxy' AND harness = {quote(harness)}")).last_at
