"""Starts the supervisor and the server, and hands each the listening socket, the lock and the settings."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from scripts.proxy.settings import SOURCE_ROOT, ProxyFolder, ProxySettings

if TYPE_CHECKING:
    import asyncio

    from scripts.proxy.gate import Gate

CONTROL_METHOD = "CACHEPROF"  # of the request that opens a launcher's line
BACKLOG = 1024  # connections that can wait while a server starts
# What a server tells its supervisor. A supervisor passes the first heartbeat on to whoever started it.
IDLE, BUSY, REPLACED = b".", b"*", b"!"

_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S"
_MAX_LOG_BYTES = 2**20


class Inheritance:
    """An upgraded cacheprof is started this way by the release before it, so the form must stay as it is."""

    def __init__(self, settings: ProxySettings, folder: ProxyFolder, listener: socket.socket, lock: int) -> None:
        self.settings, self.folder, self.listener, self._lock = settings, folder, listener, lock
        self.parent: socket.socket | None = None
        self.is_successor = False  # a running server is waiting to hear that we can take over

    def start(
        self, module: str, environment: Mapping[str, str] = os.environ, as_successor: bool = False
    ) -> tuple[subprocess.Popen[bytes], socket.socket]:
        """The settings go over the line that is returned, since a command line would show a password to all."""
        line, theirs = socket.socketpair()
        descriptors = self.listener.fileno(), self._lock
        arguments = [self.folder.path, *descriptors, "successor" if as_successor else "first"]
        with theirs, os.fdopen(open_log(self.folder)) as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *map(str, arguments)],
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                pass_fds=descriptors,
                cwd="/",
                env={**environment, "PYTHONPATH": str(SOURCE_ROOT)},  # the user's may have a `scripts` of its own
                start_new_session=True,  # Ctrl-C is for the agent
                umask=0o077,
            )
        line.sendall(self.settings.encode())
        return process, line

    @classmethod
    def receive(cls, arguments: Sequence[str]) -> Self:
        import logging  # each waiting launcher would hold it too

        logging.basicConfig(level=logging.ERROR, format="%(asctime)s %(message)s", datefmt=_TIME_FORMAT)
        folder, listener, lock, role = arguments
        parent = socket.socket(fileno=sys.stdin.fileno())
        with parent.makefile("rb") as lines:
            settings = ProxySettings.decode(lines.readline())
        inherited = cls(settings, ProxyFolder(Path(folder)), socket.socket(fileno=int(listener)), int(lock))
        inherited.parent, inherited.is_successor = parent, role == "successor"
        return inherited

    async def serve(self, gate: "Gate") -> "asyncio.Server":
        import asyncio  # slow to import, and a launcher does not need it

        return await asyncio.start_server(gate.handle, sock=self.listener.dup(), backlog=BACKLOG)

    def tell_parent(self, message: bytes) -> None:
        if self.parent:
            with suppress(OSError):
                self.parent.send(message, socket.MSG_DONTWAIT)

    def report_ready(self) -> None:
        if self.is_successor:
            self.tell_parent(IDLE)
            self.is_successor = False

    def close(self) -> None:
        self.listener.close()
        os.close(self._lock)


def open_log(folder: ProxyFolder) -> int:
    try:
        log = os.open(folder.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError:  # a deleted folder or a full disk must not stop a restart
        return os.open(os.devnull, os.O_WRONLY)
    if os.fstat(log).st_size > _MAX_LOG_BYTES:
        os.ftruncate(log, 0)
    return log


def write_log(folder: ProxyFolder, message: str) -> None:
    with suppress(OSError), os.fdopen(open_log(folder), "w") as log:
        log.write(f"{time.strftime(_TIME_FORMAT)} {message}\n")
