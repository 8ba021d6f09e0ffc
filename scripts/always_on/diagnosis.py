"""What is recorded, what is not and why, and how each proxy is doing."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from ledger.errors import UserError
from ledger.storage.paths import locked
from scripts.always_on.edits import is_always_on
from scripts.always_on.plan import Plan
from scripts.launch.agents import AGENTS, Agent, wrappers_folder
from scripts.launch.child import path_without_wrappers
from scripts.launch.daemons import running_daemons
from scripts.launch.launch import CannotRecord, Launch
from scripts.proxy.client import ControlLine, read_log, take_life_lock
from scripts.proxy.settings import ProxyFolder, Recording, proxies_folder

_ANSWER_SECONDS = 5
_LOG_LINES = 5
_RECENT_SECONDS = 86_400


class AgentHealth(NamedTuple):
    agent: str
    harness: str
    always_on: bool
    problems: list[str]


class ProxyHealth(NamedTuple):
    port: int
    state: str  # running, stopped, or not answering
    pid: int | None
    megabytes: int | None
    ledger: str | None
    log_file: Path
    log: list[str]


def installed_agents() -> list[Agent]:
    return [agent for agent in AGENTS.values() if shutil.which(agent.command, path=path_without_wrappers())]


def agents_health() -> Iterator[AgentHealth]:
    installed = installed_agents()
    for agent in AGENTS.values():
        if is_always_on(agent.command):
            yield AgentHealth(agent.command, agent.harness, True, [*_set_up_problems(agent), *_route_problems(agent)])
        elif agent in installed:
            yield AgentHealth(agent.command, agent.harness, False, list(_route_problems(agent)))


def _set_up_problems(agent: Agent) -> Iterator[str]:
    name, plan = agent.command, Plan([agent])
    if agent not in installed_agents():
        yield f"{name} is not installed, or not on the PATH."
    elif shutil.which(name) != str(wrappers_folder() / name):
        yield f"The wrapper is not the first {name} on this shell's PATH. Open a new terminal."
    yield from (f"{edit.path} is out of date. Run `cacheprof on {name}`." for edit in plan.edits)
    yield from plan.obstacles
    if agent.daemon and not all(daemon.is_recorded for daemon in running_daemons(agent)):
        yield f"Its background service was started without cacheprof. `{agent.daemon.restart}` ends it."


def _route_problems(agent: Agent) -> Iterator[str]:
    try:
        Launch(Recording(ledger=""), agent, [agent.command])
    except (CannotRecord, UserError) as reason:
        yield f"It cannot be recorded here: {reason}"


def proxies_health() -> Iterator[ProxyHealth]:
    """A stopped one is listed only if it has logged something lately."""
    for folder in map(ProxyFolder, sorted(path.parent for path in proxies_folder().glob("*/port"))):
        is_recent = folder.log.exists() and time.time() - folder.log.stat().st_mtime < _RECENT_SECONDS
        log = read_log(folder)[-_LOG_LINES:] if is_recent else []
        stopped = ProxyHealth(folder.port, "stopped", None, None, None, folder.log, log)
        if _is_running(folder):
            yield _ask(stopped._replace(state="not answering"))
        elif log:
            yield stopped


def _is_running(folder: ProxyFolder) -> bool:
    with locked(folder.start_lock):
        lock = take_life_lock(folder)
        if lock is not None:
            os.close(lock)
    return lock is None


def _ask(silent: ProxyHealth) -> ProxyHealth:
    with suppress(OSError, KeyError, psutil.Error), closing(ControlLine(silent.port, _ANSWER_SECONDS)) as line:
        answer = line.ask(do="describe")
        server = psutil.Process(answer["pid"])
        resident = sum(process.memory_info().rss for process in (server, *server.children()))
        return silent._replace(
            state="running", pid=server.pid, megabytes=round(resident / 1e6), ledger=answer["ledger"]
        )
    return silent
