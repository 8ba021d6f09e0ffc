"""The data of each view, gathered from the typed queries."""

from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from classifier.routing.limits import REASONS
from classifier.wording import failure_sentence, verdict
from ledger.config import load_config
from ledger.errors import UserError
from ledger.filters import Filters
from ledger.queries import advice, misses, profile, sessions, timeline, totals
from ledger.queries.calls import Calls
from ledger.queries.fixes import title_for
from ledger.queries.policies import POLICY_LABELS
from ledger.queries.profile import NO_SESSION, Node
from ledger.queries.request import Explanation, explain_all, id_of
from ledger.queries.routing import routed
from scripts.explorer.question import Question
from scripts.explorer.shapes import ListedSession, ShownRequest

MOST_CALLS = 20_000  # that one view lists, charges to pieces of context or advises on, which keeps it quick
_FLAME_SESSIONS, _FLAME_CALLS = 300, 5000

type Data = dict[str, object]


class Context(Struct, frozen=True):
    everything: Calls
    question: Question
    ledger: Path

    @property
    def calls(self) -> Calls:
        return self.question.select(self.everything)


def choices(it: Context) -> Data:
    """What the filters offer."""
    query = "SELECT DISTINCT {0} FROM calls WHERE {0} IS NOT NULL ORDER BY 1"
    return {column: it.everything.column(str, query.format(column)) for column in ("project", "harness")}


def overview(it: Context) -> Data:
    days = totals.summary(it.calls, "day")
    routing = routed(it.calls)
    return {"totals": days, "caveats": [*(routing.sentences() if routing else ()), *days.caveats()]}


def breakdown(it: Context) -> Data:
    return {"groups": totals.summary(it.calls, it.question.by, it.question.limit).groups}


def session_list(it: Context) -> Data:
    limit = it.question.limit
    listed = [_only(ListedSession, found) for found in sessions.notable_sessions(it.calls, limit)]
    return {"extent": totals.extent(it.calls), "sessions": listed, "limit": limit}


def _only[T](shape: type[T], value: Struct) -> T:
    return msgspec.convert(value, shape, from_attributes=True)


def flame(it: Context) -> Data:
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
    return {"projects": list(projects.values())}


def ids_within(found: list[sessions.SessionCost] | list[sessions.Session], most_calls: int) -> list[str | None]:
    """Of as many of these sessions as have that many calls between them, the first ones for choice."""
    ids = []
    for session in found:
        if session.requests <= most_calls:
            ids.append(session.id)
            most_calls -= session.requests
    return ids


def shares(it: Context) -> Data:
    latest = it.calls.latest(MOST_CALLS)
    found = profile.shares(latest, it.question.part)
    shown = found[: it.question.limit]
    return {"shares": shown, "count": len(found), "requests": latest.count(), "all_requests": it.calls.count()}


def origins(it: Context) -> Data:
    asked = it.question
    return {"origins": profile.origins(it.calls.latest(MOST_CALLS), asked.part, asked.share, asked.limit)}


def miss_list(it: Context) -> Data:
    findings = misses.findings(it.calls, it.question.limit)
    summary = totals.summary(it.calls)
    return {
        "totals": summary,
        "caveats": list(summary.caveats()),
        "causes": misses.tally(it.calls),
        "findings": [asdict(found) | {"title": title_for(found.topic, found.sort)} for found in findings],
        "misses": timeline.costliest_misses(it.calls, it.question.limit),
    }


def review(it: Context) -> Data:
    latest, hashes = it.calls.latest(MOST_CALLS), []

    def name_later(key: str, session: str | None) -> str:
        hashes.append({"key": key, "session": session})
        return key

    found = advice.review(latest, load_config().keep_warm.max_pings, name_of=name_later)
    return {
        "requests": found.totals.requests,
        "all_requests": it.calls.count(),
        "has_usage": found.totals.has_usage,
        "advice": found.advice,
        "hashes": hashes,
        "replay": found.replay,
        "policy_labels": POLICY_LABELS,
        "context": [{"label": part.label, "cost_usd": part.cost_usd} for part in found.context.parts],
    }


def session(it: Context) -> Data:
    """The start of its id is enough."""
    given = it.question.session
    if given and not it.everything.among("session_id", [given]):
        matches = sessions.costliest_sessions(it.everything.filtered(Filters(session=given)), 2)
        if len(matches) != 1:
            raise UserError(f"{'Several sessions start' if matches else 'No session starts'} with {given}.")
        given = matches[0].id
    if found := sessions_in_full(replace(it.question, session=given).select(it.everything)):
        return found[0][1]
    raise UserError("This session has no calls in the chosen period.")


def sessions_in_full(calls: Calls) -> list[tuple[str | None, Data]]:
    latest = calls.latest(MOST_CALLS)
    trees = {node.id: node for node in profile.tree(latest)}
    steps: dict[str | None, list[timeline.Step]] = {}
    for step in timeline.steps(latest):
        steps.setdefault(step.session_id, []).append(step)
        step.session_id = None  # it would be sent once for each call
    return [
        (it.id, {"session": it, "tree": trees.get(it.id or NO_SESSION), "steps": steps.get(it.id, [])})
        for it in sessions.notable_sessions(calls, len(steps))
    ]


def request(it: Context) -> Data:
    whole_id = id_of(it.everything, it.question.request)
    return requests_in_full(it.everything, [whole_id], it.ledger)[whole_id]


def requests_in_full(everything: Calls, ids: list[str], ledger: Path | None) -> dict[str, Data]:
    """With a ledger's path, they include the text that `--payloads` kept."""
    explained = list(explain_all(everything, ledger, ids))
    if not explained:
        return {}
    rows = [it.request for it in explained]
    related = everything.among("session_id", (row.session_id for row in rows))
    alive, pieces = timeline.alive_before(related, rows), dict[str, list[profile.Piece]]()
    for piece in profile.pieces(related, ids):
        pieces.setdefault(piece.request_id, []).append(piece)
    return {
        it.request.id: _explained(it) | {"alive": alive.get(it.request.id, []), "pieces": pieces.get(it.request.id, [])}
        for it in explained
    }


def _explained(found: Explanation) -> Data:
    row = found.request
    return asdict(found) | {
        "request": _only(ShownRequest, row),
        "verdict": verdict(row.miss_cause, row.cache_read_tokens, row.outcome),
        "failure": failure_sentence(row.outcome, row.status),
        "blocks": [
            {"change": it.change, "is_change": it.is_change, "block": it.after or it.before} for it in found.blocks
        ],
        "is_routed": row.is_routed,
        "fell_back": REASONS.get(row.fallback_reason or ""),
        "previous": found.previous and found.previous.id,
    }


VIEWS: dict[str, Callable[[Context], Data]] = {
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
