import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from rich.console import RenderableType

from classifier.vocabulary import MISS_CAUSES
from classifier.wording import dollars
from ledger.filters import Filters
from ledger.ledger import Ledger
from ledger.queries.checks import Limits, Result, check
from scripts.options import Number, json_option, selection_options
from scripts.output.data import print_json
from scripts.output.terminal import indented, line, show, text


@click.command()
@selection_options
@click.option("--min-hit-rate", type=Number(0, 1), help="Fail below this share of tokens read, such as 0.9.")
@click.option("--max-wasted-usd", type=Number(0), help="Fail if misses wasted more.")
@click.option("--max-cost-usd", type=Number(0), help="Fail if the calls cost more.")
@click.option(
    "--forbid",
    type=click.Choice(MISS_CAUSES),
    multiple=True,
    metavar="CAUSE",
    help="Fail on a miss with this cause.",
)
@click.option("--stable-prefix", is_flag=True, help="Fail if a prefix changes or lacks a marker. Needs no usage.")
@click.option("--predict", is_flag=True, help="Judge the cache from the requests, whatever usage a mock reported.")
@json_option
def command(ledger: Path, filters: Filters, as_json: bool, **limits: Any) -> None:
    """Exit 1 if the calls break a limit, or if there are none."""
    with Ledger(ledger).calls(filters) as calls:
        results = list(check(calls, Limits(**limits)))
    passed = all(result.passed for result in results)
    if as_json:
        print_json({"passed": passed, "checks": results})
    elif not results:
        show("Calls were recorded. No limit was given, so nothing else was checked.")
    else:
        show(*(item for result in results for item in _render(result)))
    sys.exit(0 if passed else 1)


def _render(result: Result) -> Iterator[RenderableType]:
    yield line(text("pass", "green") if result.passed else text("FAIL", "bold red"), " ", result.message)
    for it in result.requests:
        yield indented(f"{it.id} {it.kind} cost {dollars(it.cost_usd)} {it.miss_cause or ''}", 5)
        if it.detail:
            yield indented(text(it.detail, "dim"), 7)
