from collections.abc import Iterator
from pathlib import Path

import click
from rich.console import RenderableType

from ledger.filters import Filters
from ledger.findings import levers, totals
from ledger.findings.calls import Calls, Record, open_calls
from ledger.wording import caveats, dollars, percent, plural, tokens
from scripts.formats import print_csv, print_json
from scripts.options import csv_option, json_option, selection_options
from scripts.terminal import bar, console, footnotes, line, show, show_nothing, table, text

_GROUPS_SHOWN = 40


@click.command()
@selection_options
@click.option("--by", type=click.Choice(list(totals.GROUPINGS)), default="kind", help="What to group the calls by.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write one self-contained page to this file.",
)
@json_option
@csv_option
def command(ledger: Path, filters: Filters, by: str, html: Path | None, as_json: bool, as_csv: bool) -> None:
    """Show where the money went."""
    with open_calls(ledger, filters) as calls:
        if html:
            from scripts.page import write_page  # its templates and tables are slow to import

            write_page(calls, html)
            click.echo(f"Wrote {html}", err=True)
            if not (as_json or as_csv):
                return
        report = build(calls, by, None if as_json or as_csv else _GROUPS_SHOWN)
    if as_json:
        print_json(report)
    elif as_csv:
        print_csv(report["groups"])
    elif report["requests"]:
        show(*render(report))
    else:
        show_nothing(ledger, filters)


def build(calls: Calls, by: str = "kind", limit: int | None = None) -> Record:
    return totals.summary(calls, by, limit) | {"levers": levers.savings(calls)}


def headline(report: Record) -> Iterator[RenderableType]:
    cost, wasted = report["cost_usd"], report["wasted_usd"]
    if report["misses"]:
        share = f" ({percent(wasted / cost)} of the bill)" if cost and wasted else ""
        yield line(
            text(f"Wasted {'an unknown amount' if wasted is None else dollars(wasted)}", "bold red"),
            f"{share} on {plural(report['misses'], 'cache miss')}.",
        )
    unknown = "No usage reported" if report["uncached_tokens"] is None else "No price known"
    spent = text(unknown if cost is None else f"Spent {dollars(cost)}", "bold")
    rate = f", hit rate {percent(report['hit_rate'])}" if report["hit_rate"] is not None else ""
    yield line(spent, f" on {plural(report['requests'], 'call')}{rate}.")
    if unasked := report["unasked_usd"]:
        yield f"{dollars(unasked)} ({percent(report['unasked_share'])}) went on calls that you never asked for."


def render(report: Record) -> Iterator[RenderableType]:
    by, shown = report["by"], report["groups"]
    dearest = max(group["cost_usd"] or 0 for group in shown) or 1
    is_wide = console().width >= 100
    yield from headline(report)
    yield ""
    yield table(
        [f"~{by}", ">calls", "?>read", "?>written", "?>uncached", "?>output", ">hit", ">wasted", ">cost", "?"],
        (
            [
                (group[by] or "-")[: 13 if by == "session" else None],
                f"{group['requests']:,}",
                *(tokens(group[f"{it}_tokens"]) for it in ("cache_read", "cache_write", "uncached", "output")),
                percent(group["hit_rate"]),
                text(dollars(group["wasted_usd"]), "red") if group["wasted_usd"] else "-",
                dollars(group["cost_usd"]) + "+" * bool(group["unpriced_requests"] and group["cost_usd"]),
                bar((group["cost_usd"] or 0) / dearest) if is_wide else "",
            ]
            for group in shown
        ),
        gap=2 if is_wide else 1,
    )
    hidden = report["group_count"] - len(shown)
    notes = [f"{hidden:,} more; --json and --csv list them all."] * bool(hidden)
    for lever in report["levers"]:
        saved = lever["saved_usd"] or 0
        notes.append(
            f"The {lever['lever']} lever {'saved' if saved >= 0 else 'lost'} an estimated {dollars(abs(saved))}."
        )
    notes += caveats(report)
    notes += ["`cacheprof misses` says why each miss happened."] * bool(report["misses"])
    yield from footnotes(notes)
