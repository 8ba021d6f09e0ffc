import json
import os
import select
import sys
from contextlib import suppress
from pathlib import Path

import click

from classifier.wording import dollars, duration, percent, safe, tokens
from ledger.filters import Filters
from ledger.queries import live
from scripts.options import json_option, selection_options
from scripts.output.data import print_json

_STDIN_SECONDS = 0.01
_NEARLY_USED = 0.8  # from here on, the reset is worth its room in the line
_NAMED_BY_LENGTH = ("codex-primary", "codex-secondary")


@click.command()
@selection_options
@json_option
def command(ledger: Path, filters: Filters, as_json: bool) -> None:
    """Print one line for a status bar.

    It shows the latest session, or the one that Claude Code names on standard input.
    """
    found = live.status(ledger, filters._replace(session=filters.session or _session_on_stdin()))
    if as_json:
        print_json(found)
    elif found is None:
        print("cacheprof: no usage yet")
    else:
        sent = f"sent {tokens(found.sent_tokens)}, {percent(found.hit_rate)} cached"
        cost = f"{found.cost_label} at list price" if found.subscription else found.cost_label
        quota = ", ".join(map(_window, found.quota))
        print(" | ".join(filter(None, (f"ctx {tokens(found.context_tokens)}", sent, cost, quota, _cache(found)))))


def _window(it: live.WindowUse) -> str:
    name = duration(60 * it.window_minutes) if it.window_minutes and it.window in _NAMED_BY_LENGTH else safe(it.window)
    if it.used >= _NEARLY_USED and it.seconds_until_reset:
        return f"{name} {percent(it.used)} (resets in {duration(it.seconds_until_reset)})"
    return f"{name} {percent(it.used)}"


def _cache(found: live.Status) -> str:
    if found.seconds_until_cold:
        return f"cold in {duration(found.seconds_until_cold)}"
    return f"cold, next send {dollars(found.cold_send_usd)}" if found.cold_send_usd else "cold"


def _session_on_stdin() -> str | None:
    """Claude Code sends its status line a JSON object. tmux or a prompt may leave the pipe open and silent."""
    with suppress(OSError, ValueError, AttributeError, KeyError, TypeError):
        if not sys.stdin.isatty() and select.select([sys.stdin], [], [], _STDIN_SECONDS)[0]:
            return str(json.loads(os.read(sys.stdin.fileno(), 2**20))["session_id"])
    return None
