from pathlib import Path
from typing import get_args

import click

from classifier.vocabulary import Kind
from classifier.wording import VERDICT_STYLES, dollars, short_id, tokens, verdict
from ledger.filters import Filters
from ledger.ledger import Ledger
from ledger.queries import totals
from scripts.options import csv_option, json_option, selection_options
from scripts.output.data import print_csv, print_json
from scripts.output.terminal import (
    Cell,
    Column,
    label,
    number,
    short_model,
    show,
    show_nothing,
    table,
    text,
    time_of_day,
)


@click.command()
@selection_options
@click.option("-n", "--limit", type=click.IntRange(1), default=30, help="How many calls to show.")
@click.option("--kind", "kinds", multiple=True, type=click.Choice(get_args(Kind)), metavar="KIND", help="Only these.")
@json_option
@csv_option
def command(ledger: Path, filters: Filters, limit: int, kinds: tuple[str, ...], as_json: bool, as_csv: bool) -> None:
    """List the last calls, with what each read, wrote and cost."""
    with Ledger(ledger).calls(filters) as calls:
        turns = totals.turns(calls, limit, kinds)
    if as_json:
        print_json(turns)
    elif as_csv:
        print_csv(totals.ListedCall.__struct_fields__, turns)
    elif turns:
        counts = [number(title, is_optional=True) for title in ("prompt", "read", "write", "uncached", "out")]
        headings = [Column("time", is_optional=True), label("kind", is_optional=True), *counts]
        show(table(["id", *headings, label("model", is_optional=True), number("cost"), "cache"], map(_cells, turns), 1))
    else:
        show_nothing(ledger, filters)


def _cells(turn: totals.ListedCall) -> list[Cell]:
    result = verdict(turn.miss_cause, turn.cache_read_tokens, turn.outcome)
    fault = turn.outcome if turn.outcome != "ok" else None
    note = turn.miss_cause or fault or ("unread" if turn.unread else "")
    return [
        text(short_id(turn.id), "dim"),
        time_of_day(turn.started_at),
        turn.kind,
        *map(tokens, (turn.prompt_tokens, turn.cache_read_tokens, turn.cache_write_tokens)),
        *map(tokens, (turn.uncached_tokens, turn.output_tokens)),
        short_model(turn.model),
        dollars(turn.cost_usd),
        text(f"{result} {note}".strip(), VERDICT_STYLES[result]),
    ]
