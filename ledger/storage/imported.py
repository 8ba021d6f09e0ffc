"""Remembers which files the ledger held after the last import, so that the next need not open it to find nothing new.

The note counts only while the ledger is exactly as that import left it. Otherwise the ledger's own list decides.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ledger.storage.paths import replace_file, state_folder
from ledger.storage.version import version_of


def remember(ledger: Path, signatures: Iterable[str]) -> None:
    with suppress(OSError):
        replace_file(_note(ledger), "\n".join([version_of(ledger), *signatures]).encode())


def has_all(ledger: Path, signatures: Iterable[str]) -> bool:
    with suppress(OSError):
        version, *known = _note(ledger).read_text().split("\n")
        return version == version_of(ledger) and set(known).issuperset(signatures)
    return False


def _note(ledger: Path) -> Path:
    return state_folder(ledger) / "imported"
