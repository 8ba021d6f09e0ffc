from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import click
from rich.console import RenderableType

from classifier.wording import (
    VERDICT_STYLES,
    dollars,
    duration,
    plural,
    short_id,
    short_path,
    tokens,
)
from classifier.wrapping import wrapped
from ledger.ledger import Ledger
from ledger.queries.judgement import judge
from ledger.queries.request import MAX_DIFFS, BlockPair, Explanation, ShownBlock, explain
from scripts.options import json_option, ledger_option
from scripts.output.data import print_json
from scripts.output.terminal import (
    Cell,
    Column,
    console,
    label,
    line,
    number,
    short_model,
    show,
    table,
    text,
    time_of_day,
)

_SIGNS = {
    "same": (" ", ""),
    "added": ("+", "green"),
    "removed": ("-", "red"),
    "edited": ("~", "bold yellow"),
    "moved": ("↕", "yellow"),
}
_DIFF_STYLES = {"+": "green", "-": "red"}


@click.command()
@click.argument("request_id", metavar="ID")
@ledger_option
@click.option("--all", "everything", is_flag=True, help="List every block and every diff.")
@json_option
def command(request_id: str, ledger: Path, everything: bool, as_json: bool) -> None:
    """Set a request beside the one before it, block by block."""
    with Ledger(ledger).calls() as calls:
        found = explain(calls, ledger, request_id, None if everything else MAX_DIFFS)
    if as_json:
        print_json(found)
    else:
        show(*render(found, everything), *_diffs(found))


def render(found: Explanation, everything: bool = False) -> Iterator[RenderableType]:
    """All but the diffs, which hold prompt text."""
    yield from (*_verdict(found), "", _usage(found))
    if session := found.request.session_id:
        yield text(f"In the session {short_id(session)}.", "dim")
    yield from ("", *_blocks(found, everything))


def _verdict(found: Explanation) -> Iterator[RenderableType]:
    judgement = judge(found.request)
    yield text(judgement.heading, VERDICT_STYLES[judgement.verdict])
    yield from judgement.sentences
    if found.fix:
        yield line(text("Fix: ", "green"), found.fix)


def _usage(found: Explanation) -> RenderableType:
    described = [Column("started", is_optional=True), label("kind", is_optional=True), label("model", is_optional=True)]
    return table(
        ["", "id", *described, number("idle", is_optional=True), number("read"), number("write"), number("cost")],
        (
            [
                text(which, "dim"),
                short_id(it.id),
                time_of_day(it.started_at, "%H:%M:%S", "%b %d %H:%M:%S"),
                it.kind,
                short_model(it.model),
                "-" if it.idle_seconds is None else duration(it.idle_seconds),
                tokens(it.cache_read_tokens),
                tokens(it.cache_write_tokens),
                dollars(it.cost_usd),
            ]
            for which, it in (("before", found.previous), ("this", found.request))
            if it
        ),
    )


def _blocks(found: Explanation, everything: bool) -> Iterator[RenderableType]:
    if not found.blocks:
        reasons = "it came from a transcript or an export, was unread, or continues a history that was not recorded"
        yield text(f"Its blocks are not in the ledger: {reasons}.", "dim")
        return
    if found.summary:
        yield text(f"Blocks: {found.summary}", "bold")
    rows: list[list[Cell]] = []
    for (change, notable), group in groupby(found.blocks, lambda it: (it.change, _is_notable(it))):
        run = list(group)
        hidden = 0 if everything or notable or len(run) < 5 else len(run) - 2
        for pair in [run[0], None, run[-1]] if hidden else run:
            sign, style = _SIGNS[change]
            if pair is None:
                rows.append(["", "", text(sign, style), text(f"… {plural(hidden, 'block')} more", "dim"), ""])
                continue
            rows.append([*_side(pair.before, style), text(sign, style), *_side(pair.after, style)])
            if pair.after and pair.after.read_ends_here:
                rows.append(["", "", "", text("└ the read ended about here", "cyan"), ""])
    yield table([label("before"), number("bytes"), "", label("this request"), number("bytes")], rows, gap=1)


def _is_notable(pair: BlockPair) -> bool:
    has_marker = any(side and side.marker for side in (pair.before, pair.after))
    return has_marker or bool(pair.after and pair.after.read_ends_here)


def _side(block: ShownBlock | None, style: str) -> list[Cell]:
    if block is None:
        return ["", ""]
    marker = text(f" ◆{block.marker}", "magenta") if block.marker else ""
    return [
        line(text(short_path(block.path), style), marker, text(f" {block.name or block.type}", style or "dim")),
        f"{block.bytes:,}",
    ]


def _diffs(found: Explanation) -> Iterator[RenderableType]:
    width = console().width
    for diff in found.diffs:
        yield from ("", text(diff.title, "bold"))
        for row in diff.lines:
            style = _DIFF_STYLES.get(row[0], "dim")
            yield from (text(part, style) for part in wrapped(row[2:], f"  {row[0]} ", width))
    if found.diffs_left_out:
        yield from ("", text(f"… and {plural(found.diffs_left_out, 'more diff')}. --all shows every one.", "dim"))
    if found.diffs_without_text:
        missing = f"The text of {plural(found.diffs_without_text, 'changed block')} is not kept."
        yield from ("", text(f"{missing} `cacheprof run --payloads 20` keeps that of the last 20 requests.", "dim"))
