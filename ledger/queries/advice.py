"""A short list of what to change, the costliest first. Each source of advice is one function in `review`."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from classifier.wording import dollars, duration, plural, short_id, tokens
from ledger.queries import habits, misses, policies
from ledger.queries.calls import Calls
from ledger.queries.context import Composition, Unused, charged, composition, costly_results, repeated_reads, unused
from ledger.queries.expressions import PROMPT
from ledger.queries.fixes import fix_for, title_for
from ledger.queries.policies import POLICY_LABELS, Pings, Replay
from ledger.queries.totals import Summary, summary


class _Notable(NamedTuple):
    """Every session has idle tools and long results. They are worth a word only above both of these."""

    share_of_bill: float
    usd: float


_NOTABLE_TOOLS, _NOTABLE_RESULTS = _Notable(0.12, 0.10), _Notable(0.30, 0.50)
_NOTABLE_SERVERS = _Notable(0.02, 0.05)
_NOTABLE_HABIT = _Notable(0.005, 0.25)
_NOTABLE_CALLS = 10
_NAMED = 3
# A poll waits a while, reads a large prompt, and adds next to nothing to it.
_IS_POLL = "idle_seconds >= 25 AND cache_read_tokens >= 10000 AND uncached_tokens + cache_write_tokens < 200"
_MANY_AT_EVEN_GAPS = "count(*) >= 8 AND stddev_pop(idle_seconds) <= 0.2 * avg(idle_seconds)"


class Advice(Struct, frozen=True):
    rule: str
    title: str
    usd: float | None
    evidence: str
    fix: str | None
    estimated: bool = False
    example_id: str | None = None


class Review(Struct, frozen=True):
    advice: list[Advice]
    context: Composition
    totals: Summary
    replay: Replay


class _Seen(Struct, frozen=True):
    """Calls that show one thing worth advising on."""

    requests: int
    id: str
    detail: str
    harness: str | None = None
    sort: str | None = None
    usd: float | None = None


type NameOf = Callable[[str, str | None], str]  # words for a hash, given a session in which it is used


def review(calls: Calls, pings: Pings, name_of: NameOf = lambda key, session: short_id(key)) -> Review:
    latest = charged(calls)
    replay, context = policies.replay(calls, pings), composition(latest)
    advice = [
        *_misses(calls),
        *_policy(replay),
        *_invalid_markers(calls),
        *_dropped_features(calls),
        *_polling(calls),
        *_context(context),
    ]
    habitual = (*_habits(calls), *_unused_skills(latest, name_of), *_results(latest, name_of))
    advice += [
        it
        for it in habitual
        if (it.usd or 0) >= max(_NOTABLE_HABIT.usd, _NOTABLE_HABIT.share_of_bill * context.cost_usd)
    ]
    advice.sort(key=lambda it: -(it.usd or 0))
    return Review(advice, context, summary(calls), replay)


def _advice(rule: str, evidence: str, seen: _Seen, estimated: bool = False) -> Advice:
    title, fix = title_for(rule, seen.sort) or rule, fix_for(rule, seen.sort, seen.harness)
    return Advice(rule, title, seen.usd, evidence, fix, estimated, seen.id or None)


def _misses(calls: Calls) -> Iterator[Advice]:
    by_remedy: dict[str | None, list[misses.Finding]] = {}
    for it in misses.findings(calls):
        if it.wasted_usd != 0:
            by_remedy.setdefault(title_for(it.topic, it.sort), []).append(it)
    for found in by_remedy.values():
        worst, count = found[0], sum(it.requests for it in found)
        usd = None if worst.wasted_usd is None else sum(it.wasted_usd or 0 for it in found)
        lost = f"{plural(count, 'miss')}, {tokens(sum(it.lost_tokens for it in found))} tokens"
        evidence = f"{lost}{'. The worst' if count > 1 else ''}: {worst.detail}"
        yield _advice(worst.topic, evidence, _Seen(count, worst.id, "", worst.harness, worst.sort, usd))


def _policy(replay: Replay) -> Iterator[Advice]:
    if best := replay.recommendation:
        which = "the calls since you changed the TTL" if replay.judged_since else "your calls"
        evidence = f"replaying {which} with {POLICY_LABELS[best.policy]} costs {dollars(best.saving_usd)} less"
        yield Advice("ttl", "Another cache policy suits your pauses", best.saving_usd, evidence, best.setting, True)


def _invalid_markers(calls: Calls) -> Iterator[Advice]:
    for it in calls.rows(
        _Seen,
        """SELECT count(*) AS requests, max(id) AS id,
                  format('{}; {:,} failed', fault, count(*) FILTER (outcome = 'error')) AS detail
           FROM (SELECT *, if(breakpoints > 4, 'more than four markers', 'a 1h marker after a 5m marker') AS fault
                 FROM calls WHERE breakpoints > 4 OR (breakpoints_1h > 0 AND breakpoints_1h < breakpoints))
           WHERE markers[1].ttl IN ('5m', '1h')
               AND (breakpoints > 4 OR [it.ttl FOR it IN markers] <> list_sort([it.ttl FOR it IN markers]))
           GROUP BY fault""",
    ):
        yield _advice("markers", f"{plural(it.requests, 'request')} had {it.detail}", it)


def _dropped_features(calls: Calls) -> Iterator[Advice]:
    query = """SELECT harness, dropped_features AS detail, count(*) AS requests, max(id) AS id
               FROM calls WHERE dropped_features IS NOT NULL GROUP BY ALL"""
    for it in calls.rows(_Seen, query):
        yield _advice("dropped", f"{it.detail} vanished mid-conversation, {plural(it.requests, 'time')}", it)


class _Polls(_Seen, frozen=True):
    every: float = 0.0
    prompt: float = 0.0


def _polling(calls: Calls) -> Iterator[Advice]:
    for it in calls.rows(
        _Polls,
        f"""SELECT harness, sum(polls) AS requests, sum(usd) AS usd, arg_max(every, polls) AS every,
                   arg_max(prompt, polls) AS prompt, arg_max(id, polls) AS id, '' AS detail
            FROM (SELECT harness, conversation_id, count(*) AS polls, sum(cost_usd) AS usd, max(id) AS id,
                         avg(idle_seconds) AS every, avg({PROMPT}) AS prompt
                  FROM calls WHERE {_IS_POLL} AND kind <> 'keepalive' GROUP BY ALL HAVING {_MANY_AT_EVEN_GAPS})
            GROUP BY ALL""",
    ):
        evidence = f"{it.requests:,} calls, one every {duration(it.every)}, each reading {tokens(it.prompt)} tokens"
        yield _advice("polling", evidence, it)


def _context(context: Composition) -> Iterator[Advice]:
    def is_notable(usd: float, least: _Notable) -> bool:
        return context.requests >= _NOTABLE_CALLS and usd >= max(least.usd, least.share_of_bill * context.cost_usd)

    idle_servers = tuple(f"mcp__{it.name}__" for it in context.unused_servers)  # they have advice of their own
    idle = [it for it in context.unused_tools if not it.name.startswith(idle_servers)]
    results = [it for it in context.parts if it.part == "tool_result"]
    if is_notable(usd := sum(it.cost_usd for it in idle), _NOTABLE_TOOLS):
        origins = {"mcp" if tool.name.startswith("mcp__") else "built-in" for tool in idle}
        seen = _Seen(context.requests, "", "", idle[0].harness, origins.pop() if len(origins) == 1 else None, usd)
        yield _advice("unused_tools", f"sent on every turn: {_listed(idle)}", seen, estimated=True)
    if is_notable(usd := sum(it.cost_usd for it in context.unused_servers), _NOTABLE_SERVERS):
        seen = _Seen(context.requests, "", "", context.unused_servers[0].harness, usd=usd)
        yield _advice("unused_servers", f"sent on every turn: {_listed(context.unused_servers)}", seen, estimated=True)
    if is_notable(usd := context.long_results_usd, _NOTABLE_RESULTS):
        costs = ", ".join(f"{it.name or 'unnamed'} {dollars(it.cost_usd)}" for it in results[:_NAMED])
        seen = _Seen(context.requests, "", "", results[0].harness, usd=usd)
        yield _advice("large_results", f"over the turns that carried them, results cost: {costs}", seen, estimated=True)


def _listed(idle: list[Unused]) -> str:
    sizes = [f"{it.name} ({tokens(it.tokens)} tokens)" for it in idle[:_NAMED]]
    return ", ".join(sizes) + (f", and {len(idle) - _NAMED} more" if len(idle) > _NAMED else "")


def _unused_skills(calls: Calls, name_of: NameOf) -> Iterator[Advice]:
    if idle := unused(calls, "skill"):
        named = [replace(it, name=name_of(it.name, it.session_id)) for it in idle[:_NAMED]] + idle[_NAMED:]
        seen = _Seen(len(idle), "", "", idle[0].harness, usd=sum(it.cost_usd for it in idle))
        yield _advice("unused_skills", f"listed on every turn: {_listed(named)}", seen, estimated=True)


def _results(calls: Calls, name_of: NameOf) -> Iterator[Advice]:
    for rule, found in (("costly_results", costly_results(calls)), ("repeated_reads", repeated_reads(calls))):
        if found:
            subject = f" of {name_of(found.file, found.session_id)}" if found.file else ""
            worst = (
                f"{found.tool or 'a result'}{subject}, {tokens(found.tokens)} tokens carried for {found.calls:,} calls"
            )
            seen = _Seen(found.count, "", "", found.harness, usd=found.cost_usd)
            yield _advice(rule, f"{plural(found.count, 'result')}. The worst: {worst}", seen, estimated=True)


def _habits(calls: Calls) -> Iterator[Advice]:
    """Each agent has settings of its own, and the best size to compact at differs between them."""
    harnesses = calls.column(str, "SELECT DISTINCT harness FROM calls WHERE harness IS NOT NULL ORDER BY 1")
    for harness in harnesses:
        for it in _habits_in(habits.habits(calls.among("harness", [harness]))):
            yield replace(it, title=f"{it.title} ({harness})") if len(harnesses) > 1 else it


def _habits_in(found: habits.Habits) -> Iterator[Advice]:
    if best := found.best_compaction:
        evidence = f"compacting at {tokens(best.at_tokens)} tokens saves {best.range}. {found.assumptions.sentence}"
        advice = _advice("compact_at", evidence, _Seen(0, "", "", found.harness, usd=best.saving_usd), estimated=True)
        yield replace(advice, fix=(advice.fix or "").format(tokens=best.at_tokens))
    if fresh := found.fresh_starts:
        evidence = (
            f"{plural(fresh.requests, 'call')} wrote over {tokens(habits.LARGE_RESUME_TOKENS)} expired tokens again, "
            f"where a new session would need about {tokens(found.assumptions.restart_tokens)} to catch up"
        )
        yield _advice("fresh_start", evidence, _Seen(0, fresh.id, "", fresh.harness, usd=fresh.saving_usd), True)
    if subagents := found.cheaper_subagents:
        each = (f"{dollars(it.saving_usd)} on {it.name or 'unnamed'} subagents" for it in subagents[:_NAMED])
        seen = _Seen(0, "", "", found.harness, usd=sum(it.saving_usd for it in subagents))
        models = " or ".join(sorted({it.model or "" for it in subagents}))
        evidence = f"{models} would save {', '.join(each)}, for the same tokens. Quality is not measured"
        yield _advice("subagent_model", evidence, seen, estimated=True)
