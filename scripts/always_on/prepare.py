"""What a wrapper runs before the agent. It prints shell commands that put the agent behind the proxy."""

import os
import shlex
import sys
from collections.abc import Iterator, Mapping

from classifier.wording import safe
from ledger.errors import UserError
from ledger.storage.paths import chosen_config, ledger_path
from scripts.always_on.edits import is_always_on
from scripts.launch.agents import AGENTS, Agent
from scripts.launch.environment import OuterRun
from scripts.launch.launch import CannotRecord, Launch, new_run
from scripts.proxy.settings import Recording

_NO_CALLS = ("--version", "-v", "-V", "--help", "-h")


def shell_commands(agent: Agent, owns_arguments: bool, pid: int, command: list[str]) -> Iterator[str]:
    """`pid` is the wrapper's, which the agent keeps. A process wrapper must not touch the arguments."""
    outer = OuterRun.of(os.environ)
    if outer and not outer.always_on:  # inside `cacheprof run`, its options and labels hold
        recording, run_id, always_on = outer.recording, outer.id, None
    else:
        config = chosen_config()
        recording = Recording(str(ledger_path()), str(config) if config else None)
        run_id, always_on = new_run(pid).id, agent.command
    launch = Launch(recording, agent, command)
    yield from _exports(launch.environment(run_id, always_on))
    if not owns_arguments:
        return
    launch.outrank_settings(always_on)
    if agent.daemon and agent.daemon.bypass_flag and (not always_on or _has_unrecorded_daemon(agent)):
        launch.bypass_daemon()
    yield from map(_warning, launch.notes)
    added = launch.command[: len(launch.command) - len(command) + 1]
    yield f'shift; set -- {shlex.join(added)} "$@"'


def _has_unrecorded_daemon(agent: Agent) -> bool:
    from scripts.launch.daemons import running_daemons  # psutil is slow to import

    return not all(daemon.is_recorded for daemon in running_daemons(agent))


def _exports(wanted: Mapping[str, str]) -> Iterator[str]:
    yield from (f"unset {name}" for name in os.environ.keys() - wanted.keys())
    yield from (f"export {name}={shlex.quote(it)}" for name, it in wanted.items() if os.environ.get(name) != it)


def _warning(message: str) -> str:
    return f"printf '%s\\n' {shlex.quote(safe(f'cacheprof: {message}'))} >&2"


def main(name: str, role: str, pid: str, *command: str) -> None:
    if not is_always_on(name) or (len(command) == 2 and command[1] in _NO_CALLS):
        return
    try:
        lines = list(shell_commands(AGENTS[name], role == "command", int(pid), list(command)))
    except (CannotRecord, UserError, OSError) as reason:
        lines = [_warning(f"not recording: {reason}")] if role == "command" else []
    sys.stdout.buffer.write(os.fsencode("\n".join(lines)))


if __name__ == "__main__":
    main(*sys.argv[1:])
