from pathlib import Path

import click
from rich.console import Console

from ledger.ledger import Ledger
from ledger.queries.sql import answer
from scripts.options import csv_option, json_option, ledger_option
from scripts.output.data import print_csv, print_json
from scripts.output.terminal import get_started, label, number, show, table

_ROWS_SHOWN = 500


@click.command(context_settings={"ignore_unknown_options": True})  # a query may open with a -- comment
@click.argument("query")
@ledger_option
@json_option
@csv_option
def command(query: str, ledger: Path, as_json: bool, as_csv: bool) -> None:
    """Run a read-only SQL query on the ledger."""
    with Ledger(ledger).calls() as calls:
        is_empty, found = not calls, answer(calls, query, None if as_json or as_csv else _ROWS_SHOWN + 1)
    names, rows = found.names, found.rows
    if as_json or as_csv:
        records = [dict(zip(names, row, strict=True)) for row in rows]
        if as_json:
            print_json(records)
        else:
            print_csv(dict.fromkeys(names), records)
        return
    is_numeric = [any(isinstance(row[index], int | float) for row in rows) for index in range(len(names))]
    headings = [number(name) if is_number else label(name) for name, is_number in zip(names, is_numeric, strict=True)]
    grid = table(headings, ([cell_text(value) for value in row] for row in rows[:_ROWS_SHOWN]))
    show(grid, width=Console(width=10_000).measure(grid).maximum)  # a query's answer is never cut to fit
    if len(rows) > _ROWS_SHOWN:
        click.echo(f"Only the first {_ROWS_SHOWN} rows are shown. --json and --csv give them all.", err=True)
    if is_empty:
        click.echo(get_started(ledger), err=True)


def cell_text(value: object) -> str:
    if value is None:
        return "NULL"
    return str(round(value, 6) if isinstance(value, float) else value)
