import json
import os
import select
import sys
from contextlib import suppress
from pathlib import Path

import click

from classifier.wording import dollars, duration, percent, tokens
from ledger.filters import Filters
from ledger.queries import live
from scripts.options import json_option, selection_options
from scripts.output.data import print_json

_STDIN_SECONDS = 0.01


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
        print(f"ctx {tokens(found.context_tokens)} | {sent} | {cost} | {_cache(found)}")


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
