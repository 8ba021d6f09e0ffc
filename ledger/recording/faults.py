"""The one error boundary: a fault of ours is logged once and counted, and the work goes on."""

import logging
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ledger.errors import UserError

logger = logging.getLogger(__name__)


class Faults:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    @contextmanager
    def survive(self, doing: str, level: int = logging.ERROR) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.note(f"could not {doing}", _describe(error), level)

    def note(self, what: str, why: str, level: int = logging.ERROR) -> None:
        self.counts[what] += 1
        if self.counts[what] == 1:
            logger.log(level, "cacheprof %s: %s", what, why)

    def summarise(self) -> None:
        for what, times in self.counts.items():
            if times > 1:
                logger.warning("cacheprof %s %d times", what, times)


def _describe(error: Exception) -> str:
    """An arbitrary exception may quote a prompt, so only those about storage are shown in full."""
    if isinstance(error, UserError | OSError) or type(error).__module__.lstrip("_") in ("duckdb", "sqlite3"):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
