"""A run: one start of an agent, and the labels for its calls. Its id is the user name in the proxy's URL."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from ledger.storage.paths import data_folder, make_private, replace_file

RUN_ID = "CACHEPROF_RUN_ID"
ANY_RUN = "cacheprof"  # the user name in a file that several runs share
NO_RUN = "unrecorded"  # the user name of another of our proxies, which records the call itself

_KEPT_SECONDS = 7 * 86_400  # a job that outlives its run by more than this loses its labels


class Run(NamedTuple):
    id: str
    pid: int
    terminal_session: int  # as in getsid(2); a daemon starts one of its own
    project: str | None
    git_branch: str | None
    tag: str | None

    def save(self) -> None:
        replace_file(make_private(_folder()) / self.id, json.dumps(self._asdict()).encode())

    @classmethod
    def load(cls, run_id: str) -> Self | None:
        with suppress(OSError, ValueError, TypeError):
            return cls(**json.loads((_folder() / Path(run_id).name).read_bytes()))
        return None

    @property
    def is_alive(self) -> bool:
        with suppress(OSError):
            os.kill(self.pid, 0)
            return True
        return False


def _folder() -> Path:
    return data_folder() / "runs"


def forget_old_runs() -> None:
    for path in _folder().glob("*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                run = Run.load(path.name)
                if not (run and run.is_alive):
                    path.unlink()


def user_name(run_id: str, always_on_agent: str | None) -> str:
    return f"{run_id}.{always_on_agent}" if always_on_agent else run_id


def read_user_name(user: str) -> tuple[str, str]:
    """The run's id, and the agent whose wrapper started it, if one did."""
    run_id, _, agent = user.partition(".")
    return run_id, agent
