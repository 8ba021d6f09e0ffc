"""Reads the transcripts that agents keep."""

from collections.abc import Iterator
from itertools import batched, chain, islice
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from ledger.config import Config
from ledger.errors import UserError
from ledger.prices import Pricer
from ledger.storage.inbox import Inbox
from ledger.transfer import claude_code, codex
from ledger.transfer.transcript_rows import decoded, rows_of

MAX_LINE_BYTES = 256 * 2**20


class _AnyLine(msgspec.Struct):
    payload: object = None  # only Codex's lines have one


class Read(NamedTuple):
    calls: int = 0
    bad: tuple[int, ...] = ()  # the numbers of the lines or entries that could not be read


class TranscriptReader:
    def __init__(self, ledger: Path, config: Config, tag: str | None) -> None:
        self._tag = tag
        self._inbox, self._tables, self._pricer = Inbox(ledger), config.tables(), Pricer(config.prices)

    def read(self, file: IO[bytes]) -> Read:
        bad: list[int] = []
        lines: Iterator[bytes] = iter(lambda: file.readline(MAX_LINE_BYTES), b"")
        opening = list(islice(lines, 3))
        if any(line.payload for line in decoded(opening, _AnyLine, lambda number: None)):
            calls = codex.read(decoded(chain(opening, lines), codex.Line, bad.append))
        else:
            calls = claude_code.read(decoded(chain(opening, lines), claude_code.Line, bad.append))
        found = 0
        for rows in batched(rows_of(calls, self._tables, self._pricer, self._tag), 2000):
            self._inbox.append(msgspec.json.Encoder().encode_lines(rows))
            found += len(rows)
        if not found and opening and bad[: len(opening)] == list(range(1, len(opening) + 1)):
            raise UserError("not a capture, HAR file, export, ledger or UTF-8 transcript")
        return Read(found, tuple(bad))
