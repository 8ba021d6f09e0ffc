import asyncio
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

import click

from ledger.config import load_config
from ledger.errors import UserError
from ledger.queries.policies import Pings
from scripts.explorer.server import Explorer
from scripts.options import config_option, ledger_option


@click.command()
@ledger_option
@config_option
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="On 127.0.0.1. Default: any free one.")
@click.option("--open/--no-open", "opens", default=True, help="Whether to open a browser.")
def command(ledger: Path, config: str | None, port: int, opens: bool) -> None:
    """Explore the whole ledger in a browser, as calls arrive."""
    pings = Pings.under(load_config(config))
    try:
        explorer = Explorer(ledger, port, pings)
    except OSError as error:
        raise UserError(f"Cannot listen on port {port}: {error.strerror}.") from None
    click.echo(explorer.url)
    click.echo("Press Ctrl-C to stop.", err=True)
    if opens:  # a browser may not return until it is closed
        threading.Thread(target=webbrowser.open, args=[explorer.single_use_url], daemon=True).start()
    with suppress(KeyboardInterrupt):
        asyncio.run(explorer.serve())
