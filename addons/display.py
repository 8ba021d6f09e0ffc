"""A call as one line of colour."""

import textwrap
from functools import cache

from rich.console import Console
from rich.text import Text

from classifier.wording import VERDICT_STYLES, dollars, miss_sentence, safe, tokens, verdict
from ledger.row import Row


@cache
def _console() -> Console:
    return Console(highlight=False, soft_wrap=True)


def print_call(row: Row) -> None:
    result = verdict(row.miss_cause, row.cache_read_tokens, row.outcome)
    note = "unread" if row.unread else row.outcome if result == "FAILED" else result
    line = Text.assemble(
        (f"{row.kind:<16} ", "bold" if row.kind == "main" else "cyan"),
        f"{safe(row.model or '-')[-20:]:<20} ",
        ("read ", "dim"),
        f"{tokens(row.cache_read_tokens):>5} ",
        ("written ", "dim"),
        f"{tokens(row.cache_write_tokens):>5} {dollars(row.cost_usd):>7} ",
        (note or "", VERDICT_STYLES.get(note or "", "red")),
    )
    if row.is_large_miss:
        warning = f"{row.miss_cause}: {miss_sentence(row.miss_detail, row.lost_tokens, row.wasted_usd)}"
        line.append("\n" + textwrap.fill(warning, 80, initial_indent="  ", subsequent_indent="  "), "red")
    _console().print(line)
