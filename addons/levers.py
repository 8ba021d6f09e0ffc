"""Runs the levers that are switched on. Whatever goes wrong, the request goes out as it came."""

import asyncio
import logging
import sqlite3
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
from mitmproxy import ctx, http
from mitmproxy.addonmanager import Loader

from addons import flows
from addons.choices import SessionChoices
from addons.guard import is_loopback
from addons.options import Options, reject
from classifier.rewrites.pipeline import Outgoing, rewrite, steps_for
from classifier.rewrites.shaping import Shaping, binds_prefix
from classifier.routing.routes import Route, route_for
from classifier.sellers import provider_at
from classifier.tables import matches_host
from classifier.values import KEEPWARM, Unreadable
from classifier.vocabulary import TTL_CHOICES, family
from ledger.errors import UserError

if TYPE_CHECKING:
    from addons.routing.router import Router

_QUICK_BYTES = 2**20  # such a body is rewritten in a millisecond or two, to which a thread would only add
PLAN_SECONDS = 600  # how old the plan of `auto` may be


class Levers:
    name = "cacheprof_levers"

    def __init__(self, options: Options) -> None:
        self._options = options
        self._shapes, self._plans = SessionChoices("shape"), SessionChoices("ttl")
        self._plan, self._planned_at = b"{}", 0.0
        self._has_shaped = False
        self._router: Router | None = None

    def load(self, loader: Loader) -> None:
        loader.add_option("cacheprof_ttl", str, "off", "Rewrite the TTL of Claude's markers.", choices=TTL_CHOICES)

    def configure(self, updated: set[str]) -> None:
        if ctx.options.cacheprof_ttl not in TTL_CHOICES:
            reject(f"cacheprof_ttl: must be one of {', '.join(TTL_CHOICES)}", updated)
        if {"cacheprof_ttl", "cacheprof_ledger"} & set(updated):
            self.refresh_plan()
        if self._options.config.routes and self._router is None:
            from addons.routing.router import Router  # its HTTP client stays out of the proxy otherwise

            self._router = Router(self._options)
        if "cacheprof_ledger" in updated:
            with suppress(UserError, OSError, sqlite3.Error):  # the worker reports a state that cannot be opened
                self._has_shaped = self._shapes.may_be_resumed(self._options.ledger)

    async def request(self, flow: http.HTTPFlow) -> None:
        if flow.is_replay and flows.rewrite_of(flow).routing:  # what happened to it the last time
            del flow.metadata[flows.REWRITE]
        self._has_shaped |= self._options.config.shape.is_on
        is_any_on = ctx.options.cacheprof_ttl != "off" or self._has_shaped or self._options.config.routes
        if not (is_any_on and _is_candidate(flow)):
            return
        if time.monotonic() - self._planned_at > PLAN_SECONDS:
            self._planned_at = time.monotonic()
            asyncio.get_running_loop().run_in_executor(None, self.refresh_plan)  # no request waits for it
        may_read_disk = self._has_shaped or ctx.options.cacheprof_ttl == "auto"
        if (
            may_read_disk
            or "content-encoding" in flow.request.headers
            or len(flow.request.raw_content or b"") > _QUICK_BYTES
        ):
            routed = await asyncio.to_thread(self.apply, flow)  # so that other streams keep flowing
        else:
            routed = self.apply(flow)
        if routed and self._router:
            with self._options.faults.survive("route a call"):
                await self._router.relay(flow, *routed)

    def apply(self, flow: http.HTTPFlow) -> tuple[Outgoing, Route] | None:
        """Runs every lever but the last, which must wait on a server. Returns what that one needs, if it applies."""
        with self._options.faults.survive("apply a lever"):
            try:
                outgoing = self._options.outgoing_of(flow)
                host = flow.request.pretty_host.lower()
                if rewritten := rewrite(outgoing, steps_for(self._shape(outgoing), self._ttl(outgoing, host))):
                    flow.request.content, record = rewritten
                    flows.note_rewrite(flow, record)
                routes = self._options.config.routes
                route = route_for(outgoing.identity, routes) if routes else None
                if route and not outgoing.path.endswith("/messages"):
                    self._skip("it is not in the Messages API", "route")
                elif route and flows.SIMULATED not in flow.metadata:
                    return self._options.outgoing_of(flow) if rewritten else outgoing, route
            except Unreadable as reason:
                self._skip(str(reason), "levers")
        return None

    def refresh_plan(self) -> None:
        """Sessions that are under way keep the plan that they began with."""
        if ctx.options.cacheprof_ttl != "auto":
            return
        from ledger.ledger import Ledger  # DuckDB stays out of the proxy otherwise
        from ledger.queries.policies import ttl_plan

        self._planned_at = time.monotonic()
        # An error logged during the start would stop the proxy.
        surviving = self._options.faults.survive("choose TTLs from the ledger", logging.WARNING)
        with surviving, Ledger(self._options.ledger).calls() as calls:
            self._plan = msgspec.json.encode(ttl_plan(calls))

    def _shape(self, outgoing: Outgoing) -> Shaping | None:
        """A session whose thinking may be bound to the shaped prefix stays shaped, whatever the config says now."""
        wanted, rules = self._options.config.shape, self._options.tables.cache_rules(outgoing.model)
        if not (wanted.is_on or (self._has_shaped and rules.binds_thinking)):
            return None
        proposed = wanted.model_dump_json().encode() if wanted.is_on else b""
        if proposed and binds_prefix(outgoing.request, rules):
            self._skip("its thinking is bound to its prefix, so a resume without cacheprof would fail", "shaping")
            proposed = b""
        chosen = self._shapes.choice(outgoing, self._options.ledger, proposed)
        return Shaping.model_validate_json(chosen) if chosen else None

    def _ttl(self, outgoing: Outgoing, host: str) -> str | None:
        ttl: str | None = ctx.options.cacheprof_ttl
        if ttl == "auto":
            chosen = self._plans.choice(outgoing, self._options.ledger, self._plan)
            plan = msgspec.json.decode(chosen or b"{}", type=dict[str, dict[str, str]])
            ttl = plan.get(outgoing.identity.harness, {}).get(family(outgoing.identity.kind))
        if ttl in (None, "off") or all(marker.ttl == ttl for marker in outgoing.request.markers):
            return None
        if not self._options.tables.cache_rules(outgoing.model).takes_ttl:
            self._skip("its model is not known to take a TTL", "TTL lever")
        elif not self._takes_ttl(host):
            self._skip("its host is not in ttl_hosts", "TTL lever")
        else:
            return ttl
        return None

    def _takes_ttl(self, host: str) -> bool:
        if provider := provider_at(host):
            return provider.takes_ttl
        return is_loopback(host) or matches_host(host, self._options.config.ttl_hosts)

    def _skip(self, reason: str, levers: str) -> None:
        self._options.faults.note(f"left a request alone ({reason})", f"the {levers} did not apply", logging.WARNING)


def _is_candidate(flow: http.HTTPFlow) -> bool:
    """A saved flow has been sent already, and our own ping is a copy of a request that was rewritten."""
    endpoint = flows.endpoint_of(flow)
    if not flow.live or flow.response or endpoint is None or endpoint.kind:
        return False
    return KEEPWARM not in flows.rewrite_of(flow).levers
