"""The offer of `cacheprof status` as Claude Code's status line. One that the user has is never replaced."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ledger.storage.paths import data_folder
from scripts.always_on import wrappers
from scripts.always_on.edits import REFRESH_SECONDS, FileEdit
from scripts.launch.agent_settings import read_settings
from scripts.launch.agents import AGENTS, Agent

_KEY = "statusLine"


class Offer(NamedTuple):
    edits: Sequence[FileEdit] = ()
    is_accepted: bool = False  # on an earlier day, so that the edits only bring it up to date
    obstacle: str | None = None


def status_line_offer(agents: Sequence[Agent]) -> Offer:
    claude = AGENTS["claude"]
    if claude not in agents or not claude.user_settings:
        return Offer()
    path, script_path = claude.home_in(os.environ) / claude.user_settings, data_folder() / "status-line"
    quoted = shlex.quote(str(script_path))
    script = FileEdit("script", str(script_path), wrappers.status_script(), agent=claude.command)
    setting = FileEdit("status_line", str(path), f"[ ! -x {quoted} ] || {quoted}", _KEY, claude.command)
    if setting.is_in_place:
        return Offer([] if script.is_in_place else [script], is_accepted=True)
    if obstacle := _obstacle(path):
        return Offer(obstacle=obstacle)
    return Offer([script, setting])


def _obstacle(path: Path) -> str | None:
    if not path.exists():
        return None
    settings = read_settings(path)
    if not isinstance(settings, dict):
        return f"{path} is not a JSON object, so no status line is added."
    if _KEY in settings:
        return _about_their_own(settings[_KEY])
    return None if os.access(path, os.W_OK) else f"{path} is read-only, so no status line is added."


def _about_their_own(line: object) -> str:
    if not isinstance(line, dict) or "cacheprof status" not in str(line.get("command")):
        return "Your own status line stays. Its script can pass its input on to `cacheprof status`."
    if "refreshInterval" in line:
        return "Your own status line stays."
    return f'Your own status line stays, but runs a turn behind. Add "refreshInterval": {REFRESH_SECONDS} to it.'
