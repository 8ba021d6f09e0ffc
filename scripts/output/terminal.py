"""Output for people. Every string goes through `text`, so markup and escape codes in it stay text."""

import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from classifier.wording import safe
from ledger.filters import Filters

type Cell = str | Text | None

_WIDEST = 110
_NARROWEST_LABEL = 8

_NO_MATCH = """\
No calls match these filters.
`cacheprof report --by day`, `--by project` or `--by harness` shows what there is."""
_FIRST_STEPS = """\
  cacheprof run -- claude   profile an agent
  cacheprof on              record your agents from now on
  cacheprof import          read your agents' history
  cacheprof demo            see what a report looks like"""


def console(stderr: bool = False) -> Console:
    screen = Console(highlight=False, stderr=stderr)
    screen.width = min(screen.width, _WIDEST if (sys.stderr if stderr else sys.stdout).isatty() else 80)
    return screen


def text(value: object, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text("" if value is None else safe(value), style)


def line(*parts: Cell) -> Text:
    return Text.assemble(*map(text, parts))


def show(*items: RenderableType, stderr: bool = False, width: int | None = None) -> None:
    screen = console(stderr)
    screen.width = width or screen.width
    with screen.capture() as captured:
        for item in items:
            screen.print(text(item) if isinstance(item, str) else item)
    screen.file.write("".join(f"{row.rstrip(' ')}\n" for row in captured.get().splitlines()))


def indented(item: Cell, by: int = 2) -> Padding:
    return Padding(text(item), (0, 0, 0, by), expand=False)


def hanging(lead: Text, rest: Text) -> Table:
    """`rest` wraps beside `lead`, and not under it."""
    grid = Table.grid(padding=(0, 2))
    grid.add_row(lead, rest)
    return grid


class Column(NamedTuple):
    title: str
    is_optional: bool = False  # a narrow screen leaves it out, the last such column first
    is_number: bool = False
    may_be_cut: bool = False


BAR = Column("", is_optional=True)


def number(title: str, is_optional: bool = False) -> Column:
    return Column(title, is_optional, is_number=True)


def label(title: str, is_optional: bool = False) -> Column:
    return Column(title, is_optional, may_be_cut=True)


def table(headings: Sequence[Column | str], rows: Iterable[Sequence[Cell]], gap: int = 2) -> Table:
    columns = [Column(it) if isinstance(it, str) else it for it in headings]
    cells = [[text(cell) for cell in row] for row in rows]
    widths = {index: _least_width(it, [row[index] for row in cells]) + gap for index, it in enumerate(columns)}
    optional = [index for index, column in enumerate(columns) if column.is_optional]
    while optional and sum(widths.values()) - gap > console().width:
        del widths[optional.pop()]
    grid = Table(box=None, pad_edge=False, padding=(0, gap, 0, 0), header_style="dim")
    for it in (columns[index] for index in widths):
        grid.add_column(text(it.title), justify="right" if it.is_number else "left", no_wrap=not it.may_be_cut)
    for row in cells:
        for cell in row:
            cell.no_wrap, cell.overflow = True, "ellipsis"
        grid.add_row(*(row[index] for index in widths))
    return grid


def _least_width(column: Column, cells: list[Text]) -> int:
    width = max(cell.cell_len for cell in (text(column.title), *cells))
    return min(width, _NARROWEST_LABEL) if column.may_be_cut else width


def bar(share: float | None, width: int = 12, style: str = "cyan") -> Text:
    eighths = round(min(1, max(0, share or 0)) * width * 8)
    return Text("█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip(), style)


def local(moment: datetime | None, layout: str = "%b %d %H:%M") -> str:
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone().strftime(layout) if moment else "-"


def time_of_day(moment: datetime | None, today: str = "%H:%M", earlier: str = "%b %d %H:%M") -> str:
    """In one of two layouts, so that an old time is not taken for today's."""
    return local(moment, today if local(moment, "%F") == local(datetime.now(UTC), "%F") else earlier)


def short_model(model: str | None) -> str:
    return (model or "-").rpartition("claude-")[2].rpartition("/")[2]


def footnotes(notes: Iterable[str]) -> list[RenderableType]:
    lines = [text(note, "dim") for note in notes]
    return ["", *lines] if lines else []


def get_started(ledger: Path) -> str:
    return f"No calls are recorded yet in {safe(ledger)}. To get started:\n\n{_FIRST_STEPS}"


def show_nothing(ledger: Path, filters: Filters) -> None:
    print(_NO_MATCH if any(filters) and ledger.exists() else get_started(ledger))
