"""Runs the agent as if the shell had: the terminal, the signals and the exit status are its own."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_child(command: Sequence[str], environment: Mapping[str, str]) -> int:
    child = subprocess.Popen(command, env=environment, close_fds=False)

    def forward(number: int, _: object) -> None:
        if number not in _FROM_KEYBOARD or not _in_foreground():  # there the terminal has told it already
            child.send_signal(number)

    usual = {number: signal.signal(number, forward) for number in _FORWARDED}
    try:
        status = child.wait()
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _in_foreground() -> bool:
    with suppress(OSError), Path("/dev/tty").open("rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def project_and_branch() -> tuple[str, str]:
    return Path(_git("rev-parse", "--show-toplevel") or Path.cwd()).name, _git("branch", "--show-current")


def _git(*arguments: str) -> str:
    with suppress(OSError):
        return subprocess.run(["git", *arguments], capture_output=True, text=True, errors="replace").stdout.strip()
    return ""
