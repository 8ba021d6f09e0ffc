"""The TTL lever: sets every cache marker to one lifetime, or to the one that the user's history favours."""

import asyncio
import logging
import threading
import time

import msgspec
from mitmproxy import ctx, http
from mitmproxy.addonmanager import Loader

from addons.guard import is_loopback
from addons.lever import Outgoing, Pinned, pull
from addons.options import Options, reject
from classifier.rewrites.ttl import Markers
from classifier.tables import matches_host, provider_at
from classifier.values import Unreadable
from classifier.vocabulary import family

CHOICES = ("off", "1h", "5m", "auto")
PLAN_SECONDS = 600  # how old the plan of `auto` may be


class Ttl:
    name = "cacheprof_ttl"

    def __init__(self, options: Options) -> None:
        self._options = options
        self._pinned = Pinned("ttl")
        self._plan, self._planned_at, self._planning = b"{}", 0.0, threading.Lock()

    def load(self, loader: Loader) -> None:
        loader.add_option("cacheprof_ttl", str, "off", "Rewrite the TTL of Claude's cache markers.", choices=CHOICES)

    def configure(self, updated: set[str]) -> None:
        if ctx.options.cacheprof_ttl not in CHOICES:
            reject(f"cacheprof_ttl: must be one of {', '.join(CHOICES)}", updated)
        if {"cacheprof_ttl", "cacheprof_ledger"} & set(updated):
            self.refresh_plan()

    async def request(self, flow: http.HTTPFlow) -> None:
        if ctx.options.cacheprof_ttl == "off":
            return
        if time.monotonic() - self._planned_at > PLAN_SECONDS:
            self._planned_at = time.monotonic()
            asyncio.get_running_loop().run_in_executor(None, self.refresh_plan)  # no request waits for it
        await pull("ttl", self._rewrite, flow, self._options)

    def refresh_plan(self) -> None:
        """Sessions that are under way keep the plan that they began with."""
        if ctx.options.cacheprof_ttl != "auto":
            return
        from ledger.findings.policies import ttl_plan  # DuckDB stays out of the proxy otherwise

        # An error logged during the start would stop the proxy.
        with self._planning, self._options.faults.survive("choose TTLs from the ledger", logging.WARNING):
            self._planned_at = time.monotonic()
            self._plan = msgspec.json.encode(ttl_plan(self._options.ledger))

    def _rewrite(self, outgoing: Outgoing) -> None:
        if (ttl := self._wanted(outgoing)) is None:
            return
        markers = Markers(outgoing.body, outgoing.endpoint.dialect)
        request = markers.request
        if all(marker.ttl == ttl for marker in request.markers):
            return
        if not self._options.tables.cache_rules(outgoing.endpoint.model or request.model).takes_ttl:
            raise Unreadable("its model is not known to take a TTL")
        if not self._takes_ttl(outgoing.flow.request.pretty_host):
            raise Unreadable("its host is not in ttl_hosts")
        outgoing.send_instead(markers.with_ttl(ttl), [f"ttl={ttl}"], request.markers)

    def _wanted(self, outgoing: Outgoing) -> str | None:
        ttl: str = ctx.options.cacheprof_ttl
        if ttl != "auto":
            return ttl
        pinned = self._pinned.choice(outgoing, self._options.ledger, self._plan)
        plan = msgspec.json.decode(pinned or b"{}", type=dict[str, dict[str, str]])
        return plan.get(outgoing.identity.harness, {}).get(family(outgoing.identity.kind))

    def _takes_ttl(self, host: str) -> bool:
        if provider := provider_at(host):
            return provider.takes_ttl
        return is_loopback(host) or matches_host(host, self._options.config.ttl_hosts)
