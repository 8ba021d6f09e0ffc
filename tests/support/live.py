"""A real mitmdump over real sockets."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from functools import cache
from http.client import HTTPConnection
from pathlib import Path

import duckdb
import psutil
import pytest
from mitmproxy.certs import CertStore

from ledger.storage.paths import make_private, write_private
from scripts.proxy.settings import PROFILER
from scripts.simulator.provider import Provider, Response
from tests.support.lab import as_bytes
from tests.support.wire import MESSAGES, ask

BIN = Path(sys.executable).parent
ROOT = PROFILER.parents[1]


class Scripted(Provider):
    """Answers with whatever the test's function returns, and keeps what it was sent."""

    def __init__(self, answer):
        super().__init__()
        self.answer, self.received = answer, []

    def respond(self, path, headers, body):
        self.received.append((headers, body))
        reply = self.answer(body)
        return reply if isinstance(reply, Response) else Response(200, reply, {"content-type": "text/event-stream"})


class Mitm:
    def __init__(self, port, process, log):
        self.port, self.process, self._log = port, process, log

    @property
    def output(self):
        return self._log.read_text()

    @property
    def worker(self):
        return eventually(psutil.Process(self.process.pid).children)[0]

    def open(self, body=None, headers=None, path=MESSAGES):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request("POST", path, as_bytes(body or ask()), headers or {})
        return connection

    def post(self, *arguments, **options):
        with closing(self.open(*arguments, **options)) as connection:
            return connection.getresponse().read()

    def kill_worker(self):
        worker = self.worker
        worker.kill()
        eventually(lambda: worker.status() == "zombie" and worker.num_threads() == 1)

    def kill(self):
        """kill -9 of the proxy and its worker alike."""
        for process in (self.worker, psutil.Process(self.process.pid)):
            process.kill()
        self.process.wait()


@cache
def _authority():
    with tempfile.TemporaryDirectory() as folder:
        CertStore.create_store(Path(folder), "mitmproxy", 2048)
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def lend_authority(folder):
    """Making a CA is a tenth of a proxy's start."""
    if not (folder / "mitmproxy-ca.pem").exists():
        for name, content in _authority().items():
            write_private(make_private(folder) / name, content)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def mitm_command(ledger, *arguments, tool="mitmdump", script=PROFILER, **options):
    settings = [f"--set=cacheprof_{name}={value}" for name, value in ({"ledger": ledger} | options).items()]
    return [str(it) for it in (BIN / tool, "-s", script, *settings, *arguments)]


@contextmanager
def mitm(ledger, upstream=None, *arguments, via=None, **options):
    """In reverse mode, or in forward mode when there is no upstream. `via` is a company's proxy."""
    lend_authority(Path.home() / ".mitmproxy")
    port = free_port()
    mode = f"reverse:{upstream}" if upstream else f"upstream:{via}" if via else "regular"
    log = Path(os.environ["HOME"]).parent / f"mitm-{port}.log"
    command = mitm_command(ledger, "-p", port, "--mode", mode, "--listen-host", "127.0.0.1", *arguments, **options)
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process:
        try:
            proxy = Mitm(port, process, log)
            eventually(lambda: process.poll() is not None or psutil.Process(process.pid).children())
            assert process.poll() is None, proxy.output
            yield proxy
        finally:
            process.terminate()


def eventually(probe, seconds=30):
    """Waits for a state. The limit is generous, because nothing here measures speed."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def plain_client(ledger, sql):
    """What a user's own DuckDB sees, or None while the file is locked or missing."""
    with suppress(duckdb.IOException), duckdb.connect(str(ledger), read_only=True) as db:
        return db.sql(sql).fetchall()
    return None


@contextmanager
def holding(ledger, read_only=False):
    """Another program with the ledger open."""
    eventually(ledger.exists)
    code = f"""if True:
        import duckdb, sys
        while True:
            try:
                db = duckdb.connect({json.dumps(str(ledger))}, read_only={read_only})
                break
            except duckdb.IOException:
                pass
        print(flush=True)
        sys.stdin.read()"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"\n"
        yield


def required(program):
    """Skips without the program, except in CI."""
    path = shutil.which(program)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path
