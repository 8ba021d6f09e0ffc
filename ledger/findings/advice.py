"""A short list of what to change, dearest first. Each source of advice is one function in `advise`."""

from collections.abc import Iterator
from typing import NamedTuple

from classifier.durations import duration
from ledger.findings import misses
from ledger.findings.calls import FRESH_RATE, HIT_RATE, PROMPT, Calls, Record
from ledger.findings.fixes import fix_for, title_for
from ledger.wording import POLICY_LABELS, dollars, percent, plural, tokens

# Every session has idle tools and long results. They are worth a word only above this share and these dollars.
_NOTABLE_TOOLS = (0.12, 0.10)
_NOTABLE_RESULTS = (0.30, 0.50)
_NOTABLE_CALLS = 10


class Advice(NamedTuple):
    rule: str
    title: str
    usd: float | None
    evidence: str
    fix: str | None
    estimated: bool = False
    example_id: str | None = None


def advise(calls: Calls, replay: Record, context: Record) -> list[Advice]:
    """`replay` and `context` are the results of `policies.replay` and `context.composition`."""
    advice = [
        *_misses(calls, replay["recommendation"]),
        *_policy(replay["recommendation"]),
        *_unshared_prefixes(calls),
        *_compaction(calls),
        *_invalid_markers(calls),
        *_dropped_features(calls),
        *_polling(calls),
        *_context(context),
    ]
    return sorted(advice, key=lambda it: -(it.usd or 0))


def _misses(calls: Calls, recommendation: Record | None) -> Iterator[Advice]:
    by_fix: dict[tuple[str, str | None], list[Record]] = {}
    for it in misses.findings(calls, limit=200):
        has_better_advice = it["by_compaction"] or (it["cause"] == "ttl_expired" and recommendation)
        if title_for(it["cause"], None) and not has_better_advice:
            by_fix.setdefault((it["cause"], it["fix"]), []).append(it)
    for (cause, fix), found in by_fix.items():
        worst, count = found[0], sum(it["requests"] for it in found)
        usd = None if worst["wasted_usd"] is None else sum(it["wasted_usd"] or 0 for it in found)
        lost = tokens(sum(it["lost_tokens"] for it in found))
        evidence = f"{plural(count, 'miss')}, {lost} tokens: {worst['detail']}"
        title = title_for(cause, worst["sort"]) or cause
        yield Advice(cause, title, usd, evidence, fix, example_id=worst["id"])


def _policy(best: Record | None) -> Iterator[Advice]:
    if best:
        evidence = f"replaying your calls with {POLICY_LABELS[best['policy']]} costs {dollars(best['saving_usd'])} less"
        yield Advice(
            "ttl", "Another cache policy suits your pauses", best["saving_usd"], evidence, best["setting"], True
        )


def _unshared_prefixes(calls: Calls) -> Iterator[Advice]:
    blocked = calls.where("miss_cause = 'cold_start' AND miss_sort IS NOT NULL")
    if not blocked:
        return
    for it in blocked.rows(
        f"""SELECT harness, miss_sort, count(*) AS requests, max(id) AS id, arg_max(miss_detail, id) AS detail,
                   sum(list_sum([it.fresh_tokens FOR it IN fill IF it.part IN ('tools', 'system')])
                       * ({FRESH_RATE} - read_rate)) / 1e6 AS usd
            FROM calls JOIN prompts ON id = request_id GROUP BY ALL HAVING count(*) >= 2"""
    ):
        evidence = f"{plural(it['requests'], 'conversation')} {it['detail']}"
        fix = fix_for("cold_start", it["miss_sort"], it["harness"])
        yield Advice(
            "unshared_prefix",
            "Conversations do not share their prefix",
            it["usd"],
            evidence,
            fix,
            True,
            it["id"],
        )


def _compaction(calls: Calls) -> Iterator[Advice]:
    for it in calls.rows(
        f"""SELECT harness, count(*) AS requests, {HIT_RATE} AS hit_rate, sum(wasted_usd) AS usd, max(id) AS id
            FROM calls WHERE kind = 'compaction' AND lost_tokens > 0
                AND miss_cause NOT IN ('ttl_expired', 'unexplained', 'rewound') GROUP BY ALL"""
    ):
        evidence = f"{plural(it['requests'], 'compaction')} read {percent(it['hit_rate'])} of the prompt from the cache"
        fix = fix_for("compaction", None, it["harness"])
        yield Advice(
            "compaction",
            "Compaction does not reuse the prefix",
            it["usd"],
            evidence,
            fix,
            example_id=it["id"],
        )


def _invalid_markers(calls: Calls) -> Iterator[Advice]:
    for it in calls.rows(
        """SELECT if(breakpoints > 4, 'more than four markers', 'a 1h marker after a 5m marker') AS fault,
                  count(*) AS requests, count(*) FILTER (outcome = 'error') AS refused, max(id) AS id
           FROM (FROM calls WHERE breakpoints > 4 OR (breakpoints_1h > 0 AND breakpoints_1h < breakpoints))
           WHERE markers[1].ttl IN ('5m', '1h')
               AND (breakpoints > 4 OR [it.ttl FOR it IN markers] <> list_sort([it.ttl FOR it IN markers]))
           GROUP BY ALL"""
    ):
        evidence = f"{plural(it['requests'], 'request')} had {it['fault']}; {it['refused']:,} failed"
        yield Advice(
            "markers",
            "Markers break the API's rules",
            None,
            evidence,
            fix_for("markers", None, None),
            example_id=it["id"],
        )


def _dropped_features(calls: Calls) -> Iterator[Advice]:
    for it in calls.rows(
        """SELECT harness, dropped_features, count(*) AS requests, max(id) AS id
           FROM calls WHERE dropped_features IS NOT NULL GROUP BY ALL"""
    ):
        evidence = f"{it['dropped_features']} vanished mid-conversation, {plural(it['requests'], 'time')}"
        fix = fix_for("dropped", None, it["harness"])
        yield Advice("dropped", "A cache feature silently disappeared", None, evidence, fix, example_id=it["id"])


def _polling(calls: Calls) -> Iterator[Advice]:
    """Many evenly spaced calls that add next to nothing to a large prompt."""
    for it in calls.rows(
        f"""SELECT harness, sum(polls) AS requests, sum(usd) AS usd, arg_max(every, usd) AS every,
                   arg_max(prompt, usd) AS prompt, arg_max(id, usd) AS id
            FROM (SELECT harness, conversation_id, count(*) AS polls, sum(cost_usd) AS usd, max(id) AS id,
                         avg(idle_seconds) AS every, avg({PROMPT}) AS prompt
                  FROM calls WHERE idle_seconds >= 25 AND cache_read_tokens >= 10000 AND kind <> 'keepalive'
                      AND uncached_tokens + cache_write_tokens < 200
                  GROUP BY ALL HAVING polls >= 8 AND stddev_pop(idle_seconds) <= 0.2 * every)
            GROUP BY ALL"""
    ):
        every = duration(it["every"] or 0)
        evidence = f"{it['requests']:,} calls, one every {every}, each reading {tokens(it['prompt'])} tokens"
        fix = fix_for("polling", None, it["harness"])
        yield Advice("polling", "Frequent polls reread a large prefix", it["usd"], evidence, fix, example_id=it["id"])


def _context(context: Record) -> Iterator[Advice]:
    def notable(usd: float, share: float, floor: float) -> bool:
        return context["requests"] >= _NOTABLE_CALLS and usd >= max(floor, share * context["cost_usd"])

    unused, savings = context["unused_tools"], context["shaping_savings"]
    results = [part for part in context["parts"] if part["part"] == "tool_result"]
    if notable(usd := savings["drop_tools"], *_NOTABLE_TOOLS):
        sizes = ", ".join(f"{tool['name']} ({tokens(tool['tokens'])} tokens)" for tool in unused[:3])
        evidence = f"sent on every turn: {sizes}" + f", and {len(unused) - 3} more" * (len(unused) > 3)
        fix = fix_for("unused_tools", None, unused[0]["harness"])
        yield Advice("unused_tools", "Tools that were never called fill the prompt", usd, evidence, fix, True)
    if notable(usd := savings["cut_results"], *_NOTABLE_RESULTS):
        costs = ", ".join(f"{it['name'] or 'unnamed'} {dollars(it['cost_usd'])}" for it in results[:3])
        evidence = f"over the turns that carried them, results cost: {costs}"
        fix = fix_for("large_results", None, results[0]["harness"])
        yield Advice("large_results", "Long tool results are carried on every turn", usd, evidence, fix, True)
