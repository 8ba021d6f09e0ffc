"""The shell scripts that stand in front of an agent. Each ends by running it, whatever has become of cacheprof."""

import json
import shlex
import sys
from pathlib import Path

from ledger.storage.paths import data_folder
from scripts.launch.agents import Agent
from scripts.proxy.runs import RUN_ID

# dash drops the variables that it cannot name, such as exported functions. With -p, bash reads no start-up file.
_SHELL = ["/bin/bash", "-p"] if Path("/bin/bash").exists() else ["/bin/sh"]
_HEADER = f"""\
#!{" ".join(_SHELL)}
# Written by `cacheprof on`. After `cacheprof off`, or without cacheprof, the agent runs as it is.
"""
# This script's folder leaves the PATH, so that neither it nor another wrapper can come back here.
_LEAVE_PATH = """\
cacheprof_rest=$PATH: PATH=
while [ -n "$cacheprof_rest" ]; do
  cacheprof_folder=${cacheprof_rest%%:*} cacheprof_rest=${cacheprof_rest#*:}
  [ "$cacheprof_folder/${0##*/}" -ef "$0" ] || PATH=${PATH:+$PATH:}$cacheprof_folder
done
"""


def command_wrapper(agent: Agent) -> str:
    """Takes the agent's name on the PATH."""
    return f'{_HEADER}{_LEAVE_PATH}set -- {agent.command} "$@"\n{_set_up(agent, "command")}exec "$@"\n'


def process_wrapper(agent: Agent) -> str:
    """Is given the agent's whole command line, by its daemon or by an editor."""
    return f'{_HEADER}[ -z "${RUN_ID}" ] || exec "$@"\n{_set_up(agent, "process")}exec "$@"\n'


def if_present(wrapper: Path) -> str:
    """A wrapper's command as a JSON array. Claude Code would start no background session if the file were gone."""
    return json.dumps([*_SHELL, "-c", 'if [ -x "$0" ]; then exec "$0" "$@"; fi; exec "$@"', str(wrapper)])


def status_script() -> str:
    """The setting names this script, so that it need not change when cacheprof moves."""
    program = f"{_python()} -c 'from scripts.cli import main; main()' status"
    return f"#!/bin/sh\n# Written by `cacheprof on`, and removed by `cacheprof off`.\n{program}\n"


def _python() -> str:
    """With the data folder that `on` had, and blind to the modules of the user's project."""
    return f"XDG_DATA_HOME={shlex.quote(str(data_folder().parent))} {shlex.quote(sys.executable)} -E -P"


def _set_up(agent: Agent, role: str) -> str:
    program = f"{_python()} -m scripts.always_on.prepare {agent.command} {role}"
    return f'cacheprof_set_up=$(exec </dev/null 2>/dev/null; {program} $$ "$@") && eval "$cacheprof_set_up"\n'
