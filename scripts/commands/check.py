import sys
from pathlib import Path
from typing import Any

import click

from classifier.vocabulary import MISS_CAUSES
from ledger.filters import Filters
from ledger.findings.calls import open_calls
from ledger.findings.checks import Limits, check
from ledger.wording import dollars
from scripts.formats import print_json
from scripts.options import Number, json_option, selection_options
from scripts.terminal import indented, line, show, text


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
@click.option("--stable-prefix", is_flag=True, help="Fail if a turn edits the prompt before it. Needs no usage.")
@json_option
def command(ledger: Path, filters: Filters, as_json: bool, **limits: Any) -> None:
    """Exit 1 if the calls break a limit, or if there are none."""
    with open_calls(ledger, filters) as calls:
        results = check(calls, Limits(**limits))
    passed = all(result.passed for result in results)
    if as_json:
        print_json({"passed": passed, "checks": results})
    elif not results:
        show("Calls were recorded. No limit was given, so nothing else was checked.")
    for result in () if as_json else results:
        show(line(text("pass", "green") if result.passed else text("FAIL", "bold red"), " ", result.message))
        for it in result.requests:
            show(indented(f"{it['id']} {it['kind']} cost {dollars(it['cost_usd'])} {it['miss_cause'] or ''}", 5))
            show(*[indented(text(it["detail"], "dim"), 7)] * bool(it["detail"]))
    sys.exit(0 if passed else 1)
