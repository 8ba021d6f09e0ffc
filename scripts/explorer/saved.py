"""The explorer as one file, with the answers to its views in it. By default it is safe to share."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args, get_type_hints

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from classifier.wording import plural
from ledger.config import load_config
from ledger.names import Names
from ledger.queries import sessions, totals
from ledger.queries.anonymous import anonymous
from ledger.queries.calls import Calls
from ledger.queries.misses import tally
from ledger.queries.policies import Pings
from ledger.storage.paths import replace_file
from scripts.explorer import shapes, views
from scripts.explorer.document import document
from scripts.explorer.question import DEFAULT_LIMIT, Question
from scripts.explorer.views import VIEWS, Scope

# With MOST_CALLS, these keep the file near 15 MB.
_ROWS_BEHIND_A_TOTAL = 100
_OTHER_REQUESTS = 300  # that are not misses, and open all the same
_MOST_GROUPS = 31  # of each grouping, whose sessions are listed
_CHOICES = {name: get_args(get_type_hints(Question)[name]) for name in ("by", "part")}

type Answer = tuple[str, dict[str, str], Struct]  # a view, what it was asked, and its data


def save(calls: Calls, ledger: Path, config: str | None, path: Path, with_names: bool) -> None:
    filters = calls.filters
    if not with_names:
        calls = anonymous(calls)
    listed = sessions.notable_sessions(calls, DEFAULT_LIMIT)
    opened = calls.among("session_id", views.ids_within(listed, views.MOST_CALLS))
    lists = list(_lists(calls, ledger, Pings.under(load_config(config))))
    session_answers = views.sessions_in_full(opened)
    request_answers = views.requests_in_full(calls, _requests_to_open(opened, lists), ledger=None)
    answers = [
        *lists,
        *(("session", {"session": it.session.id or ""}, it) for it in session_answers),
        *(("request", {"request": it.request.id}, it) for it in request_answers),
    ]
    saved = {
        "made_at": datetime.now(UTC),
        "filters": {
            name: value if with_names or name in ("since", "until", "harness") else "(hidden)"
            for name, value in filters._asdict().items()
            if value is not None
        },
        "left_out": list(_left_out(calls, len(session_answers), len(request_answers), with_names)),
        "names": _names_in(answers, Names(ledger, (it.session.id for it in session_answers))) if with_names else {},
        "answers": answers,
    }
    replace_file(path, document(saved))


def _names_in(answers: list[Answer], names: Names) -> dict[str, str]:
    """A transcript also names prompts and files from outside the period."""
    strings = set(msgspec.json.encode(answers).decode().split('"'))
    return {key: words for key, words in names.words.items() if key in strings}


def _lists(calls: Calls, ledger: Path, pings: Pings) -> Iterator[Answer]:
    def answer(view: str, limit: int = DEFAULT_LIMIT, /, **asked: str) -> Answer:
        question = replace(Question.parse(asked), limit=limit)
        return view, asked, VIEWS[view](Scope(calls, question, ledger, pings))

    yield from map(answer, ("overview", "sessions", "flame", "misses", "advice"))
    for by in _CHOICES["by"]:
        yield answer("breakdown", by=by)
    for by in (*_CHOICES["by"], "day"):
        for group in totals.summary(calls, by, _MOST_GROUPS).groups:
            yield answer("sessions", _ROWS_BEHIND_A_TOTAL, **{by: group.key or ""})
    for part in _CHOICES["part"]:
        yield answer("shares", part=part)
    for cause in tally(calls):
        if not cause.expected:
            yield answer("misses", cause=cause.cause)


def _requests_to_open(opened: Calls, lists: list[Answer]) -> list[str]:
    """Those that a finding points to, the costliest misses, and the costliest other calls."""
    costliest = f"SELECT id FROM calls ORDER BY cost_usd DESC NULLS LAST, id LIMIT {_OTHER_REQUESTS}"
    ids = set(opened.column(str, costliest))
    for _, asked, data in lists:
        if isinstance(data, shapes.MissList) and not asked:
            ids.update([it.id for it in data.findings], [it.id for it in data.misses])
        elif isinstance(data, shapes.AdviceList):
            ids.update(it.example_id for it in data.advice if it.example_id)
    return sorted(ids)


def _left_out(calls: Calls, sessions_opened: int, requests_opened: int, with_names: bool) -> Iterator[str]:
    extent = totals.extent(calls)
    if sessions_opened < extent.sessions:
        yield f"the calls of all but {sessions_opened:,} of {plural(extent.sessions, 'session')}"
    if requests_opened < extent.requests:
        yield f"the blocks of all but {requests_opened:,} of {plural(extent.requests, 'call')}, misses first"
    if any(totals.summary(calls, by, 1).group_count > _MOST_GROUPS for by in ("day", "project")):
        yield f"the lists of sessions behind all but the last {_MOST_GROUPS} days and {_MOST_GROUPS} costliest projects"
    if not with_names:
        yield "all text, whole session ids, and the names of projects, branches, tags, files and your own subagents"
