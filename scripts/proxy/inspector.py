"""Chooses the connections that mitmproxy gets, and labels their flows with the run that they belong to."""

import asyncio
import json
from contextlib import suppress
from typing import cast

import psutil
from mitmproxy import ctx, http
from mitmproxy.proxy.mode_servers import ServerInstance
from msgspec.structs import asdict

from addons import flows
from classifier.dialects import find_endpoint
from classifier.sellers import provider_at
from classifier.tables import matches_host
from classifier.values import Labels
from scripts.always_on.edits import is_always_on
from scripts.launch.agents import AGENTS
from scripts.proxy.callers import Caller, Callers
from scripts.proxy.client_certificates import Prober
from scripts.proxy.peers import Peer
from scripts.proxy.relay import Connection, Dialler
from scripts.proxy.routes import Upstream
from scripts.proxy.runs import NO_RUN, Run, read_user_name
from scripts.proxy.settings import Gateway, ProxySettings
from scripts.proxy.wire import Head, Incoming

_MAX_UNREAD_HOSTS = 100


class Unread:
    """The hosts that one run's connections were tunnelled to. They stay in memory."""

    def __init__(self) -> None:
        self.other: set[str] = set()
        self.want_certificates: set[str] = set()


class Inspector:
    name = "cacheprof_inspector"

    def __init__(self, settings: ProxySettings, port: int) -> None:
        self.unread: dict[str, Unread] = {}  # by the id of each run whose launcher is waiting
        self._settings = settings
        self._gateways = {(it.host, it.port): it for it in map(Gateway.parse, settings.gateways)}
        self._prober = Prober(Dialler(settings.trusted_cas))
        self._callers = Callers(port)
        self._identified: dict[object, asyncio.Future[Caller]] = {}  # by the client's address

    # The gate's side

    async def wants(self, head: Head, via: Upstream | None, peer: Peer) -> bool:
        run_id, agent = read_user_name(peer.user)
        if run_id == NO_RUN or (agent and not is_always_on(agent)):  # a daemon can outlast `cacheprof off`
            return False
        unread = self.unread.get(run_id) or Unread()
        if not self._is_llm_host(head.host, head.port):
            if len(unread.other) < _MAX_UNREAD_HOSTS:
                unread.other.add(head.host)
            return False
        if head.method != "CONNECT":
            is_socket = head.header("upgrade").lower() == "websocket"
            return find_endpoint("POST" if is_socket else head.method, head.path.partition("?")[0]) is not None
        if self._may_want_certificate(head) and await self._prober.wants_certificate(head.host, head.port, via):
            unread.want_certificates.add(head.host)
            return False
        return True

    async def inspect(self, incoming: Incoming, client: Connection, via: Upstream | None, peer: Peer) -> None:
        mode = f"upstream:{via.url}" if via else "regular"
        proxy = ServerInstance.make(mode, ctx.master.addons.get("proxyserver"))  # type: ignore[var-annotated]
        address = client.writer.get_extra_info("peername")
        self._identified[address] = asyncio.get_running_loop().run_in_executor(None, self._callers.identify, peer)
        try:
            await proxy.handle_stream(cast(asyncio.StreamReader, incoming), client.writer)
        finally:
            self._identified.pop(address, None)

    def _is_llm_host(self, host: str, port: int) -> bool:
        """A base URL names one port, and the same host may serve anything on another."""
        config = ctx.master.addons.get("cacheprof_options").config
        if provider_at(host) or (host, port) in self._gateways:
            return True
        return matches_host(host, (*config.own_hosts, *self._settings.recording.hosts))

    def _may_want_certificate(self, head: Head) -> bool:
        gateway = self._gateways.get((head.host, head.port))
        if self._settings.recording.simulate:
            return False
        return not provider_at(head.host) and (gateway is None or gateway.scheme == "https")

    # mitmproxy's hooks

    def running(self) -> None:
        ctx.master.addons.get("cacheprof_keepwarm").has_left = _has_left

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        via = self._settings.routes.for_tunnel(flow.request.host, flow.request.port)
        if via and via.authorization:
            flow.request.headers["Proxy-Authorization"] = via.authorization

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.is_replay:
            self._route_replay(flow)
        elif identified := self._identified.get(flow.client_conn.peername):
            run, process = await identified
            labels = Labels(run.project, run.git_branch, run.tag, run.id) if run else Labels()
            flow.metadata |= {flows.LABELS: asdict(labels), flows.PROCESS: process and process.pid}

    def _route_replay(self, flow: http.HTTPFlow) -> None:
        request, user_agent = flow.request, flow.request.headers.get("user-agent", "")
        via = self._settings.routes.for_request(request.scheme == "https", request.host, request.port, user_agent)
        flow.server_conn.via = (via.scheme, (via.host, via.port)) if via else None


def _has_left(flow: http.HTTPFlow, session: str | None) -> bool:
    """Only a run that asked for pings, and is still going, gets them."""
    labels = flows.labels_of(flow)
    run = Run.load(labels.run_id) if labels and labels.run_id else None
    if not (run and run.is_alive):
        return True
    return _current_session(flow.metadata.get(flows.PROCESS)) not in (None, session)


def _current_session(pid: int | None) -> str | None:
    """From the agent's own record, which shows a /clear before the next prompt does."""
    for agent in AGENTS.values():
        if pid and agent.session_file:
            name, key = agent.session_file
            with suppress(psutil.Error, OSError, ValueError, KeyError, TypeError):
                path = agent.home_in(psutil.Process(pid).environ()) / name.format(pid=pid)
                return str(json.loads(path.read_bytes())[key])
    return None
