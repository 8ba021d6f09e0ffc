"""What differs by agent when we start one. It is Python and not YAML so that reading it adds nothing to a start."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ledger.storage.paths import data_folder

type Keys = tuple[str, ...]  # the way to a value in a file; `*` stands for every key


class SettingsFile(NamedTuple):
    path: str  # may start with {home}, the agent's own folder, or {project}, the working folder
    variables: Keys | None = None  # where it sets environment variables; () for a .env file
    base_urls: tuple[Keys, ...] = ()


class Daemon(NamedTuple):
    """A process that keeps the environment of whoever started it, and serves every terminal."""

    command_line: str  # a pattern
    restart: str  # what the user can type to replace it
    helpers: tuple[str, ...] = ()  # the command lines of its processes that can outlive it
    bypass_flag: str | None = None  # keeps a session out of it
    no_bypass_with: tuple[str, ...] = ()  # the arguments beside which the agent refuses that flag
    wrapper_variable: str | None = None  # a program through which the agent starts it
    wrapper_setting: str | None = None  # the same, as a key of `user_settings`


class Agent(NamedTuple):
    command: str
    harness: str  # its name in the ledger
    home: str = "~"
    home_variable: str | None = None
    settings: tuple[SettingsFile, ...] = ()  # a later file overrides an earlier one
    user_settings: str | None = None
    settings_beat_environment: bool = False
    ca_variable: str | None = None  # one that its settings can take over, and that nothing of ours outranks
    settings_flag: str | None = None  # names one more settings file, which beats all of the user's
    trusted_folders: tuple[str, Keys] | None = None  # the file, and the way to a folder's flag in it
    trusts_with: tuple[str, ...] = ()  # the arguments with which it trusts any folder
    session_file: tuple[str, str] | None = None  # the file that names a process's session, and its key
    editor_setting: str | None = None  # a program through which its VS Code extension starts it
    finds_ollama: bool = True  # without being given a base URL
    daemon: Daemon | None = None

    def home_in(self, environment: Mapping[str, str]) -> Path:
        return Path(environment.get(self.home_variable or "") or self.home).expanduser()


_ENV, _DOTENV = ("env",), ()
_OPENCODE_URLS = (("provider", "*", "options", "baseURL"),)
_AIDER_URLS = (("openai-api-base",),)

_ROWS = (
    Agent(
        "claude",
        "claude-code",
        home="~/.claude",
        home_variable="CLAUDE_CONFIG_DIR",
        settings=(
            SettingsFile("{home}/settings.json", _ENV),
            SettingsFile("{project}/.claude/settings.json", _ENV),
            SettingsFile("{project}/.claude/settings.local.json", _ENV),
            SettingsFile("{home}/remote-settings.json", _ENV),
            SettingsFile("/etc/claude-code/managed-settings.json", _ENV),
            SettingsFile("/etc/claude-code/managed-settings.d/*.json", _ENV),
            SettingsFile("/Library/Application Support/ClaudeCode/managed-settings.json", _ENV),
            SettingsFile("/Library/Managed Preferences/com.anthropic.claudecode.plist", _ENV),
        ),
        user_settings="settings.json",
        settings_beat_environment=True,
        settings_flag="--settings",
        trusted_folders=(".claude.json", ("projects", "{folder}", "hasTrustDialogAccepted")),
        trusts_with=("-p", "--print"),
        session_file=("sessions/{pid}.json", "sessionId"),
        finds_ollama=False,
        editor_setting="claudeCode.claudeProcessWrapper",
        daemon=Daemon(
            r"claude\S* daemon run\b",
            restart="claude daemon stop --any --keep-workers",
            helpers=(r"claude\S* (--)?bg-(pty-host|spare) ",),
            wrapper_variable="CLAUDE_CODE_PROCESS_WRAPPER",
            wrapper_setting="processWrapper",
        ),
    ),
    Agent(
        "codex",
        "codex",
        home="~/.codex",
        home_variable="CODEX_HOME",
        settings=(
            SettingsFile(
                "{home}/*config.toml",
                base_urls=(("openai_base_url",), ("chatgpt_base_url",), ("model_providers", "*", "base_url")),
            ),
            SettingsFile("{home}/.env", _DOTENV),
        ),
        settings_beat_environment=True,
        daemon=Daemon(
            r"codex app-server .*--listen unix://",
            restart="codex app-server daemon restart",
            bypass_flag="--no-daemon",
            no_bypass_with=("--no-daemon", "--remote", "--cloud", "agents", "queue", "remote-control", "app-server"),
        ),
    ),
    Agent(
        "opencode",
        "opencode",
        home="~/.config",
        home_variable="XDG_CONFIG_HOME",
        settings=(
            SettingsFile("{home}/opencode/opencode.json*", base_urls=_OPENCODE_URLS),
            SettingsFile("{project}/opencode.json*", base_urls=_OPENCODE_URLS),
        ),
    ),
    Agent(
        "pi",
        "pi",
        home="~/.pi/agent",
        home_variable="PI_CODING_AGENT_DIR",
        settings=(SettingsFile("{home}/models.json", base_urls=(("providers", "*", "baseUrl"),)),),
    ),
    Agent(
        "gemini",
        "gemini-cli",
        home_variable="GEMINI_CLI_HOME",
        finds_ollama=False,
        settings=(SettingsFile("{home}/.gemini/.env", _DOTENV), SettingsFile("{project}/.gemini/.env", _DOTENV)),
    ),
    Agent(
        "aider",
        "aider",
        settings=(
            SettingsFile("{home}/.aider.conf.yml", base_urls=_AIDER_URLS),
            SettingsFile("{project}/.aider.conf.yml", base_urls=_AIDER_URLS),
            SettingsFile("{home}/.env", _DOTENV),
            SettingsFile("{project}/.env", _DOTENV),
        ),
        ca_variable="SSL_CERT_FILE",
        settings_beat_environment=True,
    ),
    Agent(
        "cline",
        "cline",
        home="~/.cline",
        home_variable="CLINE_DIR",
        settings=(
            SettingsFile("{home}/data/settings/providers.json", base_urls=(("providers", "*", "settings", "baseUrl"),)),
        ),
    ),
)
_STARTERS = ("sh", "bash", "zsh", "env", "timeout", "nice", "nohup", "npx", "bunx", "pnpm", "uvx")
AGENTS = {agent.command: agent for agent in _ROWS}


def agent_in(command: Sequence[str]) -> Agent | None:
    """The agent that a command line starts, also by way of `npx`, `env` or `sh -c`."""
    if Path(command[0]).name in _STARTERS:
        command = [word for argument in command for word in re.split(r"[\s;&|]+", argument)]
    else:
        command = command[:1]
    names = (Path(word).name.partition("@")[0] for word in command)  # a package may come with a version
    return next(filter(None, map(agent_named, names)), None)


def agent_named(name: str) -> Agent | None:
    """By its command, or by its name in the ledger."""
    return next((agent for agent in _ROWS if name in (agent.command, agent.harness)), None)


def serves_every_terminal(command_line: Sequence[str]) -> bool:
    """Whether a process is an agent's daemon, or one of its helpers."""
    patterns = (pattern for it in _ROWS if it.daemon for pattern in (it.daemon.command_line, *it.daemon.helpers))
    return any(re.search(pattern, " ".join(command_line)) for pattern in patterns)


def wrappers_folder() -> Path:
    """`cacheprof on` puts it on the PATH."""
    return data_folder() / "bin"
