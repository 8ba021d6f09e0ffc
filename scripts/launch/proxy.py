"""Starts mitmdump or mitmweb as a child process, and ends it in good order."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from ledger.errors import UserError

PROFILER = Path(__file__).parents[2] / "addons" / "profiler.py"
# Collecting garbage during the imports would take a tenth of the start.
_START = "import gc; gc.disable(); from scripts.launch.hosted import main; main()"


class Proxy:
    """Options travel over a socket, since a command line would show a proxy password to every user."""

    def __init__(self, options: Mapping[str, Any], scripts: Sequence[Path] = (PROFILER,), web: bool = False) -> None:
        self._launch = {"options": dict(options), "scripts": list(map(str, scripts)), "web": web}
        self.port = 0
        self.web_url: str | None = None
        self.decrypted: list[str] = []  # host patterns
        self.tunnelled: list[str] = []
        self.log = ""

    def __enter__(self) -> Self:
        self._control, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()
        with theirs:
            # -P: the user's folder may have its own `scripts`. Its own session: Ctrl-C is for the agent.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START],
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,
                umask=0o077,
                env=os.environ | {"PYTHONPATH": str(PROFILER.parents[1])},
            )
        self._control.sendall(json.dumps(self._launch).encode() + b"\n")
        self._replies = self._control.makefile()
        ready = self._reply()
        if not ready:
            self.__exit__()
            raise UserError(self.log or "The proxy did not start.")
        self.port, self.web_url, self.decrypted = ready["port"], ready["web_url"], ready["decrypted"]
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
        self.tunnelled = self._reply().get("tunnelled", [])
        self._process.wait()
        with self._log, self._replies, self._control:
            self._log.seek(0)
            self.log = self._log.read().decode(errors="replace").strip()

    def _reply(self) -> dict[str, Any]:
        with suppress(ConnectionError):
            return dict(json.loads(self._replies.readline() or "{}"))
        return {}
