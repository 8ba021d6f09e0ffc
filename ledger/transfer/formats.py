"""Opens a file to import, and tells what it is."""

import gzip
import lzma
import re
import zlib
from pathlib import Path
from typing import IO, Literal, cast

from classifier.compression import zstd
from ledger.errors import UserError
from ledger.transfer.sources import COMPRESSED

type Format = Literal["capture", "har", "transcript", "parquet", "ledger"]

DAMAGED = (UserError, OSError, EOFError, lzma.LZMAError, zlib.error, zstd.ZstdError)

_SIGNATURES: dict[bytes, Format] = {rb"PAR1": "parquet", rb".{8}DUCK": "ledger", rb"\d+:\d+:": "capture"}


def open_source(path: Path) -> IO[bytes]:
    if path.suffix == ".zst":
        return cast(IO[bytes], zstd.open(path))
    if path.suffix == ".xz":
        return cast(IO[bytes], lzma.open(path))
    return cast(IO[bytes], gzip.open(path)) if path.suffix == ".gz" else path.open("rb", buffering=2**20)


def format_of(path: Path) -> Format:
    with open_source(path) as file:
        opening = file.read(64)
    for pattern, kind in _SIGNATURES.items():
        if re.match(pattern, opening, re.DOTALL):
            return kind
    is_har = re.search(rf"\.har{COMPRESSED}", path.name.lower()) or re.match(rb'[^{]{0,8}\{\s*"log"', opening)
    return "har" if is_har else "transcript"
