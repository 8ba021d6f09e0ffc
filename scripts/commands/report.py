from collections.abc import Iterator
from pathlib import Path

import click
from rich.console import RenderableType

from classifier.wording import dollars, percent, plural, short_id, tokens
from ledger.filters import Filters
from ledger.ledger import Ledger
from ledger.queries import totals
from ledger.queries.report import Report, report
from scripts.options import csv_option, json_option, selection_options
from scripts.output.data import fields_of, print_csv, print_json
from scripts.output.terminal import (
    BAR,
    Cell,
    bar,
    console,
    footnotes,
    label,
    line,
    local,
    number,
    show,
    show_nothing,
    table,
    text,
)

_GROUPS_SHOWN = 40


@click.command()
@selection_options
@click.option("--by", type=click.Choice(list(totals.GROUPINGS)), default="kind", help="What to group the calls by.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the explorer to this file, as one page that is safe to share.",
)
@click.option("--names", is_flag=True, help="With --html: keep the names of sessions, projects, prompts and files.")
@json_option
@csv_option
def command(
    ledger: Path, filters: Filters, by: str, html: Path | None, names: bool, as_json: bool, as_csv: bool
) -> None:
    """Show where the money went."""
    if names and not html:
        raise click.UsageError("--names needs --html.")
    if html and not html.parent.is_dir():
        raise click.BadParameter(f"there is no folder {html.parent}.", param_hint="--html")
    if html:
        from scripts.explorer.saved import save  # its queries and tables are slow to import

        with Ledger(ledger).calls(filters) as calls:
            save(calls, ledger, html, names)
            if not calls:
                click.echo("The page is empty, since no call matches.", err=True)
        click.echo(f"Wrote {html}", err=True)
        if not (as_json or as_csv):
            return
    with Ledger(ledger).calls(filters) as calls:
        found = report(calls, by, None if as_json or as_csv else _GROUPS_SHOWN)
    if by == "session":
        _add_titles(found, ledger)
    if as_json:
        print_json(fields_of(found))
    elif as_csv:
        print_csv(fields_of(found)["groups"])
    elif found.requests:
        show(*render(found))
    else:
        show_nothing(ledger, filters)


def _add_titles(found: Report, ledger: Path) -> None:
    from ledger.names import Names  # which imports every reader of transcripts

    titled = found.groups[:_GROUPS_SHOWN]
    names = Names(ledger, (it.key for it in titled))
    for group in titled:
        group.title = names.get(group.key)


def headline(report: totals.Summary) -> Iterator[RenderableType]:
    cost, wasted = report.cost_usd, report.wasted_usd
    if report.misses:
        share = f" ({percent(wasted / cost)} of the bill)" if cost and wasted else ""
        yield line(
            text(f"Wasted {'an unknown amount' if wasted is None else dollars(wasted)}", "bold red"),
            f"{share} on {plural(report.misses, 'cache miss')}.",
        )
    unknown = "No price known" if report.has_usage else "No usage reported"
    spent = text(unknown if cost is None else f"Spent {dollars(cost)}", "bold")
    rate = f", hit rate {percent(report.hit_rate)}" if report.hit_rate is not None else ""
    yield line(spent, f" on {plural(report.requests, 'call')}{rate}.")
    if unasked := report.unasked_usd:
        yield f"{dollars(unasked)} ({percent(report.unasked_share)}) went on calls that you never asked for."


def render(report: Report) -> Iterator[RenderableType]:
    by, is_wide = report.by, console().width >= 100
    costliest = max(group.cost_usd or 0 for group in report.groups) or 1
    counts = [number(title, is_optional=True) for title in ("read", "written", "uncached", "output")]
    counts = [] if by == "session" else counts  # its label needs the room
    headings = [label(by), number("calls"), *counts, number("hit"), number("wasted"), number("cost"), BAR]
    rows: list[list[Cell]] = [
        [
            _session_label(it) if by == "session" else it.key or "-",
            f"{it.requests:,}",
            *map(
                tokens,
                (it.cache_read_tokens, it.cache_write_tokens, it.uncached_tokens, it.output_tokens)[: len(counts)],
            ),
            percent(it.hit_rate),
            text(dollars(it.wasted_usd), "red") if it.wasted_usd else "-",
            dollars(it.cost_usd, is_partial=it.unpriced_requests > 0),
            bar((it.cost_usd or 0) / costliest) if is_wide else "",
        ]
        for it in report.groups
    ]
    yield from (*headline(report), "", table(headings, rows, gap=2 if is_wide else 1), *footnotes(_notes(report)))


def _session_label(session: totals.Group) -> str:
    return " ".join(
        filter(None, (short_id(session.key or "-"), local(session.started_at), session.project, session.title))
    )


def _notes(report: Report) -> Iterator[str]:
    if hidden := report.group_count - len(report.groups):
        yield f"{hidden:,} more; --json and --csv list them all."
    for lever in report.levers:
        saved = lever.saved_usd or 0
        yield f"The {lever.lever} lever {'saved' if saved >= 0 else 'lost'} an estimated {dollars(abs(saved))}."
    if report.routing:
        yield from report.routing.sentences()
    yield from report.caveats()
    if report.misses:
        yield "`cacheprof misses` says why each miss happened."
    if report.cost_usd:
        yield "`cacheprof profile` shows which prompts, tools and files the rest went on."
