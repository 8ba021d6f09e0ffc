from pathlib import Path

import click

from ledger.filters import Filters
from ledger.findings import totals
from ledger.findings.calls import Record, open_calls
from ledger.wording import VERDICT_STYLES, dollars, tokens, verdict
from scripts.formats import print_csv, print_json
from scripts.options import csv_option, json_option, selection_options
from scripts.terminal import Cell, local, short_model, show, show_nothing, table, text


@click.command()
@selection_options
@click.option("-n", "--limit", type=click.IntRange(1), default=30, help="How many calls to show.")
@json_option
@csv_option
def command(ledger: Path, filters: Filters, limit: int, as_json: bool, as_csv: bool) -> None:
    """List the last calls, with what each read, wrote and cost."""
    with open_calls(ledger, filters) as calls:
        turns = totals.turns(calls, limit)
    if as_json:
        print_json(turns)
    elif as_csv:
        print_csv(turns)
    elif turns:
        show(
            table(
                ["id", "?time", "?~kind", "?~model", "?>read", "?>write", ">cost", "cache"],
                map(_cells, turns),
                gap=1,
            )
        )
    else:
        show_nothing(ledger, filters)


def _cells(turn: Record) -> list[Cell]:
    result = verdict(turn["miss_cause"], turn["cache_read_tokens"])
    note = turn["miss_cause"] or ("" if turn["outcome"] == "ok" else turn["outcome"]) or "unread" * bool(turn["unread"])
    return [
        text(turn["id"][:8], "dim"),
        local(turn["started_at"], "%H:%M"),
        turn["kind"],
        short_model(turn["model"]),
        tokens(turn["cache_read_tokens"]),
        tokens(turn["cache_write_tokens"]),
        dollars(turn["cost_usd"]),
        text(f"{result} {note}".strip(), VERDICT_STYLES[result]),
    ]
