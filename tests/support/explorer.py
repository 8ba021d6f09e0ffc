"""A real `cacheprof ui`."""

import os
import subprocess
from contextlib import contextmanager

import requests

from tests.support.live import BIN


class Served:
    def __init__(self, process):
        self.pid, self.url = process.pid, process.stdout.readline().strip()
        self.root, _, self.token = self.url.partition("?token=")

    def get(self, view, **asked):
        return requests.get(f"{self.root}api/{view}", asked | {"token": self.token})


@contextmanager
def explorer(ledger, opening="--no-open", **environment):
    command = [BIN / "cacheprof", "ui", opening, "--ledger", ledger]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        try:
            yield Served(process)
        finally:
            process.terminate()
