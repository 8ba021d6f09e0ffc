"""Fits captured text into a width. mitmweb's detail pane does not wrap by itself."""

import re
from collections.abc import Iterator

from rich.cells import cell_len, chop_cells

from classifier.wording import safe

WIDTH = 72  # the pane of a window 1,280 pixels wide

_WORD = re.compile(r"[^ ·]*[ ·]+")  # a diff spells a space as a dot


def wrapped(text: str, opening: str = "", width: int = WIDTH) -> Iterator[str]:
    """One line of text as several. The first starts with `opening`, and the rest are indented as far."""
    for number, line in enumerate(_fitted(safe(text), max(1, width - len(opening)))):
        yield f"{' ' * len(opening) if number else opening}{line}".rstrip(" ")


def _fitted(text: str, width: int) -> Iterator[str]:
    """textwrap counts a wide character as one, and takes quadratic time on a long word such as base64."""
    line, used = "", 0
    for word in _WORD.findall(f"{text} "):
        for piece in [word] if cell_len(word) <= width else chop_cells(word, width):
            if used + cell_len(piece.rstrip(" ")) > width:
                yield line
                line, used = "", 0
            line, used = line + piece, used + cell_len(piece)
    yield line
