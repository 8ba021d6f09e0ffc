import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import click
from rich.console import Group, RenderableType
from rich.live import Live

from classifier.durations import duration
from ledger import live
from ledger.filters import Filters
from ledger.findings.calls import Record
from ledger.wording import dollars, percent, tokens
from scripts.formats import print_json
from scripts.options import json_option, selection_options
from scripts.terminal import Cell, console, local, short_model, show, table, text

_CONVERSATIONS, _MISSES = 12, 6


@click.command()
@selection_options
@click.option("--once", is_flag=True, help="Print one frame and exit, as in a pipe.")
@json_option
def command(ledger: Path, filters: Filters, once: bool, as_json: bool) -> None:
    """Watch live conversations and their countdown to a cold cache."""
    if as_json:
        print_json(_snapshot(ledger, filters))
    elif once or not sys.stdout.isatty():
        show(_frame(_snapshot(ledger, filters)))
    else:
        with suppress(KeyboardInterrupt), Live(console=console(), screen=True, auto_refresh=False) as screen:
            while True:
                screen.update(Group(_frame(_snapshot(ledger, filters)), "", text("Ctrl-C quits.", "dim")), refresh=True)
                time.sleep(1)


def _snapshot(ledger: Path, filters: Filters) -> Record:
    now, sessions = time.time(), list(live.select(ledger, filters))
    pairs = [(session, it) for session in sessions for it in session.conversations.values()]
    misses = sorted((miss for session in sessions for miss in session.misses), key=lambda miss: -miss.at)
    return {
        "conversations": [
            {
                name: getattr(it, name)
                for name in (
                    "id",
                    "kind",
                    "model",
                    "context_tokens",
                    "hit_rate",
                    "cost_usd",
                    "cost_label",
                    "cold_send_usd",
                )
            }
            | {
                "session_id": session.id,
                "project": session.project,
                "usd_per_hour": it.usd_per_hour(now),
                "seconds_until_cold": max(0, it.expires_at - now),
            }
            for session, it in sorted(pairs, key=lambda pair: -pair[1].used_at)[:_CONVERSATIONS]
        ],
        "misses": [
            {
                "id": it.id,
                "at": datetime.fromtimestamp(it.at, UTC),
                "cause": it.cause,
                "detail": it.detail,
                "wasted_usd": it.wasted_usd,
            }
            for it in misses[:_MISSES]
        ],
    }


def _frame(snapshot: Record) -> RenderableType:
    if not snapshot["conversations"]:
        return text("No conversations yet. Start one with `cacheprof run -- claude`.")
    conversations = table(
        ["~project", "?kind", "?~model", ">context", "?>hit", ">cost", "?>per hour", ">cold in", "?>cold send"],
        (
            [
                it["project"] or it["session_id"][:8],
                it["kind"],
                short_model(it["model"]),
                tokens(it["context_tokens"]),
                percent(it["hit_rate"]),
                it["cost_label"],
                dollars(it["usd_per_hour"] or None),
                _countdown(it["seconds_until_cold"]),
                dollars(it["cold_send_usd"]),
            ]
            for it in snapshot["conversations"]
        ),
        gap=1,
    )
    misses = table(
        ["miss", "time", ">wasted", "~why"],
        (
            [
                text(it["id"][:8], "dim"),
                local(it["at"], "%H:%M"),
                text(dollars(it["wasted_usd"]), "red"),
                it["detail"],
            ]
            for it in snapshot["misses"]
        ),
        gap=1,
    )
    return Group(conversations, "", misses) if snapshot["misses"] else conversations


def _countdown(seconds: float) -> Cell:
    if not seconds:
        return text("cold", "dim")
    clock = f"{int(seconds // 60)}:{int(seconds % 60):02}" if seconds < 3600 else duration(seconds)
    return text(clock, "yellow" if seconds < 60 else "green")
