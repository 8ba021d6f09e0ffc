"""Reads transcripts into the ledger's inbox, on every core if there is enough to read."""

import gc
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING

from ledger.transfer.formats import DAMAGED, open_source
from scripts.importing.values import ImportRequest, Outcome

if TYPE_CHECKING:
    from ledger.transfer.transcripts import TranscriptReader

_PARALLEL_BYTES = 32 * 2**20  # below this, starting more processes costs more than it saves
_MOST_PROCESSES = 8
_TASKS = 200  # enough to keep each process busy to the end


def import_transcripts(files: list[Path], request: ImportRequest) -> Iterator[Outcome]:
    read = partial(_read, request)
    if len(files) < 2 or sum(path.stat().st_size for path in files) < _PARALLEL_BYTES:
        yield from map(read, files)
        return
    # Rows have no cycles, so the workers need no collector.
    with ProcessPoolExecutor(min(_MOST_PROCESSES, os.cpu_count() or 1), get_context("spawn"), gc.disable) as pool:
        yield from pool.map(read, files, chunksize=max(1, len(files) // _TASKS))


@cache
def _reader(request: ImportRequest) -> "TranscriptReader":
    from ledger.config import load_config  # slow to import, and the workers' parent needs neither
    from ledger.transfer.transcripts import TranscriptReader

    return TranscriptReader(request.ledger, load_config(request.config), request.tag, undoes_prunes=request.again)


def _read(request: ImportRequest, path: Path) -> Outcome:
    reader, bad = _reader(request), list[int]()
    try:
        with open_source(path) as file:
            calls = reader.read(path, file, bad.append)
    except DAMAGED as error:
        return Outcome(path, error=str(error))
    return Outcome(path, calls, tuple(bad))
