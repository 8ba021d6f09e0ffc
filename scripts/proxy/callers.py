"""Which run a connection belongs to.

Every process that a run starts inherits its id. So does an agent's daemon, which goes on to serve other
terminals. A connection therefore gets a run's labels only if the process that made it has not left that run.
"""

import os
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import psutil

from scripts.launch.agents import serves_every_terminal
from scripts.proxy.peers import Peer, may_use, own_processes
from scripts.proxy.runs import RUN_ID, Run, read_user_name

_RECENT_CLIENTS = 16


class Caller(NamedTuple):
    run: Run | None
    process: psutil.Process | None


class Callers:
    def __init__(self, port: int) -> None:
        self._port = port
        self._recent: deque[psutil.Process] = deque(maxlen=_RECENT_CLIENTS)

    def identify(self, peer: Peer) -> Caller:
        process = self._process_of(peer)
        run = Run.load(read_user_name(peer.user)[0]) or (_inherited_run(process) if process else None)
        # A client that we cannot see, as in a container, has only its user name to go by.
        if run and (_is_within(run, process) if process else run.is_alive):
            return Caller(run, process)
        return Caller(None, process)

    def _process_of(self, peer: Peer) -> psutil.Process | None:
        process = next(filter(peer.is_held_by, list(self._recent)), None)
        if process is None:
            process = next((it for it in own_processes() if may_use(it, self._port) and peer.is_held_by(it)), None)
            if process:
                self._recent.appendleft(process)
        return process


def _inherited_run(process: psutil.Process) -> Run | None:
    """For a client that sent no user name of its run, though its environment has one."""
    with suppress(psutil.Error):
        return Run.load(process.environ().get(RUN_ID, ""))
    return None


def _is_within(run: Run, process: psutil.Process) -> bool:
    try:
        ancestor: psutil.Process | None = process
        while ancestor:
            if serves_every_terminal(ancestor.cmdline()):
                return False
            if ancestor.pid == run.pid:
                return True
            ancestor = ancestor.parent()
        return os.getsid(process.pid) == run.terminal_session  # a job whose shell has ended
    except (psutil.Error, OSError):
        return False
