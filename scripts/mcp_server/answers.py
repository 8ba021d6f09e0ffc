"""Prints the answer to one question, which it reads from standard input.

An answer goes to the model's provider. So it has words from transcripts only if the user has allowed that, and
never the prompt text that `--payloads` keeps. A command that cannot leave those out has a stand-in here.
"""

import json
import signal
import sqlite3
import sys
from pathlib import Path

import click
import duckdb

from classifier.wording import safe
from ledger.errors import UserError
from ledger.filters import Filters
from ledger.ledger import Ledger
from ledger.queries import totals
from ledger.queries.report import report
from ledger.queries.request import explain
from ledger.queries.sql import bounded_answer
from scripts.commands import advise, misses, profile, why
from scripts.commands.sql import cell_text
from scripts.options import ledger_option, selection_options
from scripts.output.report import render
from scripts.output.terminal import get_started, show, show_nothing

ANSWER_SECONDS = 60
QUERY_SECONDS = 10
_GRACE_SECONDS = 3  # for an interrupted query to stop by itself
_GROUPS, _SESSIONS, _FINDINGS = 15, 2, 5  # fewer than a terminal gets
_ROWS, _CELL_CHARACTERS = 100, 200
_UNNAMED = "Prompts, files and skills go by id. The user can allow their names with `cacheprof mcp --names`."


@click.command()
@selection_options
@click.option("--by", type=click.Choice(list(totals.GROUPINGS)), default="kind")
def _report(ledger: Path, filters: Filters, by: str) -> None:
    with Ledger(ledger).calls(filters) as calls:
        found = report(calls, by, _GROUPS)
    if found.requests:
        show(*render(found))
    else:
        show_nothing(ledger, filters)


@click.command()
@click.argument("request_id")
@ledger_option
def _why(request_id: str, ledger: Path) -> None:
    with Ledger(ledger).calls() as calls:
        found = explain(calls, None, request_id)
    show(*why.render(found))


@click.command()
@click.argument("query")
@ledger_option
def _sql(query: str, ledger: Path) -> None:
    """Tabs in place of a table, whose padding a model would pay for."""
    with Ledger(ledger).calls() as calls:
        is_empty = not calls
        signal.alarm(QUERY_SECONDS + _GRACE_SECONDS)
        found = bounded_answer(calls, query, _ROWS + 1, QUERY_SECONDS)
    for row in (found.names, *found.rows[:_ROWS]):
        print(*map(_short_cell, row), sep="\t")
    if len(found.rows) > _ROWS:
        print(f"[Cut at {_ROWS} rows. There are more.]")
    if is_empty:
        print(get_started(ledger))


def _short_cell(value: object) -> str:
    whole = cell_text(value)
    return safe(whole[:_CELL_CHARACTERS]) + ("…[cut]" if len(whole) > _CELL_CHARACTERS else "")


def answer(tool: str, words: list[str], with_names: bool) -> None:
    names, few = "--names" if with_names else "--no-names", f"--limit={_FINDINGS}"
    by = next((word.removeprefix("--by=") for word in words if word.startswith("--by=")), None)
    commands: dict[str, tuple[click.Command, list[str]]] = {
        "report": (_report, []),
        "profile": (profile.command, [names, f"--limit={_GROUPS if by else _SESSIONS}"]),
        "misses": (misses.command, [few]),
        "why": (_why, []),
        "advise": (advise.command, [names, few]),
        "sql": (_sql, []),
    }
    command, options = commands[tool]
    with command.make_context(tool, [*options, *words]) as context:
        with Ledger(context.params["ledger"]).calls():
            pass  # this may write to the ledger, which the alarm must not interrupt
        signal.alarm(ANSWER_SECONDS)  # which ends this process, also if the server has gone
        command.invoke(context)
    if tool == "profile" and not with_names and by not in ("tool", "server", "part"):
        print(_UNNAMED)


def main() -> None:
    try:
        answer(**json.load(sys.stdin))
    except click.UsageError as error:
        sys.exit(error.format_message())
    except (UserError, OSError, sqlite3.Error, duckdb.Error) as error:
        sys.exit("\n".join(map(safe, str(error).splitlines())))


if __name__ == "__main__":
    main()
