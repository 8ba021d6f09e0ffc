"""Reads files into the ledger, each through the pipeline that live traffic takes."""

import gc
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple, cast

from classifier.values import Labels
from ledger.config import load_config
from ledger.errors import UserError
from ledger.ledger import Ledger
from ledger.recording.recorder import Recorder
from ledger.transfer import har, parquet
from ledger.transfer.sources import DAMAGED, Format, format_of, open_source
from ledger.transfer.transcripts import Read, TranscriptReader
from scripts.importing.ordering import Message, in_order

_PARALLEL_BYTES = 32 * 2**20  # below this, starting more processes costs more than it saves
_CALLS_BETWEEN_SAVES = 1000


class Outcome(NamedTuple):
    path: Path
    read: Read = Read()
    error: str | None = None


def import_files(files: list[Path], ledger: Path, config: str | None, labels: Labels) -> Iterator[Outcome]:
    """A file that cannot be read is reported, and the others still load."""
    by_format: dict[Format, list[Path]] = {}
    for path in files:
        try:
            by_format.setdefault(format_of(path), []).append(path)
        except DAMAGED as error:
            yield Outcome(path, error=str(error))
    yield from _transcripts(by_format.get("transcript", []), partial(_transcript, ledger, config, labels.tag))
    if traffic := [(path, kind) for kind in ("capture", "har") for path in by_format.get(kind, [])]:
        recorder = Recorder(ledger, load_config(config), labels)
        yield from _traffic([_TrafficFile(path, kind) for path, kind in traffic], recorder)
        recorder.close()
        if recorder.inbox.held:
            raise UserError(f"Could not write to the inbox of {ledger}.")
    if tables := [(path, kind) for kind in ("parquet", "ledger") for path in by_format.get(kind, [])]:
        with Ledger(ledger).writing() as db:
            for path, kind in tables:
                read = parquet.import_ledger if kind == "ledger" else parquet.import_parquet
                try:
                    yield Outcome(path, read(db, path))
                except UserError as error:
                    yield Outcome(path, error=str(error))


def _transcripts(files: list[Path], read: Callable[[Path], Outcome]) -> Iterator[Outcome]:
    if len(files) < 2 or sum(path.stat().st_size for path in files) < _PARALLEL_BYTES:
        yield from map(read, files)
        return
    # Rows have no cycles, so the workers need no collector.
    with ProcessPoolExecutor(min(8, os.cpu_count() or 1), get_context("spawn"), gc.disable) as pool:
        yield from pool.map(read, files, chunksize=max(1, len(files) // 200))


@cache
def _reader(ledger: Path, config: str | None, tag: str | None) -> TranscriptReader:
    return TranscriptReader(ledger, load_config(config), tag)


def _transcript(ledger: Path, config: str | None, tag: str | None, path: Path) -> Outcome:
    try:
        with open_source(path) as file:
            return Outcome(path, _reader(ledger, config, tag).read(path, file))
    except DAMAGED as error:
        return Outcome(path, error=str(error))


class _TrafficFile:
    def __init__(self, path: Path, kind: str) -> None:
        self._path, self._messages = path, _capture if kind == "capture" else har.read
        self._bad: list[int] = []
        self._error: str | None = None
        self.calls = 0

    def read(self) -> Iterator[Message]:
        self._bad = []
        try:
            with open_source(self._path) as file:
                yield from self._messages(file, self._bad.append)
        except DAMAGED as problem:
            self._error = str(problem)

    @property
    def outcome(self) -> Outcome:
        return Outcome(self._path, Read(self.calls, tuple(self._bad)), self._error)


def _traffic(files: list[_TrafficFile], recorder: Recorder) -> list[Outcome]:
    for number, (index, message) in enumerate(in_order([file.read for file in files]), 1):
        files[index].calls += len(list(recorder.record(message)))
        if number % _CALLS_BETWEEN_SAVES == 0:
            recorder.save()
    return [file.outcome for file in files]


def _capture(file: IO[bytes], _: Callable[[int], None]) -> Iterator[Message]:
    from mitmproxy import exceptions, http, io  # slow to import, and transcripts do not need it

    from addons.flows import messages_of

    try:
        for flow in io.FlowReader(cast(BinaryIO, file)).stream():
            if isinstance(flow, http.HTTPFlow):
                yield from messages_of(flow)
    except (exceptions.FlowReadException, ValueError, TypeError, KeyError, AssertionError) as error:
        raise UserError("the capture is cut short or corrupt; the flows before that point were read") from error
