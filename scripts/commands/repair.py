from pathlib import Path

import click

from ledger.repair import repair
from scripts.options import json_option, ledger_option
from scripts.output.data import print_json
from scripts.output.terminal import show


@click.command()
@ledger_option
@json_option
def command(ledger: Path, as_json: bool) -> None:
    """Mend a ledger that a crash left unreadable, and keep the original."""
    repaired = repair(ledger)
    if as_json:
        print_json({"repaired": repaired})
    elif repaired:
        show(f"Rewrote the checksum of the metadata block at byte {repaired.offset:,}. Every row can be read again.")
        click.echo(f"The original is kept as {repaired.original}")
    else:
        show("The ledger reads in full. Nothing was changed.")
