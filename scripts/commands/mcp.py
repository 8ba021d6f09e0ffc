import asyncio
from pathlib import Path

import click

from ledger.errors import UserError
from scripts.options import ledger_option


@click.command()
@ledger_option
@click.option("--names", is_flag=True, help="Let the model see the first words of prompts, and the paths of files.")
def command(ledger: Path, names: bool) -> None:
    """Serve read-only tools to an agent, by MCP on standard input and output."""
    try:
        from scripts.mcp_server.server import serve
    except ImportError as error:
        raise UserError(f"The MCP server needs an extra: `uv tool install '.[mcp]'`. ({error})") from error
    asyncio.run(serve(ledger, names))
