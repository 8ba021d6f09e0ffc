"""Declares the options that the whole stack shares, and holds what they mean."""

import logging
from collections.abc import Sequence
from pathlib import Path

from mitmproxy import ctx, exceptions, http
from mitmproxy.addonmanager import Loader

from addons import flows
from classifier.histories import Histories
from classifier.rewrites.pipeline import Outgoing
from classifier.tables import Tables
from ledger.config import DEFAULTS, load_config
from ledger.errors import UserError
from ledger.hosts import host_of
from ledger.recording.faults import Faults
from ledger.storage.paths import ledger_path


class Options:
    name = "cacheprof_options"

    def __init__(self) -> None:
        self._histories = Histories()
        self.config = DEFAULTS
        self.hosts: tuple[str, ...] = ()
        self.faults = Faults()
        self._tables: Tables | None = None

    @property
    def ledger(self) -> Path:
        return ledger_path(ctx.options.cacheprof_ledger)

    @property
    def tables(self) -> Tables:
        """Built on first use: without a lever, the proxy itself classifies nothing."""
        self._tables = self._tables or self.config.tables()
        return self._tables

    def outgoing_of(self, flow: http.HTTPFlow) -> Outgoing:
        """The request, read under these tables."""
        return flows.outgoing_of(flow, self.tables, self._histories)

    def load(self, loader: Loader) -> None:
        loader.add_option("cacheprof_ledger", str, "", "The DuckDB file to record in. Default: in your data folder.")
        loader.add_option("cacheprof_config", str, "", "A YAML file of hosts, prices, rules and levers.")
        loader.add_option("cacheprof_hosts", Sequence[str], [], "A host to decrypt besides the known providers.")

    def configure(self, updated: set[str]) -> None:
        if {"cacheprof_config", "cacheprof_hosts"} & set(updated):
            try:
                self.config, self._tables = load_config(ctx.options.cacheprof_config), None
                self.hosts = (*self.config.own_hosts, *map(host_of, ctx.options.cacheprof_hosts))
            except UserError as error:
                reject(f"cacheprof_config: {error}", updated)
            except ValueError as error:
                reject(f"cacheprof_hosts: {error}", updated)


def reject(message: str, updated: set[str]) -> None:
    """While a script loads, mitmproxy would bury the message in a traceback. A logged error stops it too."""
    if not ("scripts" in updated and ctx.options.scripts):
        raise exceptions.OptionsError(message) from None
    logging.error(message)


def is_reloading() -> bool:
    """mitmproxy also calls `done` when the script file is touched."""
    return bool(getattr(ctx.options, "scripts", None)) and not ctx.master.should_exit.is_set()
