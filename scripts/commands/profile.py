from collections.abc import Iterator
from pathlib import Path

import click
from rich.console import RenderableType

from classifier.wording import dollars, percent, plural, short_id, tokens
from ledger.filters import Filters
from ledger.ledger import Ledger
from ledger.names import Names
from ledger.queries import profile, totals
from ledger.queries.profile import GROUPINGS, Node, Share
from scripts.options import csv_option, json_option, selection_options
from scripts.output.data import print_csv, print_json
from scripts.output.speedscope import write_speedscope
from scripts.output.terminal import Cell, footnotes, label, local, number, show, show_nothing, table, text

_ROWS, _SESSIONS, _CHILDREN = 20, 3, (6, 3, 2)  # shown, the last at each depth of the tree
_PATH_WIDTH = 34
_NEEDS_NAMES = ("prompt", "agent", "file", "skill")
_MONEY = [number("cost"), number("added", is_optional=True), number("carried", is_optional=True)]
_LEGEND = "Added is what it cost to produce and send once; carried, on every later call. The split is an estimate."


@click.command()
@selection_options
@click.option("--by", type=click.Choice(list(GROUPINGS)), help="One flat list, in place of the tree.")
@click.option("-n", "--limit", type=click.IntRange(1), help="How many rows, or sessions, to show.")
@click.option("--speedscope", type=click.Path(dir_okay=False, path_type=Path), help="Write a flame graph to this file.")
@click.option("--names/--no-names", default=None, help="Look up names in transcripts. Default: except for a file.")
@json_option
@csv_option
def command(
    ledger: Path,
    filters: Filters,
    by: str | None,
    limit: int | None,
    speedscope: Path | None,
    names: bool | None,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Show which prompt, subagent, tool, file and server the bill went on."""
    if (by and speedscope) or (as_csv and not by):
        raise click.UsageError("--csv needs --by, and --speedscope takes the tree without it.")
    is_whole = as_json or as_csv or speedscope
    if names is None:
        names = speedscope is None
    with Ledger(ledger).calls(filters) as calls:
        if speedscope and not names:
            from ledger.queries.anonymous import anonymous  # its tables are slow to import

            calls = anonymous(calls)
        summary = totals.summary(calls)
        shares = profile.shares(calls, by) if by else []
        tree = [] if by else profile.tree(calls, None if is_whole else limit or _SESSIONS)
    shown = shares if is_whole else shares[: limit or _ROWS]
    if by in _NEEDS_NAMES:
        _name_shares(shown, by, Names(ledger, (it.session_id for it in shown if names and it.id)))
    _name_nodes(tree, Names(ledger, (it.id for it in tree if names)))
    if speedscope:
        write_speedscope(tree, speedscope)
        click.echo(f"Wrote {speedscope}", err=True)
    elif as_json:
        print_json(shares if by else tree)
    elif as_csv:
        print_csv(Share.__struct_fields__, shares)
    elif not summary.requests:
        show_nothing(ledger, filters)
    elif not summary.cost_usd:
        show("None of these calls has a cost, so there is nothing to charge.", *footnotes(summary.caveats()))
    else:
        rest = summary.cost_usd - sum(it.cost_usd for it in shown) - sum(it.cost_usd for it in tree)
        listing = share_table(shown, by, summary.cost_usd) if by else table([label("session"), *_MONEY], _rows(tree))
        more = [f"The other {dollars(rest)} is not shown; -n shows more."] if dollars(abs(rest)) != dollars(0) else []
        if any(it.name == profile.UNATTRIBUTED for it in shown):
            more.append("What is not attributed came from an export, or from version 0.1.0. Neither has the pieces.")
        show(listing, *footnotes([*more, _LEGEND, *summary.caveats()]))


def _name_shares(shares: list[Share], by: str, names: Names) -> None:
    for it in shares:
        if it.id:
            unnamed = f"{local(it.started_at)} {short_id(it.id)}" if it.started_at else f"{by} {short_id(it.id)}"
            it.name = ": ".join(filter(None, (it.agent_type, names.get(it.id) or unnamed)))


def _name_nodes(nodes: list[Node], names: Names) -> None:
    for it in nodes:
        if it.id:
            words, when = names.get(it.id), local(it.started_at)
            if it.level == "session":
                it.name = " ".join(filter(None, (short_id(it.id), when, it.note, words)))
            else:
                it.name = ": ".join(
                    filter(None, (it.note, f'"{words}"' if words else f"{it.level} {when} {short_id(it.id)}"))
                )
        _name_nodes(it.children, names)


def _money(it: Node | Share) -> list[Cell]:
    split = (it.added_usd, it.carried_usd)
    return [dollars(it.cost_usd), *(text(dollars(usd) if any(split) else "-", "dim") for usd in split)]


def _rows(nodes: list[Node], depth: int = 0) -> Iterator[list[Cell]]:
    most = _CHILDREN[depth - 1] if depth else len(nodes)
    shown, hidden = nodes[:most], nodes[most:]
    for it in shown:
        yield [text("  " * depth + it.name, "bold" if depth == 0 else "cyan" if it.id else ""), *_money(it)]
        yield from _rows(it.children, depth + 1) if it.children else ()
    if hidden:
        cost = dollars(sum(it.cost_usd for it in hidden))
        yield [text(f"{'  ' * depth}{len(hidden):,} more", "dim"), text(cost, "dim"), "", ""]


def share_table(shares: list[Share], by: str, bill: float) -> RenderableType:
    has_uses = by in ("tool", "server", "file", "skill")
    has_opening = has_uses and any(it.id and it.opening_tokens for it in shares)
    facts = {"used": has_uses, "carried for": by == "file", "opening tokens": has_opening}
    headings = [label(by), *_MONEY, number("share"), *(number(it, is_optional=True) for it in facts if facts[it])]
    rows = []
    for it in shares:
        figures = (f"{it.uses:,}x", plural(it.carried_calls, "call"), tokens(it.opening_tokens))
        chosen = [figure if it.id else "" for figure, is_shown in zip(figures, facts.values(), strict=True) if is_shown]
        name = _short_path(it.name) if by == "file" else it.name
        rows.append([text(name, "" if it.id else "dim"), *_money(it), percent(round(it.cost_usd / bill, 6)), *chosen])
    return table(headings, rows, gap=1)


def _short_path(path: str) -> str:
    """A table cuts a long label at its end, which in a path says most."""
    return path if len(path) <= _PATH_WIDTH else f"…{path[1 - _PATH_WIDTH :]}"
