"""Finds the files to import, and tells whether one has changed."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from pathlib import Path

from ledger.errors import UserError

_READERS = 2
COMPRESSED = r"(\.gz|\.xz|\.zst)?$"
_IN_FOLDERS = re.compile(
    rf"\.(jsonl|jsonl\.record|mitm|flows?|har){COMPRESSED}|\.(parquet|duckdb)$"
    r"|/opencode[^/]*\.db$|/storage/session/[^/]+/[^/]+\.json$|/session-[^/]+\.json$",
    re.IGNORECASE,
)


def usual_places() -> list[Path]:
    """Where the agents keep their logs, whether or not they are there."""
    home, variable = Path.home(), os.environ.get
    claude = (variable("CLAUDE_CONFIG_DIR") or f"{home / '.claude'},{home / '.config/claude'}").split(",")
    codex = Path(variable("CODEX_HOME") or home / ".codex")
    opencode = Path(variable("XDG_DATA_HOME") or home / ".local/share", "opencode")
    return [
        *(Path(it, "projects") for it in claude if it),
        codex / "sessions",
        codex / "archived_sessions",
        Path(variable("PI_CODING_AGENT_DIR") or home / ".pi/agent", "sessions"),
        *Path(variable("GEMINI_CLI_HOME") or home, ".gemini/tmp").glob("*/chats"),
        *opencode.glob("opencode*.db"),
        opencode / "storage/session",
    ]


def expand(names: Sequence[str | Path]) -> list[Path]:
    """Oldest first, so that a call which a fork's transcript repeats is taken from the original."""
    found: set[Path] = set()
    for name in names:
        given = Path(name).expanduser()
        paths = [given] if given.exists() else [Path(it) for it in glob.glob(str(given), recursive=True)]  # noqa: PTH207
        if not paths:
            raise UserError(f"No file or folder matches {name}.")
        for path in paths:
            found.update(_inside(path.resolve()) if path.is_dir() else [path.resolve()])
    return sorted(found, key=lambda path: (path.stat().st_mtime, path))


def _inside(folder: Path) -> Iterator[Path]:
    for parent, children, files in folder.walk():
        children[:] = [name for name in children if not name.endswith(".state")]  # a ledger's own
        yield from (
            path for name in files if _IN_FOLDERS.search(f"{parent}/{name}") and (path := parent / name).is_file()
        )


def signature(path: Path) -> str:
    """It includes `_READERS`, so that an upgrade reads again what it can now read better."""
    log = Path(f"{path}-wal")  # a database's newest rows may be only here
    files = [path, log] if path.suffix == ".db" and log.exists() else [path]
    versions = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]
    return blake2b(f"{_READERS} {path.as_uri()} {versions}".encode(), digest_size=12).hexdigest()
