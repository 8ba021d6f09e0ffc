"""Whether one stream suffers for the others: 200 at once, and one beside huge bodies."""

import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path

from scripts.bench import rig, sessions


def measure(folder: Path, peers: Path) -> None:
    with rig.upstream() as target:
        for name, command in (("floor", rig.floor(target)), ("cacheprof", rig.cacheprof(target, folder / "l.duckdb"))):
            with rig.listening(command, folder) as proxy:
                time.sleep(2)
                crowd, stall = _crowd(proxy.port), _longest_stall(proxy.port)
            print(
                f"  {name:<11} 200 streams: first byte {crowd:.0f} ms; longest stall beside 30 MB bodies {stall:.0f} ms"
            )


def _crowd(port: int) -> float:
    scripts = [list(sessions.session(seed, 5, 110_000, 10_000)) for seed in range(200)]

    def converse(seed: int) -> list[float]:
        connection = HTTPConnection("127.0.0.1", port)
        return [rig.first_byte_ms(connection, it, sessions.headers(seed) | {"x-pause": "0.05"}) for it in scripts[seed]]

    with ThreadPoolExecutor(len(scripts)) as pool:
        return statistics.median(ms for times in pool.map(converse, range(len(scripts))) for ms in times)


def _longest_stall(port: int) -> float:
    huge = list(sessions.with_images(30, 6))

    def upload() -> None:
        for body in huge:
            rig.first_byte_ms(HTTPConnection("127.0.0.1", port), body, sessions.headers("huge"))

    steady = HTTPConnection("127.0.0.1", port)
    pace = {"x-events": "1500", "x-pause": "0.002"}
    steady.request("POST", "/v1/messages", next(sessions.session(0, 1, 10_000, 100)), sessions.headers(0) | pace)
    response, uploader = steady.getresponse(), threading.Thread(target=upload)
    uploader.start()
    arrivals = [time.perf_counter() for _ in iter(response.read1, b"")]
    uploader.join()
    return 1000 * max(later - earlier for earlier, later in pairwise(arrivals))
