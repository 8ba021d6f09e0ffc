"""Starts the contestants, and times requests through them."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import psutil

from classifier.values import Headers
from scripts.proxy.settings import PROFILER

BIN = Path(sys.executable).parent
FLOOR = Path(__file__).with_name("floor.py")
SETTLE_SECONDS = 4.5  # long enough for the last rows to reach the ledger

_SUPERVISORS: dict[int, psutil.Process] = {}  # by port


@dataclass
class Contestant:
    port: int
    process: psutil.Process

    @property
    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    @property
    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:4]) for process in self.family)

    @property
    def megabytes(self) -> tuple[float, float]:
        """Resident, which counts a shared library once for each process, and proportional, which does not."""
        usage = [process.memory_full_info() for process in self.family]
        return sum(it.rss for it in usage) / 1e6, sum(it.pss for it in usage) / 1e6


@contextmanager
def upstream() -> Iterator[int]:
    command = [sys.executable, "-m", "scripts.bench.upstream"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield int(process.stdout.readline())


@contextmanager
def listening(command: Sequence[object], folder: Path) -> Iterator[Contestant]:
    """Runs a command in which `{port}` stands for a free port, until the block ends."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {"HOME": str(folder), "CLOUDTAP_DB": str(folder / "tap.db")}
    arguments = [str(it).replace("{port}", str(port)) for it in command]
    with subprocess.Popen(
        arguments, env=environment, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            while not _accepts(port):
                if process.poll() is not None:
                    raise ChildProcessError(f"{command[0]} did not start")
                time.sleep(0.005)
            yield Contestant(port, psutil.Process(process.pid))
        finally:
            process.terminate()


@contextmanager
def terminal(home: Path, *options: str, **variables: str) -> Iterator[Contestant]:
    """A `cacheprof run` whose agent waits. The contestant is its proxy, which is asked to stop afterwards."""
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]} | variables
    command = [str(BIN / "cacheprof"), "run", *options, "--", "sh", "-c", 'echo "${HTTPS_PROXY##*:}"; exec cat']
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        port = int(process.stdout.readline())
        if port not in _SUPERVISORS:  # the run that starts a proxy is its parent
            _SUPERVISORS[port] = min(psutil.Process(process.pid).children(), key=lambda child: child.pid)
        yield Contestant(port, _SUPERVISORS[port])
    _SUPERVISORS[port].terminate()


def _accepts(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def mitmdump(script: Path, mode: str, *options: str) -> list[object]:
    settings = [argument for option in options for argument in ("--set", option)]
    return [
        BIN / "mitmdump",
        "-q",
        "--listen-host",
        "127.0.0.1",
        "-p",
        "{port}",
        "--mode",
        mode,
        "-s",
        script,
        *settings,
    ]


def floor(target: int) -> list[object]:
    return mitmdump(FLOOR, f"reverse:http://127.0.0.1:{target}")


def cacheprof(target: int, ledger: Path, *options: str) -> list[object]:
    return mitmdump(PROFILER, f"reverse:http://127.0.0.1:{target}", f"cacheprof_ledger={ledger}", *options)


def claude_tap(target: int, peers: Path) -> list[object]:
    flags = "no-launch client=claude proxy-mode=reverse host=127.0.0.1 port={port} no-live no-open no-update-check"
    return [
        peers / "bin/claude-tap",
        *(f"--tap-{flag}" for flag in flags.split()),
        f"--tap-target=http://127.0.0.1:{target}",
    ]


def first_byte_ms(connection: HTTPConnection, body: bytes, headers: Headers, url: str = "/v1/messages") -> float:
    started = time.perf_counter()
    connection.request("POST", url, body, headers)
    response = connection.getresponse()
    response.read(1)
    elapsed = time.perf_counter() - started
    if not response.read().endswith(b'"message_stop"}\n\n'):
        raise ConnectionError("the reply did not arrive whole")
    return elapsed * 1000


def seconds_to_run(*command: object, repeats: int = 5, environment: dict[str, str] | None = None) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        subprocess.run(
            list(map(str, command)), env=environment, check=True, stdin=subprocess.DEVNULL, capture_output=True
        )
        times.append(time.perf_counter() - started)
    return sorted(times)[len(times) // 2]
