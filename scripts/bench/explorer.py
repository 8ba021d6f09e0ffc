"""Each view of the explorer, asked for the first time, on the demo's ledger and on a million requests."""

import json
import subprocess
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from scripts.bench import rig
from scripts.bench.commands import small_and_large


def measure(folder: Path, peers: Path) -> None:
    small, large = (_times(ledger, folder) for ledger in small_and_large(folder))
    for view in small:
        print(f"  {view:<24} {small[view]:6.2f}s {large[view]:9.2f}s")


def _times(ledger: Path, home: Path) -> dict[str, float]:
    command = [str(rig.BIN / "cacheprof"), "ui", "--no-open", "--ledger", str(ledger)]
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env={"HOME": str(home)}, text=True, **pipes) as server:
        assert server.stdout
        root, _, token = server.stdout.readline().strip().partition("?token=")
        times = {}

        def get(view: str, **asked: str) -> Any:
            started = time.perf_counter()
            with build_opener(ProxyHandler({})).open(
                f"{root}api/{view}?{urlencode(asked | {'token': token})}"
            ) as reply:
                answer = json.load(reply)
            times[view] = time.perf_counter() - started
            return answer

        try:
            for view in ("choices", "overview", "breakdown", "flame", "shares", "advice"):
                get(view)
            get("session", session=get("sessions")["sessions"][0]["id"])
            get("request", request=get("misses")["misses"][0]["id"])
        finally:
            server.terminate()
    return times
