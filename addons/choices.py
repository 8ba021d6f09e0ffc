"""What the levers have decided for a session or a conversation, kept across restarts."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from hashlib import blake2b
from pathlib import Path

from classifier.cache.blocks import canonical
from classifier.rewrites.pipeline import Outgoing
from classifier.values import Request
from ledger.storage import state
from ledger.storage.paths import hash_key

_CHOICES_BYTES = 4 * 2**20
_CHOICES_IN_MEMORY = 1000
_RESUMABLE_SECONDS = 30 * 86_400  # as long as Claude Code keeps a transcript


class SessionChoices:
    """Changing course later would lose the cache, so a session that began without the lever stays without it."""

    def __init__(self, lever: str) -> None:
        self._lever = lever
        self._known: dict[tuple[bytes, ...], bytes] = {}

    def choice(self, outgoing: Outgoing, ledger: Path, proposed: bytes) -> bytes:
        """Empty when the lever must stay off."""
        request, identity = outgoing.request, outgoing.identity
        opening = _opening(request)
        if not identity.session and (request.server_state or not opening):
            return b""  # its later turns could not be recognised
        # A fork has a session id of its own, and is known by the message that it opens with.
        scopes = tuple(blake2b(canonical([self._lever, it])).digest() for it in (identity.session, opening) if it)
        if scopes not in self._known:
            if (chosen := self._stored(outgoing, ledger, scopes, proposed)) is None:
                return b""
            if len(self._known) >= _CHOICES_IN_MEMORY:
                self._known.clear()
            self._known[scopes] = chosen
        return self._known[scopes]

    def _stored(self, outgoing: Outgoing, ledger: Path, scopes: tuple[bytes, ...], proposed: bytes) -> bytes | None:
        """None while nothing is decided: only the main conversation decides for its session."""
        request, secret = outgoing.request, hash_key(ledger)
        is_first_turn = not request.delta and all(part.role != "assistant" for part in request.parts)
        keys = [blake2b(scope, key=secret, digest_size=16).hexdigest() for scope in scopes]
        with _choices(ledger) as table:
            stored = map(table.get, keys[:1] if is_first_turn else keys)
            chosen = next((it for it in stored if it is not None), None)
            if chosen is None:
                if outgoing.identity.kind != "main":
                    return None
                chosen = proposed if is_first_turn else b""
            if chosen or proposed:
                table.put(dict.fromkeys(keys, chosen))
            if chosen:
                table.put({self._lever: str(time.time()).encode()})
        return chosen

    def may_be_resumed(self, ledger: Path) -> bool:
        """Whether a session had this lever lately."""
        if not state.state_file(ledger).exists():
            return False
        with _choices(ledger) as table:
            used_at = table.get(self._lever)
        return time.time() - float(used_at or 0) < _RESUMABLE_SECONDS


class Conversations:
    """A set of them. One is known by its agent's id, or else by its session and the message that it opens with."""

    def __init__(self, name: str) -> None:
        self._name = name

    def add(self, outgoing: Outgoing, ledger: Path) -> None:
        with _choices(ledger) as table:
            table.put({self._key(outgoing, ledger): b""})

    def has(self, outgoing: Outgoing, ledger: Path) -> bool:
        with _choices(ledger) as table:
            return table.get(self._key(outgoing, ledger)) is not None

    def _key(self, outgoing: Outgoing, ledger: Path) -> str:
        it = outgoing.identity
        own = it.agent if it.agent and it.kind == "subagent" else _opening(outgoing.request)
        return blake2b(
            canonical([self._name, it.session, it.kind, own]), key=hash_key(ledger), digest_size=16
        ).hexdigest()


def _opening(request: Request) -> list[object]:
    first_message = next((part.path.partition("]")[0] for part in request.parts if part.role == "user"), "")
    return [it.content for it in request.parts if it.path.partition("]")[0] == first_message]


@contextmanager
def _choices(ledger: Path) -> Iterator[state.StateTable]:
    with closing(state.connect(ledger)) as db:
        yield state.StateTable(db, "choices", _CHOICES_BYTES)
