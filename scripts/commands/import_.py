import sys
from pathlib import Path

import click

from classifier.wording import plural, safe
from ledger.errors import UserError
from ledger.storage import imported
from ledger.transfer import sources
from scripts.importing.values import ImportRequest, Outcome
from scripts.options import config_option, json_option, ledger_option

_BAD_SHOWN = 5
_NO_LOGS = """\
Found nothing to import from Claude Code, Codex, OpenCode, Pi or Gemini CLI.
If their logs are not in the usual folders, name the folder. Otherwise:
  cacheprof run -- claude   record an agent
  cacheprof demo            see what a report looks like"""


@click.command()
@click.argument("paths", nargs=-1)
@ledger_option
@config_option
@click.option("--tag", help="Record this tag on the calls of captures, HAR files and transcripts.")
@click.option("--again", is_flag=True, help="Also read files that have not changed, and take back pruned calls.")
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
        raise UserError(f"Found nothing to import in {', '.join(paths)}." if paths else _NO_LOGS)
    signatures = {path: sources.signature(path) for path in files}
    if not again and imported.has_all(ledger, signatures.values()):
        outcomes, added = list[Outcome](), 0
    else:
        from scripts.importing.importer import import_changed  # DuckDB takes longer to import than all of the above

        outcomes, added = import_changed(signatures, ImportRequest(ledger, config, tag, again))
    unchanged = len(files) - len(outcomes)
    if as_json:
        from scripts.output.data import print_json

        problems = [{"path": it.path, "error": it.error, "bad_lines": it.bad} for it in outcomes if it.error or it.bad]
        print_json({"added": added, "files": len(outcomes), "unchanged_files": unchanged, "problems": problems})
    else:
        _tell(outcomes, added, unchanged)
    sys.exit(2 if any(it.error for it in outcomes) else 0)


def _tell(outcomes: list[Outcome], added: int, unchanged: int) -> None:
    for it in outcomes:
        if it.error:
            click.echo(safe(f"{it.path}: {it.error}"), err=True)
        if bad := it.bad:
            numbers = [*map(str, bad[:_BAD_SHOWN]), "…"][: len(bad)]
            skipped = f"skipped {len(bad):,} that could not be read, at line or entry {', '.join(numbers)}"
            click.echo(safe(f"{it.path}: {skipped}"), err=True)
    parts = [f"Added {plural(added, 'call')} from {plural(len(outcomes), 'file')}"]
    if (repeated := sum(it.calls for it in outcomes) - added) > 0:
        parts.append(
            f"{repeated:,} more were in the ledger already, repeated in a resumed or forked session, or pruned"
        )
    if unchanged:
        parts.append(f"{plural(unchanged, 'file')} unchanged")
    click.echo(f"{'; '.join(parts)}.")
