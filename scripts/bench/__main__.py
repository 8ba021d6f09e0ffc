import tempfile
from pathlib import Path

import click

from scripts.bench import commands, explorer, growth, imports, lasting, overhead, strain, transfer

PARTS = {
    "overhead": overhead.usual,
    "untuned": overhead.untuned,
    "lasting": lasting.measure,
    "strain": strain.measure,
    "growth": growth.measure,
    "commands": commands.measure,
    "explorer": explorer.measure,
    "transfer": transfer.measure,
    "imports": imports.measure,
}


@click.command()
@click.option("--peers", type=click.Path(exists=True, resolve_path=True, path_type=Path), required=True)
@click.argument("only", nargs=-1, type=click.Choice(list(PARTS)))
def main(peers: Path, only: tuple[str, ...]) -> None:
    """PEERS is a folder with claude-tap and ccusage installed. `make bench` sets it up."""
    for name in only or PARTS:
        print(f"\n== {name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="cacheprof-bench-") as folder:
            PARTS[name](Path(folder), peers)


main()
