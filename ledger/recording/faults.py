"""The one error boundary: a fault of ours is logged and counted, and the work goes on."""

import logging
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ledger.errors import UserError

logger = logging.getLogger(__name__)

QUIET_SECONDS = 600  # a fault that keeps happening is only counted for this long after it was logged


class Faults:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._logged_at: dict[str, float] = {}

    @contextmanager
    def survive(self, doing: str, level: int = logging.ERROR) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.note(f"could not {doing}", describe(error), level)

    def note(self, what: str, why: str, level: int = logging.ERROR) -> None:
        self.counts[what] += 1
        now = time.monotonic()
        if what not in self._logged_at or now - self._logged_at[what] >= QUIET_SECONDS:
            self._logged_at[what] = now
            logger.log(level, "cacheprof %s: %s", what, why)

    def summarise(self) -> None:
        """Logs how often each fault was repeated, and starts afresh."""
        counts, self.counts, self._logged_at = self.counts, Counter(), {}
        for what, times in counts.items():
            if times > 1:
                logger.warning("cacheprof %s %d times", what, times)


def describe(error: BaseException) -> str:
    """An arbitrary exception may quote a prompt, so only those about storage are shown in full."""
    if isinstance(error, UserError | OSError) or type(error).__module__.lstrip("_") in ("duckdb", "sqlite3"):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
