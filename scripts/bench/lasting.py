"""The proxy that `cacheprof run` shares: its delay, its start, its restart and its memory."""

import socket
import statistics
import time
from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import psutil

from scripts.bench import overhead, rig
from scripts.bench.http2 import Http2Client

_TERMINALS = 5
_REPEATS = 5


def measure(folder: Path, peers: Path) -> None:
    _delay(folder / "delay")
    starts = [_starts(folder / f"start-{number}") for number in range(_REPEATS)]
    bare, first, second, restart = map(statistics.median, zip(*starts, strict=True))
    print(f"start: bare mitmdump {bare:.2f}s, first run {first:.2f}s, second {second:.2f}s, restart {restart:.2f}s")
    for count in (1, _TERMINALS):
        print(f"{count} terminal(s): {_megabytes(folder / f'memory-{count}', count):.0f} MB proportional")


def _delay(home: Path) -> None:
    home.mkdir()
    with ExitStack() as stack:
        target = stack.enter_context(rig.upstream())
        origin = stack.enter_context(rig.listening(rig.floor(target), home))  # adds TLS
        floor = stack.enter_context(rig.listening(rig.mitmdump(rig.FLOOR, "regular", "ssl_insecure=true"), home))
        trust = str(home / ".mitmproxy" / "mitmproxy-ca-cert.pem")
        ours = stack.enter_context(
            rig.terminal(home, "--host", "localhost", "--host", "127.0.0.1", SSL_CERT_FILE=trust)
        )
        running = {"floor": floor, "cacheprof run": ours}
        ports = {"direct": None} | {name: it.port for name, it in running.items()}
        senders: dict[str, overhead.Sender] = {
            name: Http2Client(origin.port, port).first_byte_ms for name, port in ports.items()
        }
        overhead.compare("TLS and HTTP/2", overhead.usual_requests(3), senders, running)
        url = f"http://127.0.0.1:{target}/v1/messages"
        senders = {
            name: partial(rig.first_byte_ms, HTTPConnection("127.0.0.1", port or target), url=url)
            for name, port in ports.items()
        }
        overhead.compare("plain HTTP", overhead.usual_requests(3), senders, running)


def _starts(home: Path) -> list[float]:
    """Each until the agent runs, or the proxy answers. The CA exists already."""
    home.mkdir()
    with rig.terminal(home, "--payloads", "1"), rig.listening(rig.mitmdump(rig.FLOOR, "regular"), home):
        time.sleep(rig.SETTLE_SECONDS)
    times = [time.perf_counter()]
    with ExitStack() as stack:
        stack.enter_context(rig.listening(rig.mitmdump(rig.FLOOR, "regular"), home))
        times.append(time.perf_counter())
        stack.enter_context(rig.terminal(home))
        times.append(time.perf_counter())
        time.sleep(rig.SETTLE_SECONDS)
        times.append(time.perf_counter())
        proxy = stack.enter_context(rig.terminal(home))
        times.append(time.perf_counter())
        [server] = proxy.process.children()
        server.kill()
        psutil.wait_procs([server], timeout=0.1)
        with socket.create_connection(("127.0.0.1", proxy.port)) as line:
            line.sendall(b"\r\n\r\n")
            line.recv(1)
        times.append(time.perf_counter())
    return [times[end] - times[end - 1] for end in (1, 2, 4, 5)]


def _megabytes(home: Path, terminals: int) -> float:
    """The proxy's processes and each waiting `cacheprof run`, without the agents."""
    home.mkdir()
    with ExitStack() as stack:
        proxies = [stack.enter_context(rig.terminal(home)) for _ in range(terminals)]
        time.sleep(rig.SETTLE_SECONDS)
        launchers = psutil.Process().children()
        return float(sum(it.memory_full_info().pss for it in {*launchers, *proxies[0].family}) / 1e6)
