"""Reads what an agent's own settings say about its network: variables and base URLs."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from scripts.launch.agents import Agent, Keys, SettingsFile


class AgentSettings:
    def __init__(self, agent: Agent | None, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        self.variables: dict[str, str] = {}
        self.base_urls: list[str] = []
        # A cloned project could name a proxy that steals keys, so its word counts only once the user trusts it.
        self.untrusted: dict[str, Path] = {}  # each variable, and the file that sets it
        self.may_have_wrapper = False  # of the user's own, or of their company's
        self.has_settings_flag = False
        if agent:
            self._agent, self._arguments, self._environment = agent, arguments, environment
            self._read_all()

    def _read_all(self) -> None:
        agent = self._agent
        places = {"home": glob.escape(str(agent.home_in(self._environment))), "project": "."}
        for file in agent.settings:
            for name in sorted(glob.glob(file.path.format(**places))):  # noqa: PTH207
                is_users_own = not file.path.startswith("{project}") or Path().samefile(Path.home())
                self._take(file, Path(name), read_settings(Path(name)), is_users_own)
        if given := self._flag_value():
            self.has_settings_flag = True
            content = _parse(given, ".json") if given.lstrip().startswith("{") else read_settings(Path(given))
            self._take(agent.settings[0], Path(given), content, is_users_own=True)

    def _take(self, file: SettingsFile, path: Path, content: Any, is_users_own: bool) -> None:
        wrapper_key = self._agent.daemon and self._agent.daemon.wrapper_setting
        self.may_have_wrapper |= content is None or any(_values_at(content, (wrapper_key or "",)))
        self.base_urls += [url for keys in file.base_urls for url in _values_at(content, keys) if isinstance(url, str)]
        found = next(_values_at(content, file.variables), None) if file.variables is not None else None
        if not (isinstance(found, dict) and found):
            return
        variables = {name: str(value) for name, value in found.items() if value is not None}
        self.variables |= variables
        if not (is_users_own or self._trusts_project()):
            self.untrusted |= dict.fromkeys(variables, path)

    def _flag_value(self) -> str | None:
        flag, value = self._agent.settings_flag, None
        for argument, following in zip(self._arguments, [*self._arguments[1:], None], strict=False):
            if flag and argument == flag:
                value = following
            elif flag and argument.startswith(f"{flag}="):
                value = argument.removeprefix(f"{flag}=")
        return value

    def _trusts_project(self) -> bool:
        agent = self._agent
        if set(agent.trusts_with) & set(self._arguments):
            return True
        if agent.trusted_folders is None:
            return False
        name, keys = agent.trusted_folders
        record = read_settings(Path(self._environment.get(agent.home_variable or "") or Path.home(), name))
        return any(_values_at(record, tuple(key.format(folder=os.path.realpath(".")) for key in keys)))


def read_settings(path: Path) -> Any:
    """None for a file that we cannot read. The agent will have its own say about that."""
    try:
        if path.suffix == ".plist":
            import plistlib

            return plistlib.loads(path.read_bytes())
        return _parse(path.read_text("utf-8-sig"), path.suffix or path.name) if path.is_file() else None
    except Exception:  # each parser has errors of its own
        return None


def _parse(text: str, kind: str) -> Any:
    """Each parser is imported only if its format is met, to keep the start quick."""
    try:
        if kind == ".toml":
            import tomllib

            return tomllib.loads(text)
        if kind == ".yml":
            import yaml

            return yaml.load(text, yaml.CSafeLoader) or {}
        if kind == ".env":
            import io

            import dotenv

            return dotenv.dotenv_values(stream=io.StringIO(text))
        import pyjson5

        return pyjson5.decode(text) if text.strip() else {}
    except Exception:  # each has errors of its own
        return None


def _values_at(content: Any, keys: Keys) -> Iterator[Any]:
    if not keys:
        yield content
    elif isinstance(content, dict):
        for name, value in content.items():
            if keys[0] in ("*", name):
                yield from _values_at(value, keys[1:])
