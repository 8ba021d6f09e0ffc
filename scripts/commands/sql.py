from pathlib import Path

import click
from rich.console import Console

from ledger.errors import UserError
from ledger.storage import store
from scripts.formats import print_csv, print_json
from scripts.options import csv_option, json_option, ledger_option
from scripts.terminal import get_started, show, table

_ROWS_SHOWN = 500


@click.command(context_settings={"ignore_unknown_options": True})  # a query may open with a -- comment
@click.argument("query")
@ledger_option
@json_option
@csv_option
def command(query: str, ledger: Path, as_json: bool, as_csv: bool) -> None:
    """Run a read-only SQL query on the ledger."""
    with store.reading(ledger) as db:
        is_empty = not db.sql("SELECT 1 FROM requests LIMIT 1").fetchall()
        if not db.extract_statements(query):
            raise UserError("The query is empty.")
        result = db.execute(query)
        names = _distinct([column[0] for column in result.description])
        rows = result.fetchall() if as_json or as_csv else result.fetchmany(_ROWS_SHOWN + 1)
    if as_json or as_csv:
        (print_json if as_json else print_csv)([dict(zip(names, row, strict=True)) for row in rows])
        return
    numeric = [any(isinstance(row[i], int | float) for row in rows) for i in range(len(names))]
    cells = [
        ["NULL" if it is None else str(round(it, 6) if isinstance(it, float) else it) for it in row] for row in rows
    ]
    grid = table(
        [(">" if is_number else "~") + name for name, is_number in zip(names, numeric, strict=True)],
        cells[:_ROWS_SHOWN],
    )
    show(grid, width=Console(width=10_000).measure(grid).maximum)  # a query's answer is never cut to fit
    if len(rows) > _ROWS_SHOWN:
        click.echo(f"Only the first {_ROWS_SHOWN} rows are shown. --json and --csv give them all.", err=True)
    if is_empty:
        click.echo(get_started(ledger), err=True)


def _distinct(names: list[str]) -> list[str]:
    return [
        f"{name}_{names[:index].count(name)}" if name in names[:index] else name for index, name in enumerate(names)
    ]
