"""The server's life: its heartbeat, an edited config, and making way for a successor."""

import asyncio
import logging
import os
from contextlib import suppress
from pathlib import Path

from mitmproxy import ctx
from mitmproxy.utils import asyncio_utils

from ledger.config import load_config
from ledger.errors import UserError
from ledger.storage.paths import default_config
from scripts.proxy.gate import Gate
from scripts.proxy.inspector import Inspector
from scripts.proxy.launchers import Launchers
from scripts.proxy.processes import BUSY, IDLE, REPLACED, Inheritance
from scripts.proxy.runs import forget_old_runs
from scripts.proxy.settings import SOURCE_ROOT

logger = logging.getLogger("cacheprof")

_BEAT_SECONDS = 1
_BEATS_BETWEEN_LOOKS = 3  # at the config and the code; a new run looks at once
_SUCCESSOR_SECONDS = 60
_PACKAGES = ("addons", "classifier", "ledger", "scripts")


class Life:
    name = "cacheprof_life"

    def __init__(self, inherited: Inheritance, inspector: Inspector) -> None:
        self.config_error: str | None = None
        self.is_replaced = False
        self._inherited = inherited
        self._gate = Gate(inherited.settings, inspector, Launchers(inherited.settings, inspector, self).answer)
        self._accepting: asyncio.Server | None = None
        self._code_version = _code_version()
        self._config_version: object = object()
        self._is_orphan = False
        self._one_successor = asyncio.Lock()
        self._load_config()

    async def running(self) -> None:
        self._accepting = await self._inherited.serve(self._gate)
        assert self._inherited.parent
        asyncio.get_running_loop().add_reader(self._inherited.parent, self._supervisor_left)
        asyncio_utils.create_task(self._beat(), name="cacheprof heartbeat", keep_ref=True)
        asyncio.get_running_loop().run_in_executor(None, forget_old_runs)

    def done(self) -> None:
        self._stop_accepting()

    async def catch_up(self) -> None:
        """Takes in whatever has changed on disk."""
        self._load_config()
        version = await asyncio.to_thread(_code_version)
        async with self._one_successor:
            if not self.is_replaced and (version != self._code_version or self._is_orphan):
                self._code_version = version  # a broken upgrade is tried once
                await self._make_way()

    async def _beat(self) -> None:
        beats = 0
        while not self.is_replaced or self._gate.open_connections:
            self._inherited.tell_parent(BUSY if self._gate.open_connections else IDLE)
            await asyncio.sleep(_BEAT_SECONDS)
            beats += 1
            if beats % _BEATS_BETWEEN_LOOKS == 0 and not self._one_successor.locked():
                self._catch_up_soon()
        ctx.master.shutdown()

    def _catch_up_soon(self) -> None:
        asyncio_utils.create_task(self.catch_up(), name="cacheprof catch-up", keep_ref=True)

    def _supervisor_left(self) -> None:
        assert self._inherited.parent
        asyncio.get_running_loop().remove_reader(self._inherited.parent)
        self._is_orphan = True
        self._catch_up_soon()

    def _load_config(self) -> None:
        """A config with a mistake leaves the last good one in force."""
        chosen, version = self._inherited.settings.recording.config, None
        with suppress(OSError):
            status = Path(chosen or default_config()).stat()
            version = status.st_ino, status.st_size, status.st_ctime_ns
        if version == self._config_version:
            return
        self._config_version = version
        try:
            load_config(chosen)
            ctx.options.update(cacheprof_config=chosen or "")
            self.config_error = None
        except UserError as error:
            self.config_error = str(error)
            logger.warning("cacheprof is not using its config: %s", error)

    async def _make_way(self) -> None:
        """Once a new supervisor and server are answering, this one only finishes the connections that it has."""
        if ctx.master.should_exit.is_set() or not await self._start_successor():
            return
        self._inherited.tell_parent(REPLACED)
        self.is_replaced = True
        self._stop_accepting()
        # It would not see a conversation go on elsewhere.
        ctx.master.addons.get("cacheprof_keepwarm").has_left = lambda flow, session: True

    async def _start_successor(self) -> bool:
        with suppress(OSError):
            process, line = self._inherited.start("scripts.proxy.supervisor", as_successor=True)
            line.setblocking(False)
            with line, suppress(OSError):
                if await asyncio.wait_for(asyncio.get_running_loop().sock_recv(line, 1), _SUCCESSOR_SECONDS):
                    return True
            process.kill()
            process.wait()
        ctx.master.addons.get("cacheprof_options").faults.note("could not start a new proxy", "this one carries on")
        return False

    def _stop_accepting(self) -> None:
        if self._accepting:
            self._accepting.close()
            self._accepting = None
            self._inherited.close()


def _code_version() -> int:
    """When the installed code last changed."""
    newest = 0
    for package in _PACKAGES:
        for folder, children, files in os.walk(SOURCE_ROOT / package):
            children[:] = [name for name in children if name != "__pycache__"]
            for name in files:
                with suppress(OSError):  # an upgrade may be under way
                    newest = max(newest, Path(folder, name).stat().st_mtime_ns)
    return newest
