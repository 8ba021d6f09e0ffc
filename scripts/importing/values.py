from pathlib import Path
from typing import NamedTuple


class ImportRequest(NamedTuple):
    ledger: Path
    config: str | None
    tag: str | None
    again: bool


class Outcome(NamedTuple):
    """Of reading one file."""

    path: Path
    calls: int = 0
    bad: tuple[int, ...] = ()  # the numbers of the lines or entries that could not be read
    error: str | None = None
