"""Words for the ledger's ids and hashes. They are read from the agents' own transcripts, and never stored."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from classifier.cache.blocks import Fingerprinter
from classifier.wording import short_id
from ledger.storage.paths import hash_key
from ledger.transfer import sources
from ledger.transfer.formats import DAMAGED, open_source
from ledger.transfer.transcript_rows import LoggedCall
from ledger.transfer.transcripts import calls_in

_MEMORY_FILES = ("CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md", "AGENTS.md")
_SESSION_ID_CHARACTERS = 36


class Names:
    def __init__(self, ledger: Path, sessions: Iterable[str | None]) -> None:
        self.words: dict[str, str] = {}
        wanted = set(filter(None, sessions))
        if not wanted:
            return
        self._hashed = Fingerprinter(hash_key(ledger)).label
        for path in sources.expand([it for it in sources.usual_places() if it.exists()]):
            if not wanted.isdisjoint(_sessions_named_in(path)):
                with suppress(*DAMAGED), open_source(path) as file:
                    self._learn(list(calls_in(path, file, lambda number: None)))

    def get(self, key: str | None) -> str | None:
        return self.words.get(key or "")

    def _learn(self, calls: list[LoggedCall]) -> None:
        for call in calls:
            if call.title and call.kind == "main":
                self.words[call.session] = call.title
            for key in [call.agent_id] if call.agent_id else [call.user_prompt_id, call.session]:
                if key and call.words:
                    self.words.setdefault(key, call.words)
            for item in (*call.items, *call.reply_items):
                if named := item.file or item.skill:
                    self._learn_path(named, call.folder)
        for folder in {call.folder for call in calls if call.folder}:  # no transcript names the memory files
            for parent in (Path.home(), Path(folder), *Path(folder).parents):
                for memory in _MEMORY_FILES:
                    self._learn_path(str(parent / memory), folder)

    def _learn_path(self, path: str, folder: str | None) -> None:
        self.words[self._hashed(path)] = path.removeprefix(f"{folder}/")


def name_of(ledger: Path, key: str, session: str | None) -> str:
    return Names(ledger, [session]).get(key) or short_id(key)


def _sessions_named_in(path: Path) -> set[str]:
    """An agent ends a transcript's name with its session's id, or keeps a subagent's in a folder of that name."""
    stem = path.name.partition(".")[0]
    return {stem, stem[-_SESSION_ID_CHARACTERS:], *path.parts[-4:-1]}
