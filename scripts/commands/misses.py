from collections.abc import Iterator
from pathlib import Path

import click
from rich.console import RenderableType

from ledger.filters import Filters
from ledger.findings import misses, totals
from ledger.findings.calls import Record, open_calls
from ledger.wording import NO_USAGE, caveats, dollars, plural, tokens
from scripts.formats import print_csv, print_json
from scripts.options import csv_option, json_option, selection_options
from scripts.terminal import footnotes, indented, line, show, show_nothing, table, text


@click.command()
@selection_options
@click.option("-n", "--limit", type=click.IntRange(1), default=10, help="How many findings to show.")
@json_option
@csv_option
def command(ledger: Path, filters: Filters, limit: int, as_json: bool, as_csv: bool) -> None:
    """Rank the cache misses by what they cost."""
    with open_calls(ledger, filters) as calls:
        findings, causes, summary = misses.findings(calls, limit), misses.tally(calls), totals.summary(calls)
    if as_json:
        print_json({"findings": findings, "causes": causes})
    elif as_csv:
        print_csv(findings)
    elif not summary["requests"]:
        show_nothing(ledger, filters)
    elif summary["uncached_tokens"] is None:
        show(NO_USAGE)
    else:
        unshared = sum(it["could_have_shared"] for it in causes)
        hint = f"{plural(unshared, 'new conversation')} could have read a shared prefix. See `cacheprof advise`."
        if findings:
            show(*render_findings(findings), *_render_tally(causes), *footnotes(caveats(summary)))
        else:
            show(text("No conversation lost its cache.", "green"), *footnotes(caveats(summary)))
        show(*footnotes([hint] if unshared > 1 else []))


def render_findings(findings: list[Record]) -> Iterator[RenderableType]:
    for it in findings:
        amount = f"{plural(it['requests'], 'request')}, {it['lost_tokens']:,} tokens paid for again"
        yield line(
            text(f"{dollars(it['wasted_usd']):>7}", "bold red"),
            "  ",
            text(it["cause"], "bold"),
            text(f"  {amount}", "dim"),
        )
        yield indented(it["detail"] + (f" (also {it['other_causes']})" if it["other_causes"] else ""), 9)
        yield indented(line(text("Fix: ", "green"), it["fix"]), 9)
        yield indented(text(f"cacheprof why {it['id'][:8]}", "dim"), 9)
        yield ""


def _render_tally(causes: list[Record]) -> Iterator[RenderableType]:
    judged = any(it["provider_agrees"] or it["provider_disagrees"] for it in causes)
    yield table(
        ["cause", ">requests", "?>lost tokens", ">wasted", "?" + "provider agrees" * judged],
        (
            [
                text(it["cause"], "dim" * it["expected"]),
                f"{it['requests']:,}",
                tokens(it["lost_tokens"]),
                "expected"
                if it["expected"]
                else dollars(it["wasted_usd"]) + "+" * bool(it["unpriced_requests"] and it["wasted_usd"]),
                f"{it['provider_agrees']} of {it['provider_agrees'] + it['provider_disagrees']}" * judged,
            ]
            for it in causes
        ),
    )
