from pathlib import Path

import click

from ledger.filters import Filters
from ledger.findings.calls import Calls, open_calls
from ledger.storage import store
from ledger.upkeep import prune
from ledger.wording import dollars, plural
from scripts.formats import print_json
from scripts.options import json_option, selection_options
from scripts.terminal import local, show


@click.command()
@selection_options
@click.option("--yes", "-y", is_flag=True, help="Delete without asking.")
@json_option
def command(ledger: Path, filters: Filters, yes: bool, as_json: bool) -> None:
    """Delete calls by age or session."""
    if not any(filters):
        raise click.UsageError("Say what to delete, for example --until 90d or --session ID.")
    with open_calls(ledger, filters) as calls:
        doomed = calls.row(
            """SELECT count(*) AS requests, count(DISTINCT session_id) AS sessions, sum(cost_usd) AS cost_usd,
                      min(started_at) AS first_at, max(started_at) AS last_at FROM calls"""
        )
    if doomed["requests"]:
        span = " to ".join(local(doomed[end], "%Y-%m-%d %H:%M") for end in ("first_at", "last_at"))
        size = f"{plural(doomed['requests'], 'call')} in {plural(doomed['sessions'], 'session')}"
        show(f"This deletes {size} ({dollars(doomed['cost_usd'])}), from {span}.", stderr=as_json)
        if not yes:
            click.confirm("Go on?", abort=True, err=True)
        with store.writing(ledger) as db:  # nothing that arrived while we asked
            prune(Calls(db, filters).where(f"started_at <= '{doomed['last_at']}'"), ledger)
    if as_json:
        print_json({"deleted": doomed["requests"]})
    else:
        show(f"Deleted {plural(doomed['requests'], 'call')}.")
