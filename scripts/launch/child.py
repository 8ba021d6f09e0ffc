"""Runs the agent as if the shell had: the terminal, the signals and the exit status are its own."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from scripts.launch.agents import wrappers_folder

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def path_without_wrappers() -> str:
    folders = (folder for folder in os.get_exec_path() if Path(folder) != wrappers_folder())
    return os.pathsep.join(folders)


def run_child(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Afterwards these signals are ignored: one that was meant for the agent must not replace its status."""
    child = subprocess.Popen(command, env=environment, close_fds=False)

    def forward(number: int, _: object) -> None:
        if number not in _FROM_KEYBOARD or not _in_foreground():  # there the terminal has told it already
            child.send_signal(number)

    for number in _FORWARDED:
        signal.signal(number, forward)
    status = child.wait()
    for number in _FORWARDED:
        signal.signal(number, signal.SIG_IGN)
    return status


def exit_as(status: int) -> NoReturn:
    """A shell stops its script only if the command died of the interrupt, and not if it exited with 130."""
    if status == -signal.SIGINT:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    sys.exit(status if status >= 0 else 128 - status)


def _in_foreground() -> bool:
    with suppress(OSError), Path("/dev/tty").open("rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
