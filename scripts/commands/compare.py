from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from classifier.wording import dollars, percent, tokens
from ledger.filters import Filters
from ledger.ledger import Ledger
from ledger.queries.compare import arm
from scripts.options import json_option, selection_options
from scripts.output.data import fields_of, print_json
from scripts.output.terminal import number, show, table, text

_MEASURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "requests": ("calls", "{:,}".format),
    "cache_read_tokens": ("read", tokens),
    "cache_write_tokens": ("written", tokens),
    "uncached_tokens": ("uncached", tokens),
    "output_tokens": ("output", tokens),
    "hit_rate": ("hit rate", percent),
    "wasted_usd": ("wasted", dollars),
    "cost_usd": ("cost", dollars),
    "cold_cost_usd": ("cost from a cold start", dollars),
}


@click.command()
@click.argument("a")
@click.argument("b")
@selection_options
@json_option
def command(a: str, b: str, ledger: Path, filters: Filters, as_json: bool) -> None:
    """Set two sessions, tags or days side by side."""
    with Ledger(ledger).calls(filters) as calls:
        first, second = arm(calls, a), arm(calls, b)
    if as_json:
        print_json({"a": fields_of(first), "b": fields_of(second)})
        return
    rows = []
    for measure, (title, spell) in _MEASURES.items():
        before, after = getattr(first, measure), getattr(second, measure)
        change = f"{after / before - 1:+.0%}" if before and after is not None else ""
        rows.append([title, spell(before), spell(after), change])
    show(table(["", number(a[:20]), number(b[:20]), number("change")], rows))
    for it in (first, second):
        if it.started_warm:
            warning = f"{it.name} read {it.prewarmed_tokens:,} tokens that another run had cached."
            show("", text(f"{warning} Judge it by its cost from a cold start, which is an estimate.", "yellow"))
        show(*(text(f"{it.name}: {note}", "dim") for note in it.caveats()))
