"""Answers `cacheprof run`, the wrappers and `doctor`. A question and its answer are each one line of JSON."""

import asyncio
import json
import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from mitmproxy import ctx

from addons import flows
from classifier.sellers import providers
from scripts.proxy.inspector import Inspector, Unread
from scripts.proxy.relay import Connection
from scripts.proxy.settings import ProxySettings

if TYPE_CHECKING:
    from scripts.proxy.life import Life

_CLOSING_SECONDS = 1  # for the connections of an agent that has exited to be seen to close
_FLUSH_SECONDS = 20


class Launchers:
    def __init__(self, settings: ProxySettings, inspector: Inspector, life: "Life") -> None:
        self._settings, self._inspector, self._life = settings, inspector, life

    async def answer(self, client: Connection) -> None:
        run_id = None
        try:
            while True:
                question = json.loads(await client.incoming.read_line())
                if question["do"] == "begin":
                    run_id = question["run_id"]
                    answer = await self._begin(run_id)
                elif question["do"] == "finish":
                    answer = await self._finish(question["run_id"])
                else:
                    answer = self._health()
                await client.send(json.dumps(answer | {"is_replaced": self._life.is_replaced}).encode() + b"\n")
        finally:
            self._inspector.unread.pop(run_id or "", None)

    async def _begin(self, run_id: str | None) -> dict[str, Any]:
        await self._life.catch_up()
        if run_id:
            self._inspector.unread[run_id] = Unread()
        await asyncio.to_thread(ctx.master.addons.get("cacheprof_levers").refresh_plan)
        config = ctx.master.addons.get("cacheprof_options").config
        return {
            "config_error": self._life.config_error,
            "authority": ctx.master.addons.get("tlsconfig").certstore.default_ca.to_pem().decode(),
            "provider_hosts": [host for provider in providers() for host in provider.hosts],
            "own_hosts": [*config.own_hosts, *self._settings.recording.hosts],
            "web_url": getattr(ctx.master, "web_url", None),
        }

    async def _finish(self, run_id: str) -> dict[str, Any]:
        record, deadline = ctx.master.addons.get("cacheprof_record"), time.monotonic() + _CLOSING_SECONDS
        while time.monotonic() < deadline:
            labels = map(flows.labels_of, record.in_flight.values())
            if not any(it and it.run_id == run_id for it in labels):
                break
            await asyncio.sleep(0.01)
        with suppress(TimeoutError):
            await asyncio.wait_for(record.flush(), _FLUSH_SECONDS)
        unread = self._inspector.unread.get(run_id) or Unread()
        return {"tunnelled": sorted(unread.other), "want_certificates": sorted(unread.want_certificates)}

    def _health(self) -> dict[str, Any]:
        return {"pid": os.getpid(), "ledger": self._settings.recording.ledger}
