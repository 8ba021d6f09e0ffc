from collections.abc import Iterator
from pathlib import Path

import click
from rich.console import RenderableType

from classifier.wording import dollars, plural, short_id, tokens
from ledger.filters import Filters
from ledger.ledger import Ledger
from ledger.queries import misses, totals
from ledger.queries.totals import NO_USAGE
from scripts.options import csv_option, hint, json_option, selection_options
from scripts.output.data import print_csv, print_json
from scripts.output.terminal import (
    Cell,
    Column,
    footnotes,
    hanging,
    indented,
    line,
    number,
    show,
    show_nothing,
    table,
    text,
)


@click.command()
@selection_options
@click.option("-n", "--limit", type=click.IntRange(1), default=10, help="How many findings to show.")
@json_option
@csv_option
def command(ledger: Path, filters: Filters, limit: int, as_json: bool, as_csv: bool) -> None:
    """Rank the cache misses by what they cost."""
    with Ledger(ledger).calls(filters) as calls:
        findings, causes, summary = misses.findings(calls), misses.tally(calls), totals.summary(calls)
    findings, hidden = findings[:limit], findings[limit:]
    if as_json:
        print_json({"findings": findings, "causes": causes})
    elif as_csv:
        print_csv(misses.Finding.__struct_fields__, findings)
    elif not summary.requests:
        show_nothing(ledger, filters)
    elif not summary.has_usage:
        show(NO_USAGE)
    elif findings:
        more: list[RenderableType] = [text(f"{len(hidden):,} more; -n shows them.", "dim"), ""] if hidden else []
        show(*render_findings(findings), *more, *_render_tally(causes), *footnotes(summary.caveats()))
    else:
        show(text("No cache miss was found.", "green"), *footnotes(summary.caveats()))


def render_findings(findings: list[misses.Finding]) -> Iterator[RenderableType]:
    has_several_agents = len({it.harness for it in findings}) > 1
    for it in findings:
        cause = f"{it.cause} ({it.harness})" if has_several_agents else it.cause
        amount = f"{plural(it.requests, 'request')}, {it.lost_tokens:,} tokens paid for again"
        title = line(text(cause, "bold"), text(f"  {amount}", "dim"))
        yield hanging(text(f"{dollars(it.wasted_usd):>7}", "bold red"), title)
        detail = f"The worst: {it.detail}" if it.requests > 1 else it.detail
        yield indented(f"{detail} (also {it.other_causes})" if it.other_causes else detail, 9)
        yield indented(line(text("Fix: ", "green"), it.fix), 9)
        yield indented(text(hint(f"why {short_id(it.id)}"), "dim"), 9)
        yield ""


def _render_tally(causes: list[misses.CauseTally]) -> Iterator[RenderableType]:
    is_judged = any(it.provider_agrees or it.provider_disagrees for it in causes)
    agreement = Column("provider agrees" if is_judged else "", is_optional=True)
    rows: list[list[Cell]] = []
    for it in causes:
        wasted = "expected" if it.expected else dollars(it.wasted_usd, is_partial=it.unpriced_requests > 0)
        judged = it.provider_agrees + it.provider_disagrees
        agreed = f"{it.provider_agrees} of {judged}" if judged else ""
        rows.append(
            [text(it.cause, "dim" if it.expected else ""), f"{it.requests:,}", tokens(it.lost_tokens), wasted, agreed]
        )
    yield table(
        ["cause", number("requests"), number("lost tokens", is_optional=True), number("wasted"), agreement], rows
    )
