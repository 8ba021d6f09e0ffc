"""Finds an agent's running daemons."""

import re
from contextlib import suppress
from typing import NamedTuple

import psutil

from scripts.always_on.edits import is_always_on
from scripts.launch.agents import Agent
from scripts.launch.environment import OuterRun
from scripts.proxy.peers import own_processes


class RunningDaemon(NamedTuple):
    pid: int
    is_recorded: bool


def running_daemons(agent: Agent) -> list[RunningDaemon]:
    found = []
    for process in own_processes():
        with suppress(psutil.Error):
            if agent.daemon and re.search(agent.daemon.command_line, " ".join(process.cmdline())):
                found.append(RunningDaemon(process.pid, _is_recorded(process)))
    return found


def _is_recorded(process: psutil.Process) -> bool:
    with suppress(psutil.AccessDenied):
        run = OuterRun.of(process.environ())
        return run is not None and (run.always_on is None or is_always_on(run.always_on))
    return False
