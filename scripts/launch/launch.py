"""Works out how to start one agent behind the proxy. `cacheprof run` and the always-on wrappers share it."""

import json
import os
import re
import secrets
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ledger.errors import UserError
from ledger.recording.projects import project_and_branch, storable
from ledger.storage.paths import replace_file
from scripts.launch import environment
from scripts.launch.agent_settings import AgentSettings
from scripts.launch.agents import Agent
from scripts.launch.environment import NETWORK_VARIABLES, OUTER_RUN, OuterRun
from scripts.launch.trust import Trust
from scripts.proxy.client import ProxyClient
from scripts.proxy.routes import Upstream, UserProxies
from scripts.proxy.runs import ANY_RUN, NO_RUN, RUN_ID, Run, user_name
from scripts.proxy.settings import ProxySettings, Recording, password

_HELP_SECONDS = 5
# Any wrapper makes Claude Code replace a daemon that was started without one. This one cannot go missing.
_HARMLESS_WRAPPER = "/usr/bin/env"


class CannotRecord(Exception):
    """Recording would take the agent off its route, so it must run as it is."""


def new_run(pid: int, tag: str = "") -> Run:
    try:
        project, branch = project_and_branch(str(Path.cwd()))
    except FileNotFoundError:  # the folder has been deleted
        project = branch = None
    run = Run(secrets.token_hex(8), pid, os.getsid(pid), project, branch, storable(tag) or None)
    run.save()
    return run


class Launch:
    def __init__(self, recording: Recording, agent: Agent | None, command: Sequence[str]) -> None:
        self.command, self.notes = list(command), list[str]()
        self._recording, self._agent = recording, agent
        self._own = environment.users_own(os.environ)
        self._settings = AgentSettings(agent, command, self._own)
        for name, path in self._settings.untrusted.items():
            if name in NETWORK_VARIABLES and name.upper() != "NO_PROXY":  # which names nobody new
                raise CannotRecord(f"{path} sets {name}, and this folder is not known to be trusted.")
        if agent and agent.ca_variable in self._settings.variables:
            raise CannotRecord(f"{agent.command}'s own settings set {agent.ca_variable}, so it would not trust our CA.")
        self._routes = self._users_routes()
        local = environment.ollama_urls(self._variables) if agent is None or agent.finds_ollama else []
        self._gateways = environment.gateways(self._variables, [*self._settings.base_urls, *local])
        if self._routes.http_proxy and any(gateway.scheme == "http" for gateway in self._gateways):
            _check_chainable(self._routes.http_proxy)
        self._trust = Trust(self._own, self._settings.variables)
        urls = [gateway.url for gateway in self._gateways]
        self.proxy = ProxyClient(ProxySettings(recording, self._routes, urls, self._trust.for_proxy()), self._own)

    @property
    def _variables(self) -> dict[str, str]:
        """As the agent will have them once it has read its settings."""
        if self._agent and self._agent.settings_beat_environment:
            return self._own | self._settings.variables
        return self._settings.variables | self._own

    def _users_routes(self) -> UserProxies:
        routes = UserProxies.of(self._variables)
        https_proxy, http_proxy = map(_unrecorded_if_ours, (routes.https_proxy, routes.http_proxy))
        if chained := https_proxy or http_proxy:
            _check_chainable(chained)
        return routes._replace(https_proxy=https_proxy, http_proxy=http_proxy)

    def environment(self, run_id: str, always_on: str | None = None) -> dict[str, str]:
        """Starts the proxy if need be. `always_on` is the agent whose wrapper is asking."""
        self.welcome = self.proxy.begin(None if always_on else run_id)
        if self.welcome.config_error and not always_on:
            raise UserError(self.welcome.config_error)
        if self.welcome.config_error:
            self.notes.append(f"recording without your config's changes: {self.welcome.config_error}")
        changes = self._proxy_variables(user_name(run_id, always_on)) | self._trust.for_agent(self.welcome.authority)
        changes[RUN_ID] = run_id
        if not self._starts_agent:  # Node 22 warns about this at every start, and the agents do not need it
            changes["NODE_USE_ENV_PROXY"] = self._own.get("NODE_USE_ENV_PROXY", "1")
        daemon = self._agent and self._agent.daemon
        if daemon and daemon.wrapper_variable and not self._settings.may_have_wrapper:
            changes[daemon.wrapper_variable] = self._variables.get(daemon.wrapper_variable) or _HARMLESS_WRAPPER
        undo = {name: (self._own.get(name), value) for name, value in changes.items()}
        return self._own | changes | {OUTER_RUN: OuterRun(run_id, always_on, self._recording, undo).encode()}

    def _proxy_variables(self, user: str) -> dict[str, str]:
        url = f"http://{user}:{password()}@127.0.0.1:{self.welcome.port}"
        return environment.proxy_variables(url, self._routes, self._gateways, self.welcome)

    def outrank_settings(self, always_on: str | None = None) -> None:
        """For an agent whose settings would undo our variables."""
        agent, ours = self._agent, self._proxy_variables(user_name(ANY_RUN, always_on))
        undone = _undone_by(self._settings.variables, ours) if agent and agent.settings_beat_environment else []
        if not (agent and undone):
            return
        # Behind a flag, a subcommand such as `stop` would be sent to the model as a prompt.
        may_be_subcommand = re.fullmatch(r"[a-z][a-z-]*", "".join(self.command[1:2]))
        if agent.settings_flag and self._starts_agent and not (self._settings.has_settings_flag or may_be_subcommand):
            path = self.proxy.folder.agent_settings(always_on)
            replace_file(path, json.dumps({"env": ours}).encode())
            self.command[1:1] = [agent.settings_flag, str(path)]
        else:
            self.notes.append(f"{agent.command}'s own settings set {undone[0]}, so its calls may go unrecorded.")

    def bypass_daemon(self) -> None:
        """In a daemon, the session would be under whichever environment started that."""
        daemon = self._agent and self._agent.daemon
        if not (daemon and daemon.bypass_flag and self._starts_agent):
            return
        if any(argument.partition("=")[0] in daemon.no_bypass_with for argument in self.command[1:]):
            return
        with suppress(OSError, subprocess.TimeoutExpired):  # an older version has neither a daemon nor the flag
            usage = subprocess.run(
                [self.command[0], "--help"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_HELP_SECONDS
            )
            if daemon.bypass_flag.encode() in usage.stdout:
                self.command.insert(1, daemon.bypass_flag)

    @property
    def _starts_agent(self) -> bool:
        """Directly, so that the arguments are the agent's own."""
        return self._agent is not None and Path(self.command[0]).name == self._agent.command


def _check_chainable(proxy: str) -> None:
    try:
        Upstream.parse(proxy)
    except UserError as error:
        raise CannotRecord(str(error)) from None


def _unrecorded_if_ours(url: str) -> str:
    """Inside a run whose other variables were lost, our own proxy looks like the user's."""
    _, ours, address = url.partition(f":{password()}@")
    return f"http://{NO_RUN}{ours}{address}" if ours else url


def _undone_by(settings: Mapping[str, str], ours: Mapping[str, str]) -> list[str]:
    """The agents prefer a proxy variable in lower case, but heed NO_PROXY in both."""
    undone = [name for name in ("https_proxy", "http_proxy") if name in settings and name in ours]
    if set(UserProxies.of(settings).exceptions) - set(ours["NO_PROXY"].split(",")):
        undone.append("NO_PROXY")
    return undone
