"""Pieces together the prompts of the flows in the list."""

from typing import Any

from mitmproxy import ctx, http
from msgspec import Struct

from addons.flows import FINDINGS
from addons.views.calls import dialect_of
from classifier.cache.blocks import Block, Fingerprinter, with_held_history
from classifier.compression import decompress
from classifier.framing import parse
from classifier.json_values import obj
from classifier.values import Request


class ViewedPrompt(Struct, frozen=True):
    request: Request
    sent: tuple[Block, ...]  # one for each part of the request
    whole: tuple[Block, ...] | None  # with the history that the provider holds, unless the list lacks some of it


class Prompts:
    """For one rendering of a view."""

    def __init__(self) -> None:
        self.contents: dict[int, Any] = {}  # by digest
        self._hasher = Fingerprinter(b"")
        self._read: dict[str, tuple[Request, tuple[Block, ...]]] = {}
        analysed = [it for it in ctx.master.addons.get("view").resolve("@all") if _is_analysed_call(it)]
        self.by_id = {it.metadata[FINDINGS]["id"]: it for it in analysed}
        self._by_reply = {it.metadata[FINDINGS].get("response_id"): it for it in analysed}

    def of(self, flow: http.HTTPFlow) -> ViewedPrompt:
        request, sent = self._request(flow)
        chain = {flow.id: sent}
        while self._request(flow)[0].delta:
            parent = self._parent(flow)
            if parent is None and self._request(flow)[0].conversation:  # which is named from its first request on
                break
            if parent is None or parent.id in chain:
                return ViewedPrompt(request, sent, None)
            flow = parent
            chain[flow.id] = self._request(flow)[1]
        whole, *deltas = reversed(chain.values())
        for delta in deltas:
            whole = with_held_history(whole, delta)
        return ViewedPrompt(request, sent, whole)

    def _parent(self, flow: http.HTTPFlow) -> http.HTTPFlow | None:
        request = self._request(flow)[0]
        if request.parent_id and not request.conversation:
            return self._by_reply.get(request.parent_id)
        return self.by_id.get(flow.metadata.get(FINDINGS, {}).get("previous_id"))

    def _request(self, flow: http.HTTPFlow) -> tuple[Request, tuple[Block, ...]]:
        if flow.id not in self._read:
            dialect = dialect_of(flow)
            assert dialect
            body = decompress(flow.request.raw_content or b"", flow.request.headers.get("content-encoding", ""))
            request = dialect.read_request(obj(parse(body)))
            blocks = self._hasher.blocks(request.parts)
            self.contents |= {it.digest: part.content for it, part in zip(blocks, request.parts, strict=True)}
            self._read[flow.id] = request, blocks
        return self._read[flow.id]


def _is_analysed_call(flow: object) -> bool:
    return isinstance(flow, http.HTTPFlow) and "id" in flow.metadata.get(FINDINGS, {}) and bool(dialect_of(flow))
