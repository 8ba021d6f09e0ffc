import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
from rich.console import Group, RenderableType
from rich.live import Live

from classifier.wording import dollars, duration, percent, short_id, tokens
from ledger.filters import Filters
from ledger.queries import live
from scripts.options import json_option, selection_options
from scripts.output.data import print_json
from scripts.output.terminal import Cell, console, label, number, short_model, show, table, text, time_of_day
from scripts.proxy.runs import Run

_SESSION_ID_SHOWN, _AGENT_ID_SHOWN = 8, 4  # characters, or more if it takes more to tell two apart


@click.command()
@selection_options
@click.option("--once", is_flag=True, help="Print one frame and exit, as in a pipe.")
@json_option
def command(ledger: Path, filters: Filters, once: bool, as_json: bool) -> None:
    """Watch live conversations and their countdown to a cold cache."""
    snapshot = partial(live.top, ledger, filters, _has_exited)
    if as_json:
        print_json(snapshot())
    elif once or not sys.stdout.isatty():
        show(_frame(snapshot()))
    else:
        with suppress(KeyboardInterrupt), Live(console=console(), screen=True, auto_refresh=False) as screen:
            while True:
                screen.update(Group(_frame(snapshot()), "", text("Ctrl-C quits.", "dim")), refresh=True)
                time.sleep(1)


def _has_exited(run_id: str) -> bool:
    run = Run.load(run_id)
    return run is not None and not run.is_alive


def _frame(snapshot: live.Top) -> RenderableType:
    if not snapshot.conversations:
        return text("No conversations yet. Start one with `cacheprof run -- claude`.")
    described = [label("session"), label("model", is_optional=True)]
    hit, per_hour, cold_send = (number(title, is_optional=True) for title in ("hit", "per hour", "cold send"))
    conversations = table(
        [*described, number("context"), hit, number("cost"), per_hour, number("cold in"), cold_send],
        _rows(snapshot.conversations),
        gap=1,
    )
    misses = table(
        ["miss", "time", number("wasted"), label("why")],
        (
            [
                text(short_id(it.id), "dim"),
                time_of_day(it.at, earlier="%b %d"),
                text(dollars(it.wasted_usd), "red"),
                it.detail,
            ]
            for it in snapshot.misses
        ),
        gap=1,
    )
    return Group(conversations, "", misses) if snapshot.misses else conversations


def _rows(conversations: list[live.LiveConversation]) -> Iterator[list[Cell]]:
    sessions = _short_ids((it.session_id for it in conversations), _SESSION_ID_SHOWN)
    agents = _short_ids((it.agent_id or it.id for it in conversations), _AGENT_ID_SHOWN)
    above = None
    for it in conversations:
        session = sessions[it.session_id] or "-"
        subagent = f"└ {agents[it.agent_id or it.id]} {it.agent_type or it.kind}"
        if it.kind == "main":
            name = f"{session} {it.project or ''}"
        else:
            name = subagent if it.session_id == above else f"{session} {subagent}"
        above = it.session_id
        so_far = [name, short_model(it.model), tokens(it.context_tokens), percent(it.hit_rate), it.cost_label]
        if it.is_finished:
            yield [text(cell, "dim") for cell in (*so_far, "-", "done", "-")]
        else:
            yield [
                *so_far,
                dollars(it.usd_per_hour or None),
                _countdown(it.seconds_until_cold),
                dollars(it.cold_send_usd),
            ]


def _short_ids(ids: Iterable[str], length: int) -> dict[str, str]:
    """Codex starts an id with the time, so two that began together open alike."""
    distinct = set(ids)
    while len({it[:length] for it in distinct}) < len(distinct):
        length += 1
    return {it: it[:length] for it in distinct}


def _countdown(seconds: float) -> Cell:
    if not seconds:
        return text("cold", "dim")
    clock = f"{int(seconds // 60)}:{int(seconds % 60):02}" if seconds < 3600 else duration(seconds)
    return text(clock, "yellow" if seconds < 60 else "green")
