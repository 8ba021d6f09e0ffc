from pathlib import Path

import click

from classifier.wording import dollars, plural
from ledger.config import load_config
from ledger.filters import Filters
from ledger.ledger import Ledger
from ledger.prices import Pricer
from ledger.reprice import reprice
from scripts.options import config_option, json_option, selection_options
from scripts.output.data import print_json
from scripts.output.terminal import show


@click.command()
@selection_options
@config_option
@json_option
def command(ledger: Path, filters: Filters, config: str | None, as_json: bool) -> None:
    """Price the stored calls again after prices change."""
    result = reprice(Ledger(ledger), filters, Pricer(load_config(config).prices))
    if as_json:
        print_json(result)
    elif result.repriced:
        totals = f"The total was {dollars(result.before_usd)} and is {dollars(result.after_usd)}."
        show(f"Repriced {plural(result.repriced, 'call')}. {totals}")
    else:
        show("No price changed.")
