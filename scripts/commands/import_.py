import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from classifier.wording import plural, safe
from ledger.errors import UserError
from ledger.ledger import Ledger, LedgerBusy
from ledger.recording.running_totals import forget_running_totals
from ledger.transfer import sources
from scripts.options import config_option, json_option, ledger_option
from scripts.output.data import print_json

if TYPE_CHECKING:
    from scripts.importing.importer import Outcome

_BAD_SHOWN = 5


@click.command()
@click.argument("paths", nargs=-1)
@ledger_option
@config_option
@click.option("--tag", help="Record this tag on the calls of captures, HAR files and transcripts.")
@click.option("--again", is_flag=True, help="Also read files that have not changed since the last import.")
@json_option
def command(
    paths: tuple[str, ...], ledger: Path, config: str | None, tag: str | None, again: bool, as_json: bool
) -> None:
    """Read transcripts, captures, HAR files, exports or other ledgers.

    With no path, it finds the logs of Claude Code, Codex, OpenCode, Pi and Gemini CLI.
    """
    usual = sources.usual_places()
    files = [path for path in sources.expand(paths or [it for it in usual if it.exists()]) if path != ledger]
    if not files:
        raise UserError(f"Found nothing to import in {', '.join(map(str, paths or usual))}.")
    signatures = {path: sources.signature(path) for path in files}
    with Ledger(ledger).calls() as calls:
        before, known = calls.count(), set() if again else set(calls.column(str, "FROM imported_files"))
    # Another ledger may have rows waiting in its inbox, which its own size does not show.
    fresh = [path for path in files if signatures[path] not in known or path.suffix == ".duckdb"]
    unchanged = len(files) - len(fresh)
    outcomes = _read(fresh, ledger, config, tag) if fresh else []
    added = _settle(ledger, [signatures[it.path] for it in outcomes if not it.error]) - before if fresh else 0
    problems = [
        {"path": it.path, "error": it.error, "bad_lines": it.read.bad} for it in outcomes if it.error or it.read.bad
    ]
    if as_json:
        print_json({"added": added, "files": len(fresh), "unchanged_files": unchanged, "problems": problems})
    else:
        _tell(outcomes, added, unchanged)
    sys.exit(2 if any(it.error for it in outcomes) else 0)


def _read(files: list[Path], ledger: Path, config: str | None, tag: str | None) -> "list[Outcome]":
    from classifier.values import Labels
    from ledger.config import load_config  # none of this is needed when nothing is new
    from scripts.importing.importer import import_files

    load_config(config)  # a mistake in it is reported once, before any file
    reading = import_files(files, ledger, config, Labels(tag=tag))
    with click.progressbar(
        reading, len(files), "Importing", hidden=not sys.stderr.isatty(), show_pos=True, file=sys.stderr
    ) as bar:
        return list(bar)


def _settle(ledger: Path, signatures: list[str]) -> int:
    """Moves the rows in and counts them. If the ledger is held they wait in its inbox, where we still see them."""
    with suppress(LedgerBusy), Ledger(ledger).writing(patience=2) as db:
        db.execute("INSERT INTO imported_files SELECT unnest($1::VARCHAR[]) EXCEPT FROM imported_files", [signatures])
    forget_running_totals(ledger)
    with Ledger(ledger).calls() as calls:
        return calls.count()


def _tell(outcomes: "list[Outcome]", added: int, unchanged: int) -> None:
    for it in outcomes:
        if it.error:
            click.echo(safe(f"{it.path}: {it.error}"), err=True)
        if bad := it.read.bad:
            numbers = [*map(str, bad[:_BAD_SHOWN]), "…"][: len(bad)]
            skipped = f"skipped {len(bad):,} that could not be read, at line or entry {', '.join(numbers)}"
            click.echo(safe(f"{it.path}: {skipped}"), err=True)
    parts = [f"Added {plural(added, 'call')} from {plural(len(outcomes), 'file')}"]
    if (repeated := sum(it.read.calls for it in outcomes) - added) > 0:
        parts.append(f"{repeated:,} more were repeats, of calls in the ledger or in a resumed or forked session")
    if unchanged:
        parts.append(f"{plural(unchanged, 'file')} unchanged")
    click.echo(f"{'; '.join(parts)}.")
