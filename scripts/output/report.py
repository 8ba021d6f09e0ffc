"""A report as people read it."""

from collections.abc import Iterator

from rich.console import RenderableType

from classifier.wording import dollars, percent, plural, short_id, tokens
from ledger.queries import totals
from ledger.queries.report import Report
from scripts.options import hint
from scripts.output.terminal import BAR, Cell, bar, console, footnotes, label, line, local, number, table, text


def headline(report: totals.Summary) -> Iterator[RenderableType]:
    cost, wasted = report.cost_usd, report.wasted_usd
    if report.misses:
        share = f" ({percent(wasted / cost)} of the bill)" if cost and wasted else ""
        yield line(
            text(f"Wasted {'an unknown amount' if wasted is None else dollars(wasted)}", "bold red"),
            f"{share} on {plural(report.misses, 'cache miss')}.",
        )
    unknown = "No price known" if report.has_usage else "No usage reported"
    spent = text(unknown if cost is None else f"Spent {dollars(cost, is_partial=report.unpriced_requests > 0)}", "bold")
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
        yield f"`{hint('misses')}` says why each miss happened."
    if report.cost_usd:
        yield f"`{hint('profile')}` shows which prompts, tools and files the rest went on."
