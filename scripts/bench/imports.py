"""Import of captures, and of transcripts beside ccusage."""

import json
import os
import shutil
import subprocess
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from subprocess import DEVNULL

from mitmproxy import connection, http, io

from scripts.bench import rig, sessions, transcripts
from scripts.bench.upstream import reply_events

_ROUNDS = 5


def measure(folder: Path, peers: Path) -> None:
    capture = folder / "capture.mitm"
    _write_capture(capture)
    megabytes = capture.stat().st_size / 1e6
    seconds = rig.seconds_to_run(rig.BIN / "cacheprof", "import", "--ledger", folder / "a.duckdb", capture, repeats=1)
    print(f"  captures: {megabytes:.0f} MB in {seconds:.2f}s, {megabytes / seconds:.0f} MB/s")

    real = [transcripts.real] if transcripts.HISTORY.exists() else []
    for furnish in (*real, transcripts.generated):
        home = folder / furnish.__name__
        furnish(home)
        _race(home, peers)


def _race(home: Path, peers: Path) -> None:
    """Ours is `import` and then `report`. The contestants take turns, and each time is a median."""
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    ccusage = [str(peers / "node_modules/.bin/ccusage"), "claude", "daily", "--offline", "--json"]
    ours = ["sh", "-c", '"$0" import >&2 && "$0" report --json', str(rig.BIN / "cacheprof")]
    files = list(home.rglob("*.jsonl"))
    largest = max(files, key=lambda path: path.stat().st_size)
    times: dict[str, list[float]] = defaultdict(list)

    def note(name: str, command: list[str]) -> None:
        times[name].append(rig.seconds_to_run(*command, repeats=1, environment=environment))

    for number in range(_ROUNDS):
        shutil.rmtree(home / ".local", ignore_errors=True)
        note("ccusage", ccusage)
        note("first", ours)
        note("again", ours)
        with largest.open("a") as file:
            file.write(transcripts.turns(largest.stem, datetime(2026, 12, 30, number, tzinfo=UTC), 3))
        note("after the largest has grown", ours)
    theirs, report = (
        json.loads(subprocess.check_output(it, env=environment, stderr=DEVNULL)) for it in (ccusage, ours)
    )
    sizes = f"{sum(it.stat().st_size for it in files) / 1e6:.0f} MB, the largest {largest.stat().st_size / 1e6:.0f} MB"
    print(f"  {home.name} transcripts: {report['requests']:,} calls, {sizes}")
    for name, seconds in times.items():
        print(f"    {name:<28} {median(seconds):.2f}s ({median(seconds) / median(times['ccusage']):.2f}×)")
    print(f"    tokens read: ccusage {theirs['totals']['cacheReadTokens']:,}, ours {report['cache_read_tokens']:,}")


def _write_capture(path: Path) -> None:
    with path.open("wb") as file:
        writer = io.FlowWriter(file)
        for seed in range(20):
            for body in sessions.session(seed, 60, 110_000, 10_000):
                flow = http.HTTPFlow(
                    connection.Client(peername=("127.0.0.1", 1), sockname=("127.0.0.1", 2), timestamp_start=0),
                    connection.Server(address=None),
                )
                url, headers = "https://api.anthropic.com/v1/messages", sessions.headers(seed)
                flow.request = http.Request.make("POST", url, body, dict[str | bytes, str | bytes](headers.items()))
                flow.response = http.Response.make(200, b"".join(reply_events(len(body))))
                writer.add(flow)
