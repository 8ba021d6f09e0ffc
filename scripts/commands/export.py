import getpass
import socket
from pathlib import Path

import click

from classifier.wording import plural
from ledger.filters import Filters
from ledger.ledger import frugal
from ledger.transfer.parquet import export
from scripts.options import json_option, selection_options
from scripts.output.data import print_json
from scripts.output.terminal import show, show_nothing


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@selection_options
@click.option("--user", "label", metavar="LABEL", help="Whose rows these are. Default: user@machine.")
@json_option
def command(folder: Path, ledger: Path, filters: Filters, label: str | None, as_json: bool) -> None:
    """Write the calls as Parquet, one folder a day."""
    label = label or f"{getpass.getuser()}@{socket.gethostname()}"
    with frugal(ledger) as opened, opened.calls(filters) as calls:
        written = export(calls, folder, label) if calls else None
    if as_json:
        print_json({"exported": written or 0, "user_label": label})
    elif written is None:
        show_nothing(ledger, filters)
    elif not written:
        show(f"{folder} already holds these calls, under the label that they were first given.")
    else:
        show(f"Added {plural(written, 'call')} to {folder} as {label}.")
