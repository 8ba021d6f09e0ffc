"""The project and branch that a folder belongs to."""

import os
import subprocess
from contextlib import suppress

_GIT_SECONDS = 2  # a folder on a dead network mount must not hold anything up


def project_and_branch(folder: str) -> tuple[str | None, str | None]:
    """The project is the name of the git checkout, or else of the folder."""
    root = _git(folder, "rev-parse", "--show-toplevel") or storable(folder)
    return root.rstrip("/").rpartition("/")[2] or None, _git(folder, "branch", "--show-current") or None


def storable(name: str) -> str:
    """A file name or an argument need not be UTF-8, but a column must."""
    return os.fsencode(name).decode(errors="replace")


def _git(folder: str, *arguments: str) -> str:
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        command = ["git", "-C", folder, *arguments]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS)
        return result.stdout.decode(errors="replace").strip()
    return ""
