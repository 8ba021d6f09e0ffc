import sys
import time
from contextlib import suppress
from pathlib import Path

import click
from rich.console import Group, RenderableType
from rich.live import Live

from classifier.wording import dollars, duration, percent, tokens
from ledger.filters import Filters
from ledger.queries import live
from scripts.options import json_option, selection_options
from scripts.output.data import print_json
from scripts.output.terminal import Cell, Column, console, label, local, number, short_model, show, table, text


@click.command()
@selection_options
@click.option("--once", is_flag=True, help="Print one frame and exit, as in a pipe.")
@json_option
def command(ledger: Path, filters: Filters, once: bool, as_json: bool) -> None:
    """Watch live conversations and their countdown to a cold cache."""
    if as_json:
        print_json(live.top(ledger, filters))
    elif once or not sys.stdout.isatty():
        show(_frame(live.top(ledger, filters)))
    else:
        with suppress(KeyboardInterrupt), Live(console=console(), screen=True, auto_refresh=False) as screen:
            while True:
                screen.update(Group(_frame(live.top(ledger, filters)), "", text("Ctrl-C quits.", "dim")), refresh=True)
                time.sleep(1)


def _frame(snapshot: live.Top) -> RenderableType:
    if not snapshot.conversations:
        return text("No conversations yet. Start one with `cacheprof run -- claude`.")
    described = [label("project"), Column("kind", is_optional=True), label("model", is_optional=True)]
    hit, per_hour, cold_send = (number(title, is_optional=True) for title in ("hit", "per hour", "cold send"))
    conversations = table(
        [*described, number("context"), hit, number("cost"), per_hour, number("cold in"), cold_send],
        (
            [
                it.project or it.session_id[:8],
                it.kind,
                short_model(it.model),
                tokens(it.context_tokens),
                percent(it.hit_rate),
                it.cost_label,
                dollars(it.usd_per_hour or None),
                _countdown(it.seconds_until_cold),
                dollars(it.cold_send_usd),
            ]
            for it in snapshot.conversations
        ),
        gap=1,
    )
    misses = table(
        ["miss", "time", number("wasted"), label("why")],
        (
            [text(it.id[:8], "dim"), local(it.at, "%H:%M"), text(dollars(it.wasted_usd), "red"), it.detail]
            for it in snapshot.misses
        ),
        gap=1,
    )
    return Group(conversations, "", misses) if snapshot.misses else conversations


def _countdown(seconds: float) -> Cell:
    if not seconds:
        return text("cold", "dim")
    clock = f"{int(seconds // 60)}:{int(seconds % 60):02}" if seconds < 3600 else duration(seconds)
    return text(clock, "yellow" if seconds < 60 else "green")
