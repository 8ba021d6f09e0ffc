"""What `cacheprof run` says once the agent has exited. It never changes the exit status."""

from contextlib import suppress
from pathlib import Path

import duckdb

from ledger.errors import UserError
from ledger.findings import totals
from ledger.findings.calls import open_calls
from ledger.wording import caveats
from scripts.commands.report import headline
from scripts.launch.proxy import Proxy
from scripts.terminal import show, text

_LOG_LINES = 10


def print_summary(ledger: Path, run_id: str, proxy: Proxy) -> None:
    with suppress(OSError):  # the terminal may have gone
        show(*(text(line, "yellow") for line in proxy.log.splitlines()[-_LOG_LINES:]), stderr=True)
        try:
            with open_calls(ledger) as calls:
                summary = totals.summary(calls.where(f"run_id = '{run_id}'"))
        except (UserError, duckdb.Error) as error:
            show(*[f"cacheprof: {error}"] * (str(error) not in proxy.log), stderr=True)
            return
        if summary["requests"]:
            more = "cacheprof misses" if summary["misses"] else "cacheprof report"
            notes = (text(note, "dim") for note in (*caveats(summary), f"More: {more}"))
            show("", *headline(summary), *notes, stderr=True)
        else:
            show(*_nothing_seen(proxy.tunnelled), stderr=True)


def _nothing_seen(tunnelled: list[str]) -> list[str]:
    if not tunnelled:
        return [
            "cacheprof saw no LLM call, and tunnelled no host. If the agent made one, it went around HTTPS_PROXY.",
            "For a server on this machine, add --host 127.0.0.1. For Node's fetch, set NODE_USE_ENV_PROXY=1.",
        ]
    return [
        f"cacheprof saw no LLM call. These hosts were tunnelled unread: {', '.join(tunnelled)}",
        "If one is your provider or gateway, add it: cacheprof run --host HOST -- …",
    ]
