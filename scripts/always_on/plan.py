"""Which edits make an agent always recorded on this machine."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import platformdirs

from ledger.storage.paths import data_folder
from scripts.always_on import wrappers
from scripts.always_on.edits import FileEdit, applied_edits
from scripts.launch.agent_settings import AgentSettings, read_settings
from scripts.launch.agents import Agent, wrappers_folder

_EDITORS = ("Code", "Code - Insiders", "VSCodium", "Cursor", "Windsurf")
_REMOTE_EDITORS = (".vscode-server", ".cursor-server")
_BASH_LOGIN_FILES = (".bash_profile", ".bash_login", ".profile")  # it reads the first that exists
_NOTE = "# added by `cacheprof on`"


class Plan:
    def __init__(self, agents: Sequence[Agent]) -> None:
        self.obstacles: list[str] = []
        self._ours = {(it.edit.path, it.edit.key) for it in applied_edits() if it.edit.is_in_place}
        wanted = [*(edit for agent in agents for edit in self._edits_for(agent)), *_path_lines()]
        self.edits = [edit for edit in wanted if not self._is_done(edit) and self._can_write(edit)]

    def _is_done(self, edit: FileEdit) -> bool:
        return edit.is_in_place and (edit.kind != "command" or (edit.path, edit.key) in self._ours)

    def _edits_for(self, agent: Agent) -> Iterator[FileEdit]:
        name, daemon = agent.command, agent.daemon
        yield FileEdit("command", str(wrappers_folder() / name), wrappers.command_wrapper(agent), agent=name)
        if daemon and daemon.wrapper_setting and agent.user_settings:
            wrapper, settings = data_folder() / f"wrap-{name}", agent.home_in(os.environ) / agent.user_settings
            setting = FileEdit("setting", str(settings), wrappers.if_present(wrapper), daemon.wrapper_setting, name)
            if self._is_free(setting, is_set_elsewhere=AgentSettings(agent, [], os.environ).may_have_wrapper):
                yield from (FileEdit("script", str(wrapper), wrappers.process_wrapper(agent), agent=name), setting)
        for settings in _editor_settings() if agent.editor_setting else ():
            wrapper = settings.with_name(f"cacheprof-{name}")  # here it outlasts our data folder
            setting = FileEdit("setting", str(settings), str(wrapper), agent.editor_setting or "", name)
            if self._is_free(setting):
                yield from (FileEdit("script", str(wrapper), wrappers.process_wrapper(agent), agent=name), setting)

    def _is_free(self, edit: FileEdit, is_set_elsewhere: bool = False) -> bool:
        """Another wrapper may be a company's rule, so it is never replaced."""
        if edit.is_in_place or (edit.path, edit.key) in self._ours:
            return True
        settings = read_settings(Path(edit.path)) if Path(edit.path).exists() else {}
        if not isinstance(settings, dict):
            self.obstacles.append(f"{edit.path} is not a JSON object, so {edit.key} is not set there.")
        elif edit.key in settings or is_set_elsewhere:
            self.obstacles.append(f"{edit.key} is set already, and stays. What it starts may go unrecorded.")
        else:
            return True
        return False

    def _can_write(self, edit: FileEdit) -> bool:
        if os.access(edit.path, os.W_OK) or not Path(edit.path).exists():
            return True
        self.obstacles.append(f"{edit.path} is read-only. To do it yourself: {describe(edit)}")
        return False


def describe(edit: FileEdit) -> str:
    if edit.kind in ("command", "script"):
        return f"a wrapper that starts the proxy and then {edit.agent}"
    return f"the line {edit.text}" if edit.kind == "line" else f"the setting {edit.key}, which names a wrapper"


def _path_lines() -> Iterator[FileEdit]:
    """At the end of each start-up file, after whatever else it puts on the PATH."""
    home, shell = Path.home(), Path(os.environ.get("SHELL", "bash")).name
    folder = shlex.quote(str(wrappers_folder()))
    zshrc = Path(os.environ.get("ZDOTDIR") or home, ".zshrc")
    fish = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "fish", "config.fish")
    files = []
    if shell not in ("zsh", "fish") or (home / ".bashrc").exists():
        login = next((home / name for name in _BASH_LOGIN_FILES if (home / name).exists()), home / ".profile")
        files += [home / ".bashrc", login]
    if shell == "zsh" or zshrc.exists():
        files.append(zshrc)
    for path in {path.resolve(): path for path in files}.values():  # one is often a link to another
        yield FileEdit("line", str(path), f'export PATH={folder}:"$PATH"  {_NOTE}')
    if shell == "fish" or fish.exists():
        yield FileEdit("line", str(fish), f"set --global --export PATH {folder} $PATH  {_NOTE}")


def _editor_settings() -> Iterator[Path]:
    folders = [platformdirs.user_config_path(editor) / "User" for editor in _EDITORS]
    folders += [Path.home() / editor / "data" / "Machine" for editor in _REMOTE_EDITORS]
    return (folder / "settings.json" for folder in folders if folder.is_dir())
