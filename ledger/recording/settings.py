"""What a proxy tells its worker at the start."""

from pathlib import Path

from msgspec import Struct

from ledger.config import Config
from ledger.row import Labels


class Settings(Struct, frozen=True, kw_only=True):
    ledger: Path
    config: Config
    labels: Labels = Labels()
    payloads: int = 0
    otel: bool = False
    sends_rows: bool = True  # back to the proxy, for addons that show or act on them
