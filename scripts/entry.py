"""The console script. It is installed under a name of its own, `cacheprof_entry`."""

import io
import os
import sys
from pathlib import Path


def main() -> None:
    # PYTHONPATH often names the user's project, whose own `scripts` or `ledger` would hide ours.
    if python_path := os.environ.get("PYTHONPATH"):
        theirs = {Path(entry).resolve() for entry in python_path.split(os.pathsep)}
        sys.path.sort(key=lambda entry: Path(entry).resolve() in theirs)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal that is not UTF-8 gets ? for a bar
    from scripts.cli import main as cli

    cli(prog_name="cacheprof")
