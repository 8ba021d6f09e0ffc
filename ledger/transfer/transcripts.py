"""Reads the transcripts that agents keep."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import batched, chain, islice
from pathlib import Path
from typing import IO

import msgspec

from classifier.cache.analyst import Analyst
from ledger.config import Config
from ledger.errors import UserError
from ledger.prices import Pricer
from ledger.storage.inbox import Inbox
from ledger.storage.paths import hash_key
from ledger.transfer import claude_code, codex, gemini_cli, opencode, pi
from ledger.transfer.transcript_rows import LoggedCall, decoded, rows_of

MAX_LINE_BYTES = 256 * 2**20
_SQLITE = b"SQLite format 3\0"


class _AnyLine(msgspec.Struct, rename="camel"):
    type: object = None
    payload: object = None  # only Codex's lines have one
    project_hash: object = None  # and only Gemini CLI's header


class TranscriptReader:
    def __init__(self, ledger: Path, config: Config, tag: str | None, undoes_prunes: bool) -> None:
        self._tag, self._undoes_prunes = tag, undoes_prunes
        self._inbox, self._pricer = Inbox(ledger), Pricer(config.prices)
        self._analyst = Analyst(config.tables(), hash_key(ledger))

    def read(self, path: Path, file: IO[bytes], on_bad: Callable[[int], None]) -> int:
        """Returns how many calls it found."""
        found = 0
        calls, name = calls_in(path, file, on_bad), path.name.partition(".")[0]
        for rows in batched(rows_of(calls, name, self._analyst, self._pricer, self._tag), 2000):
            for row in rows:
                row.undoes_prune = self._undoes_prunes
            self._inbox.append(msgspec.json.Encoder().encode_lines(rows))
            found += len(rows)
        return found


def calls_in(path: Path, file: IO[bytes], on_bad: Callable[[int], None]) -> Iterator[LoggedCall]:
    lines: Iterator[bytes] = iter(lambda: file.readline(MAX_LINE_BYTES), b"")
    opening = list(islice(lines, 3))
    if opening and opening[0].startswith(_SQLITE):
        return opencode.read_database(path, on_bad)
    if path.match("storage/session/*/*.json"):
        return opencode.read_stored_session(path, on_bad)
    if path.suffix == ".json" and b'"projectHash"' in b"".join(opening):  # one document
        opening, lines = [b"".join(chain(opening, lines))], iter([])
    shapes, lines = list(decoded(opening, _AnyLine, lambda number: None)), chain(opening, lines)
    if not shapes and any(map(bytes.strip, opening)):
        raise UserError("not a capture, HAR file, export, ledger or UTF-8 transcript")
    if any(line.payload for line in shapes):
        return codex.read(decoded(lines, codex.Line, on_bad))
    if any(line.project_hash for line in shapes):
        return gemini_cli.read(decoded(lines, gemini_cli.Line, on_bad), _gemini_folder(path))
    if any(line.type == "session" for line in shapes):
        return pi.read(decoded(lines, pi.Line, on_bad))
    return claude_code.read(decoded(lines, claude_code.Line, on_bad))


def _gemini_folder(path: Path) -> str | None:
    for folder in path.parents[:3]:
        with suppress(OSError, ValueError):
            return (folder / ".project_root").read_text().strip()
    return None
