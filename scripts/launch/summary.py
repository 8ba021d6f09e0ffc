"""What `cacheprof run` says once the agent has exited. It never changes the exit status."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import duckdb
from rich.console import RenderableType

from classifier.sellers import may_serve_models
from ledger.errors import UserError
from ledger.ledger import Ledger
from ledger.queries import totals
from ledger.queries.routing import routed
from scripts.launch.agents import Agent
from scripts.launch.daemons import running_daemons
from scripts.options import hint
from scripts.output.report import headline
from scripts.output.terminal import show, text
from scripts.proxy.client import Farewell

_LOG_LINES = 10


def print_summary(ledger: Path, run_id: str, agent: Agent | None, farewell: Farewell) -> None:
    with suppress(OSError):  # the terminal may have gone
        show(*_summary(ledger, run_id, agent, farewell), stderr=True)


def _summary(ledger: Path, run_id: str, agent: Agent | None, farewell: Farewell) -> Iterator[RenderableType]:
    yield from (text(line, "yellow") for line in farewell.log[-_LOG_LINES:])
    for host in farewell.want_certificates:
        yield text(f"{host} asks for a client certificate, so its calls were tunnelled and not recorded.", "yellow")
    try:
        with Ledger(ledger).calls() as calls:
            own = calls.where(f"run_id = '{run_id}'")
            summary, routing = totals.summary(own), routed(own)
    except (UserError, duckdb.Error) as error:
        if not any(str(error) in line for line in farewell.log):
            yield f"cacheprof: {error}"
        return
    if summary.requests:
        more = hint("misses" if summary.misses else "report")
        yield from ("", *headline(summary))
        notes = (*(routing.sentences() if routing else ()), *summary.caveats(), f"More: {more}")
        yield from (text(note, "dim") for note in notes)
        for host in filter(may_serve_models, farewell.tunnelled):
            yield text(f"{host} was tunnelled unread. If it serves a model, add --host {host}", "yellow")
    elif not farewell.want_certificates:
        yield from _why_nothing(agent, farewell.tunnelled)


def _why_nothing(agent: Agent | None, tunnelled: list[str]) -> Iterator[str]:
    if agent and agent.daemon and (daemons := running_daemons(agent)):
        yield "cacheprof saw no LLM call from this run itself."
        if all(daemon.is_recorded for daemon in daemons):
            yield f"{agent.command}'s background sessions are recorded. See `cacheprof report`."
        else:
            yield f"{agent.command}'s background service is not recorded. `{agent.daemon.restart}` ends it."
    elif tunnelled:
        yield f"cacheprof saw no LLM call. These hosts were tunnelled unread: {', '.join(tunnelled)}"
        yield "If one is your provider or gateway, add it: cacheprof run --host HOST -- …"
    else:
        yield "cacheprof saw no LLM call, and tunnelled no host. If the agent made one, it went around HTTPS_PROXY."
        yield "For a server on this machine, add --host 127.0.0.1. Node's fetch needs Node 22.21 or later."
