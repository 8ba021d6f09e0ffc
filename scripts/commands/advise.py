from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click
from rich.console import RenderableType

from classifier.wording import dollars, percent, short_id
from ledger.config import load_config
from ledger.filters import Filters
from ledger.ledger import Ledger
from ledger.names import name_of
from ledger.queries.advice import Advice, review
from ledger.queries.context import Composition
from ledger.queries.policies import Pings
from ledger.queries.totals import NO_USAGE
from scripts.options import config_option, hint, json_option, selection_options
from scripts.output.data import print_json
from scripts.output.terminal import (
    BAR,
    bar,
    footnotes,
    hanging,
    indented,
    label,
    line,
    number,
    show,
    show_nothing,
    table,
    text,
)

_PARTS_SHOWN = 6


@click.command()
@selection_options
@config_option
@click.option("-n", "--limit", type=click.IntRange(1), default=8, help="How much advice to show.")
@click.option("--context", "with_context", is_flag=True, help="Show what fills the context even when nothing is wrong.")
@click.option("--names/--no-names", default=True, help="Look up the names of files and skills in transcripts.")
@json_option
def command(
    ledger: Path, filters: Filters, config: str | None, limit: int, with_context: bool, names: bool, as_json: bool
) -> None:
    """Say what to change, the costliest first."""
    with Ledger(ledger).calls(filters) as calls:
        pings = Pings.under(load_config(config))
        found = review(calls, pings, partial(name_of, ledger)) if names else review(calls, pings)
    shown, hidden = found.advice[:limit], found.advice[limit:]
    if as_json:
        print_json({"advice": shown, "wasted_usd": found.totals.wasted_usd, "context": found.context})
    elif not found.totals.requests:
        show_nothing(ledger, filters)
    elif not found.totals.has_usage:
        show(NO_USAGE)
    else:
        show(*render(shown) if shown else [text("Nothing to fix.", "green")])
        if hidden:
            show(text(f"{len(hidden):,} more; -n shows them.", "dim"), "")
        if found.context.parts and (found.advice or with_context):
            show(*_render_context(found.context))
        if found.context.requests < found.totals.requests:
            show("", text(f"Tools, skills and results are judged on the last {found.context.requests:,} calls.", "dim"))
        show(*footnotes(found.totals.caveats()))


def render(advice: list[Advice]) -> Iterator[RenderableType]:
    for it in advice:
        amount = f"~{dollars(it.usd)}" if it.estimated else dollars(it.usd)
        yield hanging(text(f"{amount:>7}", "bold red"), text(it.title, "bold"))
        example = f" ({hint(f'why {short_id(it.example_id)}')})" if it.example_id else ""
        yield indented(line(it.evidence, text(example, "dim")), 9)
        yield indented(line(text("Fix: ", "green"), it.fix), 9)
        yield ""
    if any(it.estimated for it in advice):
        yield from (text("~ marks an estimate. Savings overlap, so they do not add up.", "dim"), "")


def _render_context(filling: Composition) -> Iterator[RenderableType]:
    total = sum(part.cost_usd for part in filling.parts) or 1
    yield table(
        [label("what fills the context (estimate)"), number("cost"), number("share"), BAR],
        (
            [it.label, dollars(it.cost_usd), percent(it.cost_usd / total), bar(it.cost_usd / total, 20)]
            for it in filling.parts[:_PARTS_SHOWN]
        ),
    )
    yield text("That is the cost of sending each. `cacheprof profile` adds that of producing it.", "dim")
    if unused := filling.unused_tools[:_PARTS_SHOWN]:
        yield ""
        yield "Never called: " + ", ".join(f"{tool.name} {dollars(tool.cost_usd)}" for tool in unused)
