"""Reads files into the ledger. Each kind has its own reader, imported only when there is such a file."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from ledger.errors import UserError
from ledger.ledger import Ledger, LedgerBusy, frugal
from ledger.recording.running_totals import forget_running_totals
from ledger.storage import imported
from ledger.storage.version import version_of
from ledger.transfer import parquet
from ledger.transfer.formats import DAMAGED, Format, format_of
from scripts.importing.transcripts import import_transcripts
from scripts.importing.values import ImportRequest, Outcome


def import_changed(signatures: dict[Path, str], request: ImportRequest) -> tuple[list[Outcome], int]:
    """What came of each file that the ledger does not know, and how many calls that added."""
    ledger = request.ledger
    opened = Ledger(ledger)
    before, known = _contents(opened)
    # Another ledger may have rows waiting in its inbox, which its own size does not show.
    fresh = [path for path in signatures if request.again or signatures[path] not in known or path.suffix == ".duckdb"]
    reading = _import_files(fresh, request)
    is_hidden = not (fresh and sys.stderr.isatty())
    with click.progressbar(reading, len(fresh), "Importing", hidden=is_hidden, show_pos=True, file=sys.stderr) as bar:
        outcomes = list(bar)
    if fresh:
        _settle(opened, [signatures[it.path] for it in outcomes if not it.error])
    with opened.calls() as calls:
        known = set(calls.column(str, "FROM imported_files"))
        imported.remember(ledger, (it for path, it in signatures.items() if it in known and path.suffix != ".duckdb"))
        return outcomes, calls.count() - before if fresh else 0


def _contents(ledger: Ledger) -> tuple[int, set[str]]:
    """How many calls it has, and the signatures of the files that it has read."""
    if not version_of(ledger.path):  # an empty stand-in would take as long to make as the ledger itself
        return 0, set()
    with ledger.calls() as calls:
        return calls.count(), set(calls.column(str, "FROM imported_files"))


def _settle(ledger: Ledger, signatures: list[str]) -> None:
    """Moves the rows in. If the ledger is held they wait in its inbox, where we still see them."""
    with suppress(LedgerBusy), ledger.writing(patience=2) as db:
        db.execute("INSERT INTO imported_files SELECT unnest($1::VARCHAR[]) EXCEPT FROM imported_files", [signatures])
    forget_running_totals(ledger.path)


def _import_files(files: list[Path], request: ImportRequest) -> Iterator[Outcome]:
    """A file that cannot be read is reported, and the others still load."""
    by_format: dict[Format, list[Path]] = {}
    for path in files:
        try:
            by_format.setdefault(format_of(path), []).append(path)
        except DAMAGED as error:
            yield Outcome(path, error=str(error))
    yield from import_transcripts(by_format.get("transcript", []), request)
    if "capture" in by_format or "har" in by_format:
        from scripts.importing.traffic import import_traffic

        yield from import_traffic(by_format.get("capture", []), by_format.get("har", []), request)
    with frugal(request.ledger) as own:
        for export in parquet.import_exports(own, by_format.get("parquet", [])):
            yield _outcome(export.path, [export])
        for path in by_format.get("ledger", []):
            try:
                yield _outcome(path, parquet.import_ledger(own, path))
            except UserError as error:
                yield Outcome(path, error=str(error))


def _outcome(path: Path, parts: list[parquet.Export]) -> Outcome:
    timeless = tuple(number for it in parts for number in it.timeless)
    error = next((it.error for it in parts if it.error), None)
    return Outcome(path, sum(it.rows_read for it in parts) - len(timeless), timeless, error)
