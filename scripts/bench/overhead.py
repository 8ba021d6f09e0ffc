"""Delay and CPU a request. Each request goes to every contestant in turn, in a shuffled order."""

import random
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from classifier.values import Headers
from scripts.bench import rig, sessions
from scripts.bench.http2 import Http2Client
from scripts.proxy.settings import PROFILER

type Requests = Iterable[tuple[bytes, Headers]]
type Sender = Callable[[bytes, Headers], float]

_REST_SECONDS = 0.02  # so that no contestant is timed during another's background work


def usual_requests(count: int = 6) -> Iterator[tuple[bytes, Headers]]:
    for seed in range(count):
        yield from ((body, sessions.headers(seed)) for body in sessions.session(seed, 60, 110_000, 10_000))


def usual(folder: Path, peers: Path) -> None:
    _race("bodies of 120 to 720 kB", usual_requests(), folder, peers)
    _race("the same, back to back", usual_requests(12), folder, peers, rest=0)


def untuned(folder: Path, peers: Path) -> None:
    headers = sessions.headers("untuned")
    _race("bodies of 10 to 40 kB", ((it, headers) for it in sessions.session(0, 300, 10_000, 10)), folder, peers)
    _race("30 MB of images", ((it, headers) for it in sessions.with_images(30, 20)), folder, rest=0.3)
    long_history = [(it, headers) for it in sessions.session(1, 60, 60_000, 600, 2500)]
    _race("5,000 messages", long_history, folder, peers, rest=0.1)
    long_reply = headers | {"x-events": "100000"}
    _race("100,000 events", ((it, long_reply) for it in sessions.session(2, 8, 60_000, 600)), folder, rest=1)
    _race("TTL rewrite on", usual_requests(3), folder, options=("cacheprof_ttl=1h",))
    _race("TTL rewrite on 5,000 messages", long_history, folder, options=("cacheprof_ttl=1h",), rest=0.1)
    _forward_http2(folder)


def _race(
    title: str,
    requests: Requests,
    folder: Path,
    peers: Path | None = None,
    options: tuple[str, ...] = (),
    rest: float = _REST_SECONDS,
) -> None:
    with ExitStack() as stack:
        target = stack.enter_context(rig.upstream())
        commands = {
            "floor": rig.floor(target),
            "cacheprof": rig.cacheprof(target, folder / f"{title}.duckdb", *options),
        }
        commands |= {"claude-tap": rig.claude_tap(target, peers)} if peers else {}
        running = {name: stack.enter_context(rig.listening(command, folder)) for name, command in commands.items()}
        ports = {"direct": target} | {name: it.port for name, it in running.items()}
        senders: dict[str, Sender] = {
            name: partial(rig.first_byte_ms, HTTPConnection("127.0.0.1", port)) for name, port in ports.items()
        }
        compare(title, requests, senders, running, rest)


def _forward_http2(folder: Path) -> None:
    with ExitStack() as stack:
        origin = stack.enter_context(rig.listening(rig.floor(stack.enter_context(rig.upstream())), folder))  # adds TLS
        ours = (f"cacheprof_ledger={folder}/h2.duckdb", "cacheprof_hosts=localhost")
        running = {
            name: stack.enter_context(
                rig.listening(rig.mitmdump(script, "regular", "ssl_insecure=true", *options), folder)
            )
            for name, script, options in (("floor", rig.FLOOR, ()), ("cacheprof", PROFILER, ours))
        }
        proxies = {"direct": None} | {name: it.port for name, it in running.items()}
        senders: dict[str, Sender] = {
            name: Http2Client(origin.port, port).first_byte_ms for name, port in proxies.items()
        }
        compare("forward mode, TLS and HTTP/2", usual_requests(3), senders, running)


def compare(
    title: str,
    requests: Requests,
    senders: dict[str, Sender],
    running: dict[str, rig.Contestant],
    rest: float = _REST_SECONDS,
) -> None:
    for send in senders.values():
        send(next(sessions.session("warm-up", 1, 10_000, 100)), sessions.headers("warm-up"))
    time.sleep(rig.SETTLE_SECONDS)
    cpu = {name: -it.cpu_seconds for name, it in running.items()}
    times: dict[str, list[float]] = {name: [] for name in senders}
    shuffle = random.Random(0).sample
    for body, headers in requests:
        for name in shuffle(list(senders), len(senders)):
            times[name].append(senders[name](body, headers))
            time.sleep(rest)
    time.sleep(rig.SETTLE_SECONDS)
    figures = {}
    for name, contestant in running.items():
        added = [through - direct for through, direct in zip(times[name], times["direct"], strict=True)]
        cpu_ms = 1000 * (cpu[name] + contestant.cpu_seconds) / len(added)
        figures[name] = statistics.median(added), statistics.quantiles(added, n=20, method="inclusive")[-1], cpu_ms
    print(f"{title} ({len(times['direct'])} requests): added delay median, p95; CPU a request")
    for name, own in figures.items():
        cells = (f"{value:8.2f} ms ({value / floor:.2f}×)" for value, floor in zip(own, figures["floor"], strict=True))
        print(f"  {name:<13}", *cells, flush=True)
