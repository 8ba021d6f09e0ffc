from pathlib import Path

import click

from ledger.filters import Filters
from ledger.ledger import Ledger
from ledger.queries import totals
from ledger.queries.report import Report, report
from scripts.options import config_option, csv_option, json_option, selection_options
from scripts.output.data import fields_of, print_csv, print_json

_GROUPS_SHOWN = 40


@click.command()
@selection_options
@config_option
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
    ledger: Path,
    filters: Filters,
    config: str | None,
    by: str,
    html: Path | None,
    names: bool,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Show where the money went."""
    if names and not html:
        raise click.UsageError("--names needs --html.")
    if html and not html.parent.is_dir():
        raise click.BadParameter(f"there is no folder {html.parent}.", param_hint="--html")
    if html:
        from scripts.explorer.saved import save  # its queries and tables are slow to import

        with Ledger(ledger).calls(filters) as calls:
            save(calls, ledger, config, html, names)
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
        print_csv([by, *fields_of(totals.Group(), "key")], fields_of(found)["groups"])
    else:
        _show(found, ledger, filters)


def _show(found: Report, ledger: Path, filters: Filters) -> None:
    from scripts.output.report import render  # rich is an eighth of the command's time
    from scripts.output.terminal import show, show_nothing

    if found.requests:
        show(*render(found))
    else:
        show_nothing(ledger, filters)


def _add_titles(found: Report, ledger: Path) -> None:
    from ledger.names import Names  # which imports every reader of transcripts

    titled = found.groups[:_GROUPS_SHOWN]
    names = Names(ledger, (it.key for it in titled))
    for group in titled:
        group.title = names.get(group.key)
