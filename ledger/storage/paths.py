"""Where our files live, and how they stay private."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

MAX_CONFIG_BYTES = 2**20


def data_folder() -> Path:
    return platformdirs.user_data_path("cacheprof")


def ledger_path(given: str | Path | None = None) -> Path:
    chosen = given or os.environ.get("CACHEPROF_LEDGER") or data_folder() / "ledger.duckdb"
    return Path(chosen).expanduser().resolve()


def chosen_config(given: str | Path | None = None) -> Path | None:
    chosen = given or os.environ.get("CACHEPROF_CONFIG")
    return Path(chosen).expanduser().absolute() if chosen else None


def default_config() -> Path:
    return platformdirs.user_config_path("cacheprof") / "config.yaml"


def state_folder(ledger: Path) -> Path:
    return ledger.with_name(ledger.name + ".state")


def make_private(folder: Path) -> Path:
    """Creates the folder and its missing parents as 0700. One that exists keeps its mode."""
    if not folder.is_dir():
        make_private(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
    return folder


def write_private(path: Path, content: bytes) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)


def publish(draft: Path, path: Path) -> None:
    """Moves a finished file into place, unless another process got there first."""
    with suppress(FileExistsError):
        os.link(draft, path)
    draft.unlink()


def replace_file(path: Path, content: bytes, mode: int = 0o600) -> None:
    """A reader sees the old content or the new, and never a part."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        write_private(draft, content)
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Waits until no other process is inside."""
    make_private(path.parent)
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def secret_in(path: Path) -> bytes:
    """Made on first use. Processes that start together all get the same."""
    if not path.exists():
        draft = make_private(path.parent) / f"{path.stem}.{os.urandom(4).hex()}"
        write_private(draft, os.urandom(32))
        publish(draft, path)
    return path.read_bytes()[:32]


def hash_key(ledger: Path) -> bytes:
    """The secret behind every hash. It stays outside the ledger, so a shared ledger confirms no guess."""
    return secret_in(state_folder(ledger) / "hash.key")
