"""What other ways of working would have cost. None of these can say what they do to the quality of the work."""

from datetime import UTC, datetime

from msgspec import Struct

from classifier.tables.price_list import listed_prices
from classifier.wording import dollars, tokens
from ledger.queries.calls import Calls
from ledger.queries.expressions import PROMPT, SHARE_1H, read_usd, rebuild_usd, uncached_usd
from ledger.rates import OUTPUT_FACTOR

SIZES = (100_000, 120_000, 150_000, 200_000, 300_000, 500_000)
LARGE_RESUME_TOKENS = 100_000

_USUAL_SUMMARY, _USUAL_REREADING, _MUCH_REREADING = 8000, 20_000, 50_000  # tokens
_ENOUGH_COMPACTIONS = 3
_SETTLING_CALLS = 10  # after a compaction, in which the agent reads its files again
_LEAST_ROOM = 10_000  # tokens between a compacted context and the limit; with less, it would only thrash
_CHEAPER_MODELS = {"claude": ("anthropic", "claude-haiku-5-5"), "gpt": ("openai", "gpt-5.4-mini")}

_TURNS = f"""(
    SELECT *, {PROMPT} AS prompt, min({PROMPT}) OVER (PARTITION BY conversation_id) AS opening
    FROM (SELECT conversation_id, started_at, miss_cause, lost_tokens, ttl_seconds, harness, id,
                 COLUMNS('^(uncached|cache_.*)_tokens$|_rate$')
          FROM calls WHERE kind = 'main' AND input_rate IS NOT NULL))"""


class Assumptions(Struct, frozen=True):
    summary_tokens: int
    reread_tokens: int
    own_compactions: int  # that they were measured on; 0 if they are the usual figures

    @property
    def restart_tokens(self) -> int:
        return self.summary_tokens + self.reread_tokens

    @property
    def sentence(self) -> str:
        origin = f"as in your own {self.own_compactions} compactions" if self.own_compactions else "which is usual"
        sizes = f"a summary of {tokens(self.summary_tokens)} tokens and {tokens(self.reread_tokens)} more read again"
        return f"That assumes {sizes}, {origin}. Quality is not measured."


class Compaction(Struct, frozen=True):
    at_tokens: int
    saving_usd: float
    least_saving_usd: float  # if much more has to be read again

    @property
    def range(self) -> str:
        return f"{dollars(self.least_saving_usd)} to {dollars(self.saving_usd)}"


class Saving(Struct, frozen=True):
    name: str | None
    requests: int
    saving_usd: float
    harness: str | None
    id: str
    model: str | None = None


class Habits(Struct, frozen=True):
    assumptions: Assumptions
    compactions: list[Compaction]
    fresh_starts: Saving | None
    cheaper_subagents: list[Saving]
    harness: str | None  # of the calls that cost most

    @property
    def best_compaction(self) -> Compaction | None:
        """The one that saves most even in the bad case."""
        safe = (it for it in self.compactions if it.least_saving_usd > 0)
        return max(safe, key=lambda it: it.least_saving_usd, default=None)


def habits(calls: Calls) -> Habits:
    calls.keep("turns", _TURNS)
    assumed = _assumptions(calls)
    costliest = "SELECT harness FROM calls WHERE harness IS NOT NULL GROUP BY 1 ORDER BY sum(cost_usd) DESC LIMIT 1"
    harness = next(iter(calls.column(str, costliest)), None)
    return Habits(
        assumed, _compactions(calls, assumed), _fresh_starts(calls, assumed), _cheaper_subagents(calls), harness
    )


def _assumptions(calls: Calls) -> Assumptions:
    """The re-reading is how much more the calls after a compaction add than as many calls usually do."""
    usual = Assumptions(_USUAL_SUMMARY, _USUAL_REREADING, 0)
    if calls.where("miss_cause = 'compacted' AND kind = 'main'").count() < _ENOUGH_COMPACTIONS:
        return usual
    own = calls.row(
        Assumptions,
        f"""SELECT coalesce(median(prompt - opening) FILTER (is_compacted), 0)::BIGINT AS summary_tokens,
                   greatest(0, avg(growth) FILTER (is_compacted) - avg(growth))::BIGINT AS reread_tokens,
                   count(*) FILTER (is_compacted) AS own_compactions
            FROM (SELECT *, miss_cause = 'compacted' AS is_compacted, lead(prompt, {_SETTLING_CALLS}) OVER (
                             PARTITION BY conversation_id ORDER BY started_at) - prompt AS growth FROM turns)
            WHERE growth >= 0""",
    )
    return own if own.own_compactions >= _ENOUGH_COMPACTIONS else usual


def _compactions(calls: Calls, assumed: Assumptions) -> list[Compaction]:
    """At each size that some conversation passed."""
    cases = [(size, reread) for size in SIZES for reread in (assumed.reread_tokens, _much_more(assumed))]
    sums = ", ".join(f"sum({_saving(size, assumed.summary_tokens, reread)})" for size, reread in cases)
    query = f"SELECT unnest([max(prompt), {sums}]) FROM turns WHERE prompt > {min(SIZES)} HAVING count(*) > 0"
    largest, *savings = calls.column(float, query) or [0]
    paired = zip(SIZES, savings[::2], savings[1::2], strict=False)
    return [Compaction(size, saving, min(least, saving)) for size, saving, least in paired if size < largest]


def _much_more(assumed: Assumptions) -> int:
    return assumed.reread_tokens + _MUCH_REREADING - _USUAL_REREADING


def _saving(size: int, summary: int, reread: int) -> str:
    """On one call. Each compaction takes `room` tokens out, so a prompt's own size says how many came before it."""
    room = f"greatest({size} - opening - {summary + reread}, {_LEAST_ROOM})"

    def compactions_by(prompt: str) -> str:
        return f"greatest(0, ceil(({prompt} - {size}) / {room}))"

    earlier = compactions_by("coalesce(cache_read_tokens, 0) + coalesce(lost_tokens, 0)")
    removed, now = f"{compactions_by('prompt')} * {room}", f"least(1, {compactions_by('prompt')} - {earlier})"
    rewritten = f"least({removed}, coalesce(lost_tokens, 0))"
    summarising = f"{read_usd(str(size))} + {uncached_usd(str(summary * OUTPUT_FACTOR))}"
    restarting = rebuild_usd(str(summary + reread), SHARE_1H)
    return f"{read_usd(removed)} + {rebuild_usd(rewritten)} - {now} * ({summarising} + {restarting})"


def _fresh_starts(calls: Calls, assumed: Assumptions) -> Saving | None:
    """Only the rewrite that each would have spared. The smaller reads after it are left out."""
    spared = f"prompt - opening - {assumed.restart_tokens}"
    found = calls.rows(
        Saving,
        f"""SELECT NULL AS name, count(*) AS requests, sum(usd) AS saving_usd,
                   arg_max(harness, usd) AS harness, arg_max(id, usd) AS id
            FROM (SELECT *, {rebuild_usd(f"least(lost_tokens, {spared})")} AS usd FROM turns
                  WHERE miss_cause = 'ttl_expired' AND prompt >= {LARGE_RESUME_TOKENS} AND {spared} > 0)
            HAVING count(*) > 0""",
    )
    return found[0] if found else None


def _cheaper_subagents(calls: Calls) -> list[Saving]:
    """By type, with the same tokens at the cheaper model's input price and the same ratios to it."""
    savings = []
    for family, (seller, model) in _CHEAPER_MODELS.items():
        for prices in listed_prices(seller, model, datetime.now(UTC), {})[:1]:
            saving = f"cost_usd * (1 - {prices.input} / input_rate)"
            savings += calls.rows(
                Saving,
                f"""SELECT agent_type AS name, count(*) AS requests, sum({saving}) AS saving_usd,
                           any_value(harness) AS harness, max(id) AS id, '{model}' AS model
                    FROM calls WHERE kind = 'subagent' AND contains(model, '{family}') AND input_rate > {prices.input}
                        AND NOT regexp_matches(model, 'haiku|mini|nano') AND cost_usd IS NOT NULL
                    GROUP BY agent_type""",
            )
    return sorted(savings, key=lambda it: -it.saving_usd)
