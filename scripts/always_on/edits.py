"""Changes to the user's files that can be taken out again, whatever else has been edited since.

We keep a record of what we added, and never a copy of a file, since settings may hold keys.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from ledger.errors import UserError
from ledger.storage.paths import data_folder, make_private, replace_file
from scripts.always_on.json_text import with_setting, without_setting
from scripts.launch.agent_settings import read_settings

REFRESH_SECONDS = 3  # without it a status line is drawn before its turn is recorded, and never while idle


class FileEdit(NamedTuple):
    # A command is a script on the PATH. It stays after `off`, doing nothing, since open shells remember it.
    kind: Literal["command", "script", "line", "setting", "status_line"]
    path: str
    text: str  # the whole script, the line, the setting's value, or the status line's command
    key: str = ""  # of a setting
    agent: str = ""  # none for an edit that serves them all

    @property
    def is_in_place(self) -> bool:
        if self.kind in ("setting", "status_line"):
            settings = read_settings(Path(self.path))
            value = settings.get(self.key) if isinstance(settings, dict) else None
            if self.kind == "status_line":  # still ours when the user has changed its padding or its interval
                return isinstance(value, dict) and value.get("command") == self.text
            return value == self.text
        current = _read(Path(self.path))
        return self.text in current.splitlines() if self.kind == "line" else current == self.text


class Applied(NamedTuple):
    edit: FileEdit
    new_paths: list[str]  # the file and its folders, where we made them; the deepest first
    was_blank: bool
    lacked_newline: bool


def applied_edits() -> list[Applied]:
    try:
        return [Applied(FileEdit(*edit), *rest) for edit, *rest in json.loads(_record().read_bytes())]
    except FileNotFoundError:
        return []
    except (ValueError, TypeError) as error:
        raise UserError(f"{_record()} is damaged. Delete it, and take cacheprof's lines out by hand.") from error


def is_always_on(agent: str) -> bool:
    """A damaged record must not stop an agent, which then goes unrecorded."""
    with suppress(UserError, OSError):
        return any(it.edit.agent == agent for it in applied_edits())
    return False


def apply(edit: FileEdit) -> None:
    """The record is written first, so that a crash leaves nothing that `off` would miss."""
    path = Path(edit.path).resolve()
    before = _read(path)
    new_paths = [str(it) for it in (path, *path.parents) if not it.exists()]
    done = Applied(edit, new_paths, not before.strip(), lacked_newline=bool(before) and not before.endswith("\n"))
    _save([*applied_edits(), done])
    make_private(path.parent)
    if edit.kind in ("command", "script"):
        replace_file(path, edit.text.encode(errors="surrogateescape"), 0o700)
    elif edit.kind == "line":
        separator = "\n" if done.lacked_newline else ""
        _write(path, f"{before}{separator}{edit.text}\n")
    else:
        status_line = {"type": "command", "command": edit.text, "refreshInterval": REFRESH_SECONDS}
        value = status_line if edit.kind == "status_line" else edit.text
        _write(path, with_setting(before, edit.key, value, has_others=bool(read_settings(path))))


def undo(done: Applied) -> None:
    edit, path = done.edit, Path(done.edit.path).resolve()
    if edit.kind == "script":
        path.unlink(missing_ok=True)
    elif edit.kind != "command" and edit.is_in_place:
        before = _read(path)
        after = (
            _without_line(before, done) if edit.kind == "line" else without_setting(before, edit.key, done.was_blank)
        )
        if not after.strip() and str(path) in done.new_paths:
            path.unlink()
        else:
            _write(path, after)
    for folder in done.new_paths:
        with suppress(OSError):  # it is not empty, or is the file itself
            Path(folder).rmdir()
    _save([it for it in applied_edits() if it != done])


def _without_line(text: str, done: Applied) -> str:
    lines = text.splitlines(keepends=True)
    kept = "".join(line for line in lines if line.rstrip("\r\n") != done.edit.text)
    was_last = lines[-1].rstrip("\r\n") == done.edit.text
    return kept.removesuffix("\n") if done.lacked_newline and was_last else kept


def _read(path: Path) -> str:
    return path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""


def _write(path: Path, text: str) -> None:
    """With the mode that the file had, and with its hard links, which dotfile managers make."""
    content = text.encode(errors="surrogateescape")
    if not path.exists():
        replace_file(path, content)
    elif path.stat().st_nlink > 1:
        path.write_bytes(content)
    else:
        replace_file(path, content, path.stat().st_mode & 0o777)


def _record() -> Path:
    return data_folder() / "always-on.json"


def _save(edits: list[Applied]) -> None:
    if edits:
        make_private(data_folder())
        replace_file(_record(), json.dumps(edits).encode())
    else:
        _record().unlink(missing_ok=True)
