from contextlib import suppress
from pathlib import Path

from ledger.storage import inbox


def version_of(ledger: Path) -> str:
    """It changes whenever the calls do. The ledger is not opened."""
    marks = []
    for path in (ledger, *inbox.waiting(ledger)):
        with suppress(FileNotFoundError):
            status = path.stat()
            marks.append(f"{status.st_mtime_ns}:{status.st_size}")
    return " ".join(marks)
