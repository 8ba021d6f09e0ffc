"""The console script. It is installed under a name of its own, `cacheprof_entry`."""

import atexit
import gc
import io
import os
import sys
from pathlib import Path


def main() -> None:
    gc.set_threshold(50_000)  # collecting during the imports, and again at the exit, is a fifth of a short command
    atexit.register(gc.freeze)
    # PYTHONPATH often names the user's project, whose own `scripts` or `ledger` would hide ours.
    if python_path := os.environ.get("PYTHONPATH"):
        theirs = {Path(entry).resolve() for entry in python_path.split(os.pathsep)}
        sys.path.sort(key=lambda entry: Path(entry).resolve() in theirs)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal that is not UTF-8 gets ? for a bar
    from scripts.cli import main as cli

    cli(prog_name="cacheprof")
