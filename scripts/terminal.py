"""Output for people. Every string goes through `text`, so markup and escape codes in it stay text."""

import re
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ledger.filters import Filters
from ledger.wording import safe

type Cell = str | Text | None

_WIDEST = 110
_NARROWEST_LABEL = 8

_FIRST_STEPS = """\
  cacheprof run -- claude   profile an agent
  cacheprof on              record your agents from now on
  cacheprof import          read your Claude Code and Codex history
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


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], gap: int = 2) -> Table:
    """A heading that starts with `>` is a number's, and one with `~` may be cut short to fit.

    With `?` before that, a narrow screen leaves the column out, the last such column first.
    """
    columns = list(zip(headings, *(map(text, row) for row in rows), strict=True))
    spare = [index for index, heading in enumerate(headings) if heading.startswith("?")]
    while spare and sum(_least_width(*column) + gap for column in columns) - gap > console().width:
        del columns[spare.pop()]
    grid = Table(box=None, pad_edge=False, padding=(0, gap, 0, 0), header_style="dim")
    for heading, *_ in columns:
        marks, title = _read_heading(heading)
        grid.add_column(title, justify="right" if ">" in marks else "left", no_wrap="~" not in marks)
    for cells in list(zip(*columns, strict=True))[1:]:
        for cell in cells:
            cell.no_wrap, cell.overflow = True, "ellipsis"
        grid.add_row(*cells)
    return grid


def _read_heading(heading: str) -> tuple[str, Text]:
    title = re.sub(r"^\??[>~]?", "", heading)
    return heading.removesuffix(title), text(title)


def _least_width(heading: str, *cells: Text) -> int:
    marks, title = _read_heading(heading)
    width = max(cell.cell_len for cell in (title, *cells))
    return min(width, _NARROWEST_LABEL) if "~" in marks else width


def bar(share: float | None, width: int = 12, style: str = "cyan") -> Text:
    eighths = round(min(1, max(0, share or 0)) * width * 8)
    return Text("█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip(), style)


def local(moment: datetime | None, layout: str = "%b %d %H:%M") -> str:
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone().strftime(layout) if moment else "-"


def short_model(model: str | None) -> str:
    return (model or "-").rpartition("claude-")[2].rpartition("/")[2]


def footnotes(notes: Sequence[str]) -> list[RenderableType]:
    return ["", *(text(note, "dim") for note in notes)] if notes else []


def get_started(ledger: Path) -> str:
    return f"No calls are recorded yet in {safe(ledger)}. To get started:\n\n{_FIRST_STEPS}"


def show_nothing(ledger: Path, filters: Filters) -> None:
    print("No calls match these filters." if any(filters) and ledger.exists() else get_started(ledger))
