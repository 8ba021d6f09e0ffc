import json
import os
import select
import sys
import time
from contextlib import suppress
from pathlib import Path

import click

from classifier.durations import duration
from ledger import live
from ledger.filters import Filters
from ledger.wording import dollars, percent, tokens
from scripts.formats import print_json
from scripts.options import json_option, selection_options

_STDIN_SECONDS = 0.01


@click.command()
@selection_options
@json_option
def command(ledger: Path, filters: Filters, as_json: bool) -> None:
    """Print one line for a status bar.

    It shows the latest session, or the one that Claude Code names on standard input.
    """
    session = next(live.select(ledger, filters._replace(session=filters.session or _session_on_stdin())), None)
    main = session and session.main
    if not (session and main):
        print_json(None) if as_json else print("cacheprof: no usage yet")
        return
    left = max(0, main.expires_at - time.time())
    if as_json:
        totals = {name: getattr(session, name) for name in ("sent_tokens", "hit_rate", "cost_usd", "unpriced")}
        own = {"context_tokens": main.context_tokens, "cold_send_usd": main.cold_send_usd}
        print_json({"session_id": session.id, "seconds_until_cold": left} | own | totals)
        return
    cache = (
        f"cold in {duration(left)}"
        if left
        else "cold" + f", next send {dollars(main.cold_send_usd)}" * bool(main.cold_send_usd)
    )
    sent = f"sent {tokens(session.sent_tokens)}, {percent(session.hit_rate)} cached"
    cost = session.cost_label + " at list price" * session.subscription
    print(f"ctx {tokens(main.context_tokens)} | {sent} | {cost} | {cache}")


def _session_on_stdin() -> str | None:
    """Claude Code sends its status line a JSON object. tmux or a prompt may leave the pipe open and silent."""
    with suppress(OSError, ValueError, AttributeError, KeyError, TypeError):
        if not sys.stdin.isatty() and select.select([sys.stdin], [], [], _STDIN_SECONDS)[0]:
            return str(json.loads(os.read(sys.stdin.fileno(), 2**20))["session_id"])
    return None
