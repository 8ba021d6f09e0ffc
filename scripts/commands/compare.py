from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ledger.filters import Filters
from ledger.findings.calls import open_calls
from ledger.findings.compare import arm
from ledger.wording import caveats, dollars, percent, tokens
from scripts.formats import print_json
from scripts.options import json_option, selection_options
from scripts.terminal import show, table, text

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
    """Set two sessions or tags side by side."""
    with open_calls(ledger, filters) as calls:
        first, second = arm(calls, a), arm(calls, b)
    if as_json:
        print_json({"a": first, "b": second})
        return
    rows = [
        [
            label,
            spell(first[key]),
            spell(second[key]),
            f"{second[key] / first[key] - 1:+.0%}" if first[key] and second[key] is not None else "",
        ]
        for key, (label, spell) in _MEASURES.items()
    ]
    show(table(["", f">{a[:20]}", f">{b[:20]}", ">change"], rows))
    for it in (first, second):
        if it["started_warm"]:
            warning = f"{it['name']} read {it['prewarmed_tokens']:,} tokens that another run had cached."
            show("", text(f"{warning} Judge it by its cost from a cold start, which is an estimate.", "yellow"))
        show(*(text(f"{it['name']}: {note}", "dim") for note in caveats(it)))
