from collections.abc import Iterator
from pathlib import Path

import click
from rich.console import RenderableType

from ledger.config import load_config
from ledger.filters import Filters
from ledger.findings import context, policies, totals
from ledger.findings.advice import Advice, advise
from ledger.findings.calls import Record, open_calls
from ledger.wording import NO_USAGE, caveats, dollars, fill_label, percent
from scripts.formats import print_json
from scripts.options import config_option, json_option, selection_options
from scripts.terminal import bar, footnotes, indented, line, show, show_nothing, table, text

_PARTS_SHOWN = 6


@click.command()
@selection_options
@config_option
@click.option("-n", "--limit", type=click.IntRange(1), default=8, help="How much advice to show.")
@click.option("--context", "with_context", is_flag=True, help="Show what fills the context even when nothing is wrong.")
@json_option
def command(ledger: Path, filters: Filters, config: str | None, limit: int, with_context: bool, as_json: bool) -> None:
    """Say what to change, dearest first."""
    with open_calls(ledger, filters) as calls:
        filling = context.composition(calls)
        advice = advise(calls, policies.replay(calls, load_config(config).keep_warm.max_pings), filling)
        summary = totals.summary(calls)
    if as_json:
        print_json({"advice": advice, "context": filling})
    elif not filling["requests"]:
        show_nothing(ledger, filters)
    elif summary["uncached_tokens"] is None:
        show(NO_USAGE)
    else:
        show(*render(advice[:limit]) if advice else [text("Nothing to fix.", "green")])
        if filling["parts"] and (advice or with_context):
            show(*_render_context(filling))
        show(*footnotes(caveats(summary)))


def render(advice: list[Advice]) -> Iterator[RenderableType]:
    for it in advice:
        amount = "~" * it.estimated + dollars(it.usd)
        yield line(text(f"{amount:>7}", "bold red"), "  ", text(it.title, "bold"))
        yield indented(
            line(it.evidence, text(f" (cacheprof why {it.example_id[:8]})" if it.example_id else "", "dim")),
            9,
        )
        yield indented(line(text("Fix: ", "green"), it.fix), 9)
        yield ""
    if any(it.estimated for it in advice):
        yield from (text("~ marks an estimate. Savings overlap, so they do not add up.", "dim"), "")


def _render_context(filling: Record) -> Iterator[RenderableType]:
    total = sum(part["cost_usd"] for part in filling["parts"]) or 1
    yield table(
        ["~what fills the context (estimate)", ">cost", ">share", "?"],
        (
            [fill_label(it["part"], it["name"]), dollars(it["cost_usd"]), percent(share), bar(share, 20)]
            for it in filling["parts"][:_PARTS_SHOWN]
            for share in [it["cost_usd"] / total]
        ),
    )
    if unused := filling["unused_tools"][:_PARTS_SHOWN]:
        yield ""
        yield "Never called: " + ", ".join(f"{tool['name']} {dollars(tool['cost_usd'])}" for tool in unused)
