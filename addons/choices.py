"""A lever's choice for each session, made at its first turn and kept across restarts."""

from contextlib import closing
from hashlib import blake2b
from pathlib import Path

from classifier.cache.blocks import canonical
from classifier.rewrites.pipeline import Outgoing
from ledger.storage import state
from ledger.storage.paths import hash_key

_CHOICES_BYTES = 4 * 2**20
_CHOICES_IN_MEMORY = 1000


class SessionChoices:
    """Changing course later would lose the cache, so a session that began without the lever stays without it."""

    def __init__(self, lever: str) -> None:
        self._lever = lever
        self._known: dict[bytes, bytes] = {}

    def choice(self, outgoing: Outgoing, ledger: Path, proposed: bytes) -> bytes:
        """Empty when the lever must stay off."""
        request, identity = outgoing.request, outgoing.identity
        first_message = next((part.path.partition("]")[0] for part in request.parts if part.role == "user"), "")
        opening = [it.content for it in request.parts if it.path.partition("]")[0] == first_message]
        if not identity.session and (request.server_state or not opening):
            return b""  # its later turns could not be recognised
        scope = blake2b(canonical([self._lever, identity.session or opening])).digest()
        if scope not in self._known:
            if_new = None  # only the main conversation decides for its session
            if identity.kind == "main":
                is_first_turn = not request.delta and all(part.role != "assistant" for part in request.parts)
                if_new = proposed if is_first_turn else b""
            if (chosen := _stored(ledger, scope, if_new)) is None:
                return b""
            if len(self._known) >= _CHOICES_IN_MEMORY:
                self._known.clear()
            self._known[scope] = chosen
        return self._known[scope]


def _stored(ledger: Path, scope: bytes, if_new: bytes | None) -> bytes | None:
    key = blake2b(scope, key=hash_key(ledger), digest_size=16).hexdigest()
    with closing(state.connect(ledger)) as db:
        choices = state.StateTable(db, "choices", _CHOICES_BYTES)
        if (chosen := choices.get(key)) is None and if_new is not None:
            choices.put({key: (chosen := if_new)})
        return chosen
