from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import click
from rich.console import RenderableType

from classifier.durations import duration
from ledger.filters import Filters
from ledger.findings import quota
from ledger.findings.calls import Record, open_calls
from scripts.formats import print_json
from scripts.options import json_option, selection_options
from scripts.terminal import bar, indented, line, local, show, show_nothing, text

_SHARES_SHOWN = 5


@click.command()
@selection_options
@json_option
def command(ledger: Path, filters: Filters, as_json: bool) -> None:
    """Show each rate-limit window, and what used it."""
    with open_calls(ledger, filters) as calls:
        windows, has_calls = quota.windows(calls), bool(calls)
    if as_json:
        print_json({"windows": windows})
    elif not has_calls:
        show_nothing(ledger, filters)
    elif not windows:
        show("No reply carried rate-limit headers. They are seen only on calls through the proxy.")
    else:
        several = len({it["account"] for it in windows}) > len({it["provider"] for it in windows})
        show(*(item for window in windows for item in _render(window, several)))
        if any(window["sessions"] for window in windows):
            show("", text("Shares are estimates: each rise is split among its calls by list price.", "dim"))


def _render(window: Record, name_account: bool) -> Iterator[RenderableType]:
    used, resets_at = window["used"], window["resets_at"]
    length = f" ({duration(60 * window['window_minutes'])})" if window["window_minutes"] else ""
    account = window["account"] if name_account else None
    name = " ".join(filter(None, (window["provider"], account, window["window"]))) + length
    left = resets_at and (resets_at - datetime.now(UTC)).total_seconds()
    reset = (
        ""
        if left is None
        else f"resets in {duration(left)}"
        if left > 0
        else f"has reset since {local(window['seen_at'])}"
    )
    gauge = bar(used, 15, "red" if used >= 0.9 else "cyan")
    yield line(
        text(f"{name:<26}", "bold"),
        f" {used:>4.0%} ",
        gauge,
        text("·" * (15 - len(gauge)), "dim"),
        f" {reset}",
    )
    if window["sessions"] is not None:
        for label, shares in (("sessions", window["sessions"]), ("kinds", window["kinds"])):
            named = (f"{str(key)[: 13 if label == 'sessions' else None]} {share:.1%}" for key, share in shares.items())
            if shares:
                yield indented(line(text(f"{label:<13}", "dim"), ", ".join(list(named)[:_SHARES_SHOWN])))
        yield indented(line(text("unattributed ", "dim"), f"{window['unattributed']:.1%}"))
