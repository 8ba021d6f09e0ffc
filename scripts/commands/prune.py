from pathlib import Path

import click

from classifier.wording import dollars, plural
from ledger.filters import Filters
from ledger.ledger import Ledger
from ledger.prune import prune
from ledger.queries.totals import extent
from scripts.options import json_option, selection_options
from scripts.output.data import print_json
from scripts.output.terminal import local, show


@click.command()
@selection_options
@click.option("--yes", "-y", is_flag=True, help="Delete without asking.")
@json_option
def command(ledger: Path, filters: Filters, yes: bool, as_json: bool) -> None:
    """Delete calls by age or session."""
    if not any(filters):
        raise click.UsageError("Say what to delete, for example --until 90d or --session ID.")
    with Ledger(ledger).calls(filters) as calls:
        doomed = extent(calls)
    if doomed.requests:
        span = " to ".join(local(end, "%Y-%m-%d %H:%M") for end in (doomed.first_at, doomed.last_at))
        size = f"{plural(doomed.requests, 'call')} in {plural(doomed.sessions, 'session')}"
        show(f"This deletes {size} ({dollars(doomed.cost_usd)}), from {span}.", stderr=as_json)
        if not yes:
            click.confirm("Go on?", abort=True, err=True)
        prune(Ledger(ledger), filters, up_to=doomed.last_at)  # nothing that arrived while we asked
    if as_json:
        print_json({"deleted": doomed.requests})
    else:
        show(f"Deleted {plural(doomed.requests, 'call')}.")
