from pathlib import Path

import click

from ledger.config import load_config
from ledger.filters import Filters
from ledger.findings.calls import Calls
from ledger.prices import Pricer
from ledger.storage import store
from ledger.upkeep import reprice
from ledger.wording import dollars, plural
from scripts.formats import print_json
from scripts.options import config_option, json_option, selection_options
from scripts.terminal import show


@click.command()
@selection_options
@config_option
@json_option
def command(ledger: Path, filters: Filters, config: str | None, as_json: bool) -> None:
    """Price the stored calls again after prices change."""
    pricer, total = Pricer(load_config(config).prices), "SELECT sum(cost_usd) AS usd FROM calls"
    with store.writing(ledger) as db:
        calls = Calls(db, filters)
        before, changed, after = calls.row(total)["usd"], reprice(calls, pricer), calls.row(total)["usd"]
    if as_json:
        print_json({"repriced": changed, "before_usd": before, "after_usd": after})
    elif not changed:
        show("No price changed.")
    else:
        show(f"Repriced {plural(changed, 'call')}. The total was {dollars(before)} and is {dollars(after)}.")
