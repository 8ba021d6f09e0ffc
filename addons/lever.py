"""What the levers share: reading a request before it leaves, and changing it on the record."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import closing
from functools import cached_property
from hashlib import blake2b
from pathlib import Path

from mitmproxy import http

from addons import flows
from addons.options import Options
from classifier import headers
from classifier.cache.blocks import canonical
from classifier.call import KEEPWARM
from classifier.compression import decompress
from classifier.framing import parse
from classifier.identify import Identity, Signals, identify
from classifier.loose import obj
from classifier.values import Marker, Request, Rewrite, Unreadable
from ledger.storage import shelf
from ledger.storage.paths import hash_key

_CHOICES_BYTES = 4 * 2**20
_CHOICES_IN_MEMORY = 1000


class Outgoing:
    """A request that may be rewritten. Raises Unreadable, with the reason, for one that must be left alone."""

    def __init__(self, flow: http.HTTPFlow, options: Options) -> None:
        endpoint = flows.endpoint_of(flow)
        assert endpoint
        self.flow, self.endpoint = flow, endpoint
        self._options, self._headers = options, flows.headers_of(flow.request)
        if headers.is_signed(self._headers) or b"X-Amz-Signature=" in flow.request.data.path:
            raise Unreadable("it is signed")
        self.body = decompress(flow.request.raw_content or b"", self._headers.get("content-encoding", ""))

    @cached_property
    def request(self) -> Request:
        return self.endpoint.dialect.read_request(obj(parse(self.body)))

    @cached_property
    def identity(self) -> Identity:
        return identify(Signals(flows.path_of(self.flow), self._headers, self.request), self._options.tables)

    def send_instead(self, body: bytes, levers: list[str], markers: list[Marker], removed: int = 0) -> None:
        """`markers` are those that the request had."""
        earlier = flows.rewrite_of(self.flow)
        original = tuple(markers) if earlier.original_markers is None else earlier.original_markers
        self.flow.request.content = body
        flows.note_rewrite(self.flow, Rewrite((*earlier.levers, *levers), original, earlier.removed_bytes + removed))


def _is_candidate(flow: http.HTTPFlow) -> bool:
    """A saved flow has been sent already, and our own ping is a copy of a request that was rewritten."""
    endpoint = flow.live and not flow.response and flows.endpoint_of(flow)
    return bool(endpoint and not endpoint.kind and KEEPWARM not in flows.rewrite_of(flow).levers)


async def pull(lever: str, rewrite: Callable[[Outgoing], None], flow: http.HTTPFlow, options: Options) -> None:
    """Runs a lever. Whatever goes wrong, the request goes out as it came."""

    def attempt() -> None:
        with options.faults.survive(f"apply the {lever} lever"):
            try:
                rewrite(Outgoing(flow, options))
            except Unreadable as reason:
                options.faults.note(
                    f"left a request alone ({reason})", f"the {lever} lever is skipped", logging.WARNING
                )

    if _is_candidate(flow):
        await asyncio.to_thread(attempt)  # so that other streams keep flowing


class Pinned:
    """A lever's choice for each session, made at its first turn and kept across restarts.

    Changing course later would lose the cache, so a session that began without the lever stays without it.
    """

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
            is_first_turn = not request.delta and all(part.role != "assistant" for part in request.parts)
            if_new = (proposed if is_first_turn else b"") if identity.kind == "main" else None
            if (chosen := _stored(ledger, scope, if_new)) is None:
                return b""
            if len(self._known) >= _CHOICES_IN_MEMORY:
                self._known.clear()
            self._known[scope] = chosen
        return self._known[scope]


def _stored(ledger: Path, scope: bytes, if_new: bytes | None) -> bytes | None:
    key = blake2b(scope, key=hash_key(ledger), digest_size=16).hexdigest()
    with closing(shelf.connect(ledger)) as db:
        choices = shelf.Shelf(db, "choices", _CHOICES_BYTES)
        if (chosen := choices.get(key)) is None and if_new is not None:
            choices.put({key: (chosen := if_new)})
        return chosen
