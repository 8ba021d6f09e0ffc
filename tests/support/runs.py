"""`cacheprof run` as a user starts it, and the background proxies that it leaves."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from scripts.proxy.settings import authority_folder
from tests.support.live import BIN, lend_authority
from tests.support.wire import ask

ANTHROPIC = "https://api.anthropic.com/v1/messages"
FETCH = """if True:
    import sys, urllib.error, urllib.request
    for url in sys.argv[2:]:
        try:
            reply = urllib.request.urlopen(url, sys.argv[1].encode(), timeout=30)
            reply.read()
            print(reply.status)
        except urllib.error.HTTPError as error:
            print(error.code)"""
# Evaluates each line that it is sent, and prints the result.
PUPPET = """if True:
    import json, os, socket, subprocess, sys, urllib.request
    def post(url, body, headers={}):
        return urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers), timeout=30)
    for line in sys.stdin:
        print(json.dumps(eval(line)), flush=True)"""


def command(ledger, *arguments):
    return [str(it) for it in (BIN / "cacheprof", "run", "--ledger", ledger, *arguments)]


def run(ledger, *arguments, cwd=None, **environment):
    return subprocess.run(
        command(ledger, *arguments), env=os.environ | environment, cwd=cwd, capture_output=True, text=True
    )


def fetch(*urls):
    return ["--", sys.executable, "-c", FETCH, json.dumps(ask()), *urls]


class Puppet:
    """An agent that stays until it is told to go, and does what the test says meanwhile."""

    def __init__(self, process):
        self.process = process
        self.environment = self.evaluate("dict(os.environ)")
        self.proxy = urlsplit(self.environment["HTTPS_PROXY"])

    def evaluate(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, self.process.stderr.read()
        return json.loads(answer)

    def call(self, url=ANTHROPIC, body=None):
        return self.evaluate(f"post({url!r}, {body or ask()!r}).read().decode()")

    def leave(self):
        """Returns the run's summary."""
        return self.process.communicate()[1]


@contextmanager
def puppet(ledger, *arguments, cwd=None, before=(), **environment):
    lend_authority(authority_folder())
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    line = [*before, *command(ledger, *arguments, "--", sys.executable, "-c", PUPPET)]
    with subprocess.Popen(line, env=os.environ | environment, cwd=cwd, text=True, **pipes) as process:
        yield Puppet(process)


def proxy_processes(role="", within=None):
    """Those of this test, which name a folder of its own on their command line."""
    folder, found = f"{within or Path.home()}/", []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            line = " ".join(process.cmdline())
            if f"-m scripts.proxy.{role}" in line and folder in line:
                found.append(process)
    return found


def kill_all(processes):
    """At once, so that none can restart another."""
    for action in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.Error):
                action(process)


def kill_proxies(within):
    while any(within.glob("home/.local/share/cacheprof/proxies")) and (running := proxy_processes(within=within)):
        kill_all(running)
