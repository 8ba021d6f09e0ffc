from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import click
from rich.console import RenderableType

from classifier.wording import duration, percent
from ledger.filters import Filters
from ledger.ledger import Ledger
from ledger.queries import quota
from scripts.options import json_option, selection_options
from scripts.output.data import print_json
from scripts.output.terminal import Cell, bar, indented, line, local, show, show_nothing, text

_SHARES_SHOWN = 5


@click.command()
@selection_options
@json_option
def command(ledger: Path, filters: Filters, as_json: bool) -> None:
    """Show each rate-limit window, what used it, and when it will run out at this rate."""
    with Ledger(ledger).calls(filters) as calls:
        windows, has_calls = quota.windows(calls), bool(calls)
    if as_json:
        print_json({"windows": windows})
    elif not has_calls:
        show_nothing(ledger, filters)
    elif not windows:
        show("No reply carried rate-limit headers. They are seen only on calls through the proxy.")
    else:
        several = len({it.account for it in windows}) > len({it.provider for it in windows})
        show(*(item for window in windows for item in _render(window, several)))
        if any(window.sessions for window in windows):
            show("", text("Shares are estimates: each rise is split among its calls by list price.", "dim"))


def _render(window: quota.Window, name_account: bool) -> Iterator[RenderableType]:
    used, resets_at = window.used, window.resets_at
    length = f" ({duration(60 * window.window_minutes)})" if window.window_minutes else ""
    account = window.account if name_account else None
    name = " ".join(filter(None, (window.provider, account, window.window))) + length
    reset = ""
    if resets_at:
        left = (resets_at - datetime.now(UTC)).total_seconds()
        reset = f" resets in {duration(left)}" if left > 0 else f" has reset since {local(window.seen_at)}"
    gauge = bar(used, 15, "red" if used >= 0.9 else "cyan")
    yield line(text(f"{name:<26}", "bold"), f" {used:>4.0%} ", gauge, text("·" * (15 - len(gauge)), "dim"), reset)
    if window.sessions is not None:
        if not (resets_at and resets_at <= datetime.now(UTC)):
            yield indented(line(text("at this rate ", "dim"), _outlook(window)))
        for title, shares, width in (("sessions", window.sessions, 13), ("kinds", window.kinds, None)):
            if shares:
                named = [f"{key[:width]} {share:.1%}" for key, share in shares.items()]
                yield indented(line(text(f"{title:<13}", "dim"), ", ".join(named[:_SHARES_SHOWN])))
        yield indented(line(text("unattributed ", "dim"), f"{window.unattributed:.1%}"))


def _outlook(window: quota.Window) -> Cell:
    forecast = window.forecast
    if window.used >= 1:
        return text("used up", "red")
    if forecast is None:
        return text("unknown: too little recent use to measure", "dim")
    rate = text(f" ({forecast.used_per_hour:.1%} an hour for {duration(forecast.measured_seconds)})", "dim")
    if forecast.runs_out_at is None:
        return line(f"lasts, with ~{percent(forecast.used_at_reset)} used at the reset", rate)
    left = duration(max(0, (forecast.runs_out_at - datetime.now(UTC)).total_seconds()))
    return line(text(f"runs out in ~{left}, {local(forecast.runs_out_at, '%a %H:%M')}", "red"), rate)
