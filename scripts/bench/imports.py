"""Import of captures, and of transcripts beside ccusage."""

import json
import os
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

from mitmproxy import connection, http, io

from scripts.bench import rig, sessions
from scripts.bench.upstream import reply_events
from scripts.simulator.agent import prose

_SESSIONS, _TURNS = 2000, 100


def measure(folder: Path, peers: Path) -> None:
    capture, ours = folder / "capture.mitm", [rig.BIN / "cacheprof", "import", "--ledger"]
    _write_capture(capture)
    megabytes, seconds = (
        capture.stat().st_size / 1e6,
        rig.seconds_to_run(*ours, folder / "a.duckdb", capture, repeats=1),
    )
    print(f"  captures: {megabytes:.0f} MB in {seconds:.2f}s, {megabytes / seconds:.0f} MB/s")

    megabytes = _write_transcripts(folder / ".claude" / "projects" / "shop") / 1e6
    home = {"HOME": str(folder), "PATH": os.environ["PATH"]}
    ccusage = [str(peers / "node_modules/.bin/ccusage"), "claude", "daily", "--offline", "--json"]
    theirs = rig.seconds_to_run(*ccusage, environment=home)
    first, again = (rig.seconds_to_run(*ours, folder / "b.duckdb", repeats=n, environment=home) for n in (1, 5))
    print(f"  transcripts: {_SESSIONS * _TURNS:,} calls, {megabytes:.0f} MB; ccusage {theirs:.2f}s")
    print(f"  first import {first:.2f}s ({first / theirs:.1f}×), again {again:.2f}s ({again / theirs:.1f}×)")
    report = [str(rig.BIN / "cacheprof"), "report", "--json", "--ledger", str(folder / "b.duckdb")]
    totals = [json.loads(subprocess.check_output(command, env=home)) for command in (ccusage, report)]
    print(f"  total: ccusage ${totals[0]['totals']['totalCost']:,.4f}, cacheprof ${totals[1]['cost_usd']:,.4f}")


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


def _write_transcripts(folder: Path) -> int:
    folder.mkdir(parents=True)
    start, said = datetime(2026, 12, 1, tzinfo=UTC), prose(290, "said")
    for number in range(_SESSIONS):
        lines = []
        for turn in range(_TURNS):
            at = start + timedelta(minutes=20 * number, seconds=9 * turn)
            usage = {
                "input_tokens": 3,
                "cache_read_input_tokens": 20_000 + 900 * turn,
                "cache_creation_input_tokens": 900,
                "cache_creation": {"ephemeral_5m_input_tokens": 900, "ephemeral_1h_input_tokens": 0},
                "output_tokens": 200 + turn,
            }
            content = [{"type": "text", "text": said}]
            message = {"id": f"msg_{number}_{turn}", "model": "claude-opus-4-6", "content": content, "usage": usage}
            line = {
                "type": "assistant",
                "sessionId": f"session-{number}",
                "cwd": "/home/dev/shop",
                "version": "2.1.358",
            }
            ids = {"uuid": f"{number}-{turn}", "requestId": f"req_{number}_{turn}"}
            stamp = at.isoformat(timespec="milliseconds").replace("+00:00", "Z")
            lines.append(json.dumps(line | ids | {"timestamp": stamp, "message": message}, separators=(",", ":")))
        (folder / f"session-{number}.jsonl").write_text("\n".join(lines) + "\n")
    return sum(path.stat().st_size for path in folder.iterdir())
