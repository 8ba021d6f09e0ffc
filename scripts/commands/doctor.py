import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import click
import duckdb
from rich.console import RenderableType

from classifier.wording import plural
from ledger.config import DEFAULTS, load_config
from ledger.errors import UserError
from ledger.ledger import Ledger
from ledger.queries import totals
from ledger.queries.routing import kinds_seen
from ledger.storage.paths import chosen_config, default_config
from scripts.always_on.diagnosis import AgentHealth, ProxyHealth, agents_health, proxies_health
from scripts.options import config_option, json_option, ledger_option
from scripts.output.data import print_json
from scripts.output.terminal import indented, line, local, show, text
from scripts.route_check import RouteHealth, routes_health


@click.command()
@ledger_option
@config_option
@json_option
def command(ledger: Path, config: str | None, as_json: bool) -> None:
    """Say what is recorded, what is not and why, and how the proxy and each route are doing. Exit 1 on a problem."""
    agents, proxies = list(agents_health()), list(proxies_health())
    problems, configured, last_calls, seen = [], DEFAULTS.routes, {}, []
    try:
        configured = load_config(config).routes
    except UserError as error:
        problems.append(str(error))
    try:
        with Ledger(ledger).calls() as calls:
            last_calls = {it.harness: totals.last_recorded(calls, it.harness) for it in agents}
            seen = kinds_seen(calls)
    except (UserError, duckdb.Error) as error:
        problems.append(str(error))
    routes = routes_health(configured, seen)
    has_problems = problems or any(it.problems for it in agents) or any(it.problems for it in routes)
    is_healthy = not (has_problems or any(it.state == "not answering" for it in proxies))
    if as_json:
        findings = {"agents": agents, "proxies": proxies, "routes": routes, "last_calls": last_calls}
        print_json({"healthy": is_healthy, "problems": problems} | findings)
    else:
        show(*(item for agent in agents for item in _agent(agent, last_calls.get(agent.harness))))
        show("" if agents else "No agent that cacheprof knows is on the PATH.")
        show(*(item for proxy in proxies for item in _proxy(proxy)))
        if all(proxy.state == "stopped" for proxy in proxies):
            show("No proxy is running. One starts when an agent needs it.")
        show(_config(chosen_config(config) or default_config(), len(routes)))
        show(*(item for route in routes for item in _route(route)))
        show(*(text(row, "red") for problem in problems for row in problem.splitlines()))
    sys.exit(0 if is_healthy else 1)


def _agent(agent: AgentHealth, last_call: datetime | None) -> Iterator[RenderableType]:
    if agent.always_on:
        state = text("on, with problems", "yellow") if agent.problems else text("always recorded", "green")
    else:
        state = text(f"recorded only under `cacheprof run`, until `cacheprof on {agent.agent}`")
    yield line(text(f"{agent.agent:<9}", "bold"), state)
    yield from (indented(text(problem, "yellow"), 9) for problem in agent.problems)
    yield indented(text(f"last call recorded {local(last_call)}" if last_call else "no call recorded yet", "dim"), 9)


def _proxy(proxy: ProxyHealth) -> Iterator[RenderableType]:
    state = text(proxy.state, {"running": "green", "not answering": "red"}.get(proxy.state, ""))
    details = f", process {proxy.pid}, {proxy.megabytes} MB" if proxy.pid else ""
    yield line(text("proxy    ", "bold"), f"127.0.0.1:{proxy.port} ", state, details)
    if proxy.ledger:
        yield indented(text(f"recording in {proxy.ledger}", "dim"), 9)
    if proxy.log:
        yield indented(text(f"the end of {proxy.log_file}:", "dim"), 9)
    yield from (indented(text(entry, "yellow"), 9) for entry in proxy.log)


def _config(path: Path, routes: int) -> RenderableType:
    state = f"{path}, with {plural(routes, 'route')}" if path.exists() else f"none; it would be {path}"
    return line(text("config   ", "bold"), state)


def _route(route: RouteHealth) -> Iterator[RenderableType]:
    state = text("has problems", "yellow") if route.problems else text("works", "green")
    yield line(text("route    ", "bold"), f"{route.model} at {route.url} ", state)
    if route.context_tokens:
        tools = "calls tools" if route.calls_tools else "does not call tools"
        yield indented(text(f"it {tools}, and holds {route.context_tokens:,} tokens", "dim"), 9)
    yield from (indented(text(problem, "yellow"), 9) for problem in route.problems)
    if route.matched_calls == 0:
        types = f" The types of subagent there: {', '.join(route.agent_types_seen)}." if route.agent_types_seen else ""
        yield indented(text(f"No call in the ledger would have gone to it.{types}", "yellow"), 9)
