"""The data of each view, gathered from the typed queries."""

from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from ledger.errors import UserError
from ledger.filters import Filters
from ledger.queries import advice, misses, profile, sessions, timeline, totals
from ledger.queries.calls import Calls
from ledger.queries.fixes import title_for
from ledger.queries.judgement import judge
from ledger.queries.policies import POLICY_LABELS, Pings
from ledger.queries.profile import NO_SESSION, Node
from ledger.queries.request import Explanation, explain_all, id_of
from ledger.queries.routing import routed
from scripts.explorer import shapes
from scripts.explorer.question import Question

MOST_CALLS = 20_000  # that one view lists, charges to pieces of context or advises on, which keeps it quick
_FLAME_SESSIONS, _FLAME_CALLS = 300, 5000


class Scope(Struct, frozen=True):
    everything: Calls
    question: Question
    ledger: Path
    pings: Pings

    @property
    def calls(self) -> Calls:
        return self.question.select(self.everything)


def choices(it: Scope) -> shapes.Choices:
    query = "SELECT DISTINCT {0} FROM calls WHERE {0} IS NOT NULL ORDER BY 1"
    return shapes.Choices(*(it.everything.column(str, query.format(column)) for column in ("project", "harness")))


def overview(it: Scope) -> shapes.Overview:
    days = totals.summary(it.calls, "day")
    routing = routed(it.calls)
    return shapes.Overview(days, [*(routing.sentences() if routing else ()), *days.caveats()])


def breakdown(it: Scope) -> shapes.Breakdown:
    return shapes.Breakdown(totals.summary(it.calls, it.question.by, it.question.limit).groups)


def session_list(it: Scope) -> shapes.SessionList:
    limit = it.question.limit
    listed = [_only(shapes.ListedSession, found) for found in sessions.notable_sessions(it.calls, limit)]
    return shapes.SessionList(totals.extent(it.calls), listed, limit)


def _only[T](shape: type[T], value: Struct) -> T:
    return msgspec.convert(value, shape, from_attributes=True)


def flame(it: Scope) -> shapes.Flame:
    """Every project and its costliest sessions. Only the first of those are opened up."""
    costliest = sessions.costliest_sessions(it.calls, _FLAME_SESSIONS)
    opened = {node.id: node for node in profile.tree(it.calls.among("session_id", ids_within(costliest, _FLAME_CALLS)))}
    projects = {
        found.project: Node(
            level="project", name=found.project or "[no project]", id=found.project, cost_usd=found.cost_usd
        )
        for found in sessions.project_costs(it.calls)
    }
    for session in costliest:
        key = session.id or NO_SESSION
        closed = Node(level="session", name=key, id=key, cost_usd=session.cost_usd or 0, started_at=session.started_at)
        if session.project in projects:
            projects[session.project].children.append(opened.get(key, closed))
    return shapes.Flame(list(projects.values()))


def ids_within(found: list[sessions.SessionCost] | list[sessions.Session], most_calls: int) -> list[str | None]:
    """Of as many of these sessions as have that many calls between them, the first ones for choice."""
    ids = []
    for session in found:
        if session.requests <= most_calls:
            ids.append(session.id)
            most_calls -= session.requests
    return ids


def shares(it: Scope) -> shapes.Shares:
    latest = it.calls.latest(MOST_CALLS)
    found = profile.shares(latest, it.question.part)
    shown = found[: it.question.limit]
    return shapes.Shares(shown, count=len(found), requests=latest.count(), all_requests=it.calls.count())


def origins(it: Scope) -> shapes.Origins:
    asked = it.question
    return shapes.Origins(profile.origins(it.calls.latest(MOST_CALLS), asked.part, asked.share, asked.limit))


def miss_list(it: Scope) -> shapes.MissList:
    findings = misses.findings(it.calls, it.question.limit)
    summary = totals.summary(it.calls)
    return shapes.MissList(
        totals=summary,
        caveats=list(summary.caveats()),
        causes=misses.tally(it.calls),
        findings=[shapes.TitledFinding(**asdict(one), title=title_for(one.topic, one.sort)) for one in findings],
        misses=timeline.costliest_misses(it.calls, it.question.limit),
    )


def review(it: Scope) -> shapes.AdviceList:
    latest, hashes = it.calls.latest(MOST_CALLS), []

    def name_later(key: str, session: str | None) -> str:
        hashes.append(shapes.Unnamed(key, session))
        return key

    found = advice.review(latest, it.pings, name_of=name_later)
    return shapes.AdviceList(
        requests=found.totals.requests,
        all_requests=it.calls.count(),
        has_usage=found.totals.has_usage,
        advice=found.advice,
        hashes=hashes,
        replay=found.replay,
        policy_labels=POLICY_LABELS,
        context=[shapes.PartCost(part.label, part.cost_usd) for part in found.context.parts],
    )


def session(it: Scope) -> shapes.SessionInFull:
    """The start of its id is enough."""
    given = it.question.session
    if given and not it.everything.among("session_id", [given]):
        matches = sessions.costliest_sessions(it.everything.filtered(Filters(session=given)), 2)
        if len(matches) != 1:
            raise UserError(f"{'Several sessions start' if matches else 'No session starts'} with {given}.")
        given = matches[0].id
    if found := sessions_in_full(replace(it.question, session=given).select(it.everything)):
        return found[0]
    raise UserError("This session has no calls in the chosen period.")


def sessions_in_full(calls: Calls) -> list[shapes.SessionInFull]:
    latest = calls.latest(MOST_CALLS)
    trees = {node.id: node for node in profile.tree(latest)}
    steps: dict[str | None, list[timeline.TimedCall]] = {}
    for step in timeline.steps(latest):
        steps.setdefault(step.session_id, []).append(step)
        step.session_id = None  # it would be sent once for each call
    return [
        shapes.SessionInFull(it, trees.get(it.id or NO_SESSION), steps.get(it.id, []))
        for it in sessions.notable_sessions(calls, len(steps))
    ]


def request(it: Scope) -> shapes.RequestInFull:
    whole_id = id_of(it.everything, it.question.request)
    return requests_in_full(it.everything, [whole_id], it.ledger)[0]


def requests_in_full(everything: Calls, ids: list[str], ledger: Path | None) -> list[shapes.RequestInFull]:
    """With a ledger's path, they include the text that `--payloads` kept."""
    explained = list(explain_all(everything, ledger, ids))
    if not explained:
        return []
    rows = [it.request for it in explained]
    related = everything.among("session_id", (row.session_id for row in rows))
    alive, pieces = timeline.alive_before(related, rows), dict[str, list[profile.ChargedPiece]]()
    for piece in profile.pieces(related, ids):
        pieces.setdefault(piece.request_id, []).append(piece)
    return [_in_full(it, alive.get(it.request.id, []), pieces.get(it.request.id, [])) for it in explained]


def _in_full(
    found: Explanation, alive: list[timeline.Alive], pieces: list[profile.ChargedPiece]
) -> shapes.RequestInFull:
    return shapes.RequestInFull(
        request=_only(shapes.ShownRequest, found.request),
        previous=found.previous.id if found.previous else None,
        judgement=judge(found.request),
        fix=found.fix,
        blocks=[shapes.BlockRow(it.change, it.is_change, it.after or it.before) for it in found.blocks],
        diffs=found.diffs,
        diffs_left_out=found.diffs_left_out,
        diffs_without_text=found.diffs_without_text,
        alive=alive,
        pieces=pieces,
    )


VIEWS: dict[str, Callable[[Scope], Struct]] = {
    "choices": choices,
    "overview": overview,
    "breakdown": breakdown,
    "sessions": session_list,
    "flame": flame,
    "shares": shares,
    "origins": origins,
    "misses": miss_list,
    "advice": review,
    "session": session,
    "request": request,
}
