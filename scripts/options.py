"""The options that commands share."""

import math
import re
import shlex
from collections.abc import Callable
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Any

import click

from ledger.errors import UserError
from ledger.filters import Filters, moment
from ledger.storage.paths import ledger_path
from scripts.launch.agents import AGENTS, Agent, agent_named

type Handler = Callable[..., None]


def _ledger(ctx: click.Context, param: click.Parameter, given: str | None) -> Path:
    if given and ctx.parent:  # the MCP server's commands have no parent, and its model needs no path
        ctx.meta["ledger"] = given
    return ledger_path(given)


def hint(command: str) -> str:
    """A command to suggest, on the ledger that this one was given."""
    context = click.get_current_context(silent=True)
    given = context.meta.get("ledger") if context else None
    return f"cacheprof {command} --ledger {shlex.quote(given)}" if given else f"cacheprof {command}"


ledger_option = click.option(
    "--ledger", metavar="PATH", callback=_ledger, help="The ledger. Default: in your data folder."
)
config_option = click.option("--config", metavar="FILE", help="A YAML file of hosts, prices, rules and levers.")


def _agents(ctx: click.Context, param: click.Parameter, names: tuple[str, ...]) -> list[Agent]:
    agents = []
    for name in names:
        agent = agent_named(name.lower())
        if agent is None:
            raise click.BadParameter(f"{name!r} is not one of {', '.join(AGENTS)}.")
        if agent not in agents:
            agents.append(agent)
    return agents


agents_argument = click.argument("agents", metavar="[AGENT]...", nargs=-1, callback=_agents)


def _only_format(ctx: click.Context, param: click.Parameter, chosen: bool) -> bool:
    if chosen and ctx.meta.setdefault("format", param.name) != param.name:
        raise click.UsageError("Choose --json or --csv, not both.")
    return chosen


json_option = click.option("--json", "as_json", is_flag=True, callback=_only_format, help="Print JSON.")
csv_option = click.option("--csv", "as_csv", is_flag=True, callback=_only_format, help="Print CSV.")


class Number(click.FloatRange):
    """A range that also refuses NaN, against which every limit would pass."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail(f"{value} is not a number.", param, ctx) if math.isnan(number) else number


def _moment(ctx: click.Context, param: click.Parameter, value: str | None) -> datetime | None:
    if ctx.info_name == "prune" and (age := re.fullmatch(r"\s*(\d+) ?m\s*", value or "")):  # a wrong guess would delete
        raise click.BadParameter(f"{value!r} could be minutes or months. Write {age[1]}min or {30 * int(age[1])}d.")
    try:
        return None if value is None else moment(value, is_end=param.name == "until")
    except UserError as error:
        raise click.BadParameter(str(error)) from None


def _harness(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    agent = agent_named(name) if name else None
    return agent.harness if agent else name


def selection_options(handler: Handler) -> Handler:
    """Adds --ledger and the filters, and passes them on as `ledger` and `filters`."""

    @ledger_option
    @click.option("--since", callback=_moment, metavar="WHEN", help="From a date, a time, or an age such as 7d.")
    @click.option("--until", callback=_moment, metavar="WHEN", help="Up to a time, or to the end of a date.")
    @click.option("--session", metavar="ID", help="Only this session. The start of its id is enough.")
    @click.option("--project", metavar="NAME", help="Only this project.")
    @click.option("--harness", callback=_harness, metavar="NAME", help="Only this agent, such as claude-code.")
    @click.option("--tag", metavar="NAME", help="Only this tag.")
    @wraps(handler)
    def with_filters(**options: Any) -> None:
        filters = Filters(*(options.pop(name) for name in Filters._fields))
        if filters.since and filters.until and filters.since > filters.until:
            raise click.UsageError("--since is later than --until.")
        handler(filters=filters, **options)

    return with_filters
