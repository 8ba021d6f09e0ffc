"""Time and peak memory of an export, and of importing it and the ledger itself."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from scripts.bench import rig
from scripts.bench.commands import MILLION, demo_ledger

# A child's peak starts from its parent's, and this process has built the ledger. So a fresh one starts the command.
_REPORT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure(folder: Path, peers: Path) -> None:
    """ROWS in the environment chooses another size."""
    rows = int(os.environ.get("ROWS", MILLION))
    ledger, exported, target = demo_ledger(folder / "large.duckdb", rows), folder / "export", folder / "target"
    steps = {
        "export": ["export", exported, "--ledger", ledger],
        "import of that export": ["import", exported, "--ledger", target / "ledger.duckdb"],
        "import of the ledger": ["import", ledger, "--ledger", target / "ledger.duckdb"],
    }
    for name, arguments in steps.items():
        shutil.rmtree(target, ignore_errors=True)
        started = time.perf_counter()
        command = [sys.executable, "-c", _REPORT_PEAK, str(rig.BIN / "cacheprof"), *map(str, arguments)]
        megabytes = int(subprocess.check_output(command)) / 1000
        print(f"  {name}, {rows:,} rows: {time.perf_counter() - started:.0f}s, {megabytes:.0f} MB", flush=True)
