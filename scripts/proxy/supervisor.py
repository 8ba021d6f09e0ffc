"""Holds the proxy's address for as long as any process may use it, and keeps a server answering there."""

import asyncio
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from ledger.errors import UserError
from ledger.storage.paths import locked
from scripts.proxy.gate import Gate
from scripts.proxy.peers import Peer, may_use, own_processes
from scripts.proxy.processes import BUSY, REPLACED, Inheritance
from scripts.proxy.relay import Connection
from scripts.proxy.routes import Upstream
from scripts.proxy.wire import Head, Incoming

logger = logging.getLogger("cacheprof")

LINGER_SECONDS = 30  # after its last user, so that the next run finds it ready
_LOOK_SECONDS = 2
_SILENT_SECONDS = 30  # a server that has sent no heartbeat for this long has hung
_RETRY_SECONDS = 10


class _NoInspector:
    """While no server can start, as when cacheprof has been uninstalled, every call passes unrecorded."""

    def __init__(self, is_simulated: bool) -> None:
        self._is_simulated = is_simulated

    async def wants(self, head: Head, via: Upstream | None, peer: Peer) -> bool:
        if self._is_simulated:
            raise UserError("the simulator cannot start, and no call may reach a provider")
        return False

    async def inspect(self, incoming: Incoming, client: Connection, via: Upstream | None, peer: Peer) -> None:
        raise AssertionError("it wants nothing")


async def _turn_launcher_away(client: Connection) -> None:
    while await client.incoming.read_line():
        await client.send(b'{"error": "The proxy cannot start. `cacheprof doctor` shows its log."}\n')


class Supervisor:
    def __init__(self, inherited: Inheritance) -> None:
        self._inherited = inherited
        self._port = inherited.listener.getsockname()[1]
        self._gate = Gate(inherited.settings, _NoInspector(inherited.settings.recording.simulate), _turn_launcher_away)
        self._standing_in: asyncio.Server | None = None
        self._server: subprocess.Popen[bytes] | None = None
        self._server_is_busy = False
        self._last_user: psutil.Process | None = None
        self._linger = LINGER_SECONDS

    async def run(self) -> None:
        # Asked to stop, it still waits for its users. At a logout or a shutdown they are ending too.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._stop_lingering)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._stop_lingering)
        await asyncio.gather(self._keep_a_server(), self._stop_when_unused())

    def _stop_lingering(self) -> None:
        self._linger = _LOOK_SECONDS

    async def _keep_a_server(self) -> None:
        while True:
            try:
                has_served = await self._run_server()
            except OSError:  # the interpreter is gone
                has_served = False
            if has_served:
                logger.error("cacheprof's proxy ended unexpectedly and was restarted. Calls in flight were cut.")
                continue
            if self._inherited.is_successor:
                os._exit(1)  # the proxy that it was to replace carries on
            if self._standing_in is None:
                logger.error("cacheprof's proxy cannot start, so calls pass unrecorded.")
                self._standing_in = await self._inherited.serve(self._gate)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _run_server(self) -> bool:
        """Returns when the server has ended, with whether it ever served."""
        self._server, line = self._inherited.start("scripts.proxy.server")
        line.setblocking(False)
        has_served = False
        with line:
            while heartbeats := await self._heartbeats(line):
                if REPLACED in heartbeats:
                    os._exit(0)  # another supervisor has the socket, and the server ends by itself
                has_served, self._server_is_busy = True, heartbeats.endswith(BUSY)
                self._inherited.report_ready()
                if self._standing_in:
                    self._standing_in.close()
                    self._standing_in = None
            self._server.kill()
        self._server.wait()
        self._server_is_busy = False
        return has_served

    async def _heartbeats(self, line: socket.socket) -> bytes:
        """Empty when the server has died or hung."""
        with suppress(OSError):
            return await asyncio.wait_for(asyncio.get_running_loop().sock_recv(line, 1024), _SILENT_SECONDS)
        return b""

    async def _stop_when_unused(self) -> None:
        folder, used_at = self._inherited.folder, time.monotonic()
        while True:
            await asyncio.sleep(_LOOK_SECONDS / 4 if self._linger < LINGER_SECONDS else _LOOK_SECONDS)
            if self._is_in_use():
                used_at = time.monotonic()
            elif not folder.path.exists():
                self._stop()
            elif time.monotonic() - used_at >= self._linger:
                with locked(folder.start_lock):  # a run may be about to give its agent our address
                    if self._seconds_since_last_run() >= self._linger:
                        self._stop()

    def _seconds_since_last_run(self) -> float:
        with suppress(OSError):
            return abs(time.time() - self._inherited.folder.port_file.stat().st_mtime)
        return LINGER_SECONDS

    def _is_in_use(self) -> bool:
        if self._server_is_busy or self._gate.open_connections:
            return True
        if not (self._last_user and may_use(self._last_user, self._port)):
            self._last_user = next((it for it in own_processes() if may_use(it, self._port)), None)
        return self._last_user is not None

    def _stop(self) -> None:
        if self._server:
            self._server.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._server.wait(_SILENT_SECONDS)
            self._server.kill()
        for path in self._inherited.folder.path.glob("settings-*.json"):
            with suppress(OSError):
                path.write_text("{}")  # an agent may have saved its name, to resume a session with
        os._exit(0)


if __name__ == "__main__":
    asyncio.run(Supervisor(Inheritance.receive(sys.argv[1:])).run())
