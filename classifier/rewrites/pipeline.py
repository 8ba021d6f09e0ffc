"""Reads a request, runs the levers on it in order, and writes it once."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

from classifier import headers
from classifier.compression import decompress
from classifier.dialects import Endpoint
from classifier.histories import Histories
from classifier.identify import Signals, identify
from classifier.json_values import model_name
from classifier.rewrites.editing import encode_edits
from classifier.rewrites.shaping import Shaping, with_trimmed_results, without_tools
from classifier.rewrites.trimming import cut, strip_noise
from classifier.rewrites.ttl import with_ttl
from classifier.tables import Tables
from classifier.values import Headers, Identity, Json, Request, Rewrite, Unreadable


class Outgoing:
    """A request as the agent sent it. Raises Unreadable, with the reason, for one that must be left alone."""

    def __init__(
        self, endpoint: Endpoint, target: str, sent: Headers, body: bytes, tables: Tables, histories: Histories
    ) -> None:
        if headers.is_signed(sent) or "X-Amz-Signature=" in target:
            raise Unreadable("it is signed")
        self.endpoint, self.path = endpoint, target.partition("?")[0]
        self.body = decompress(body, sent.get("content-encoding", ""))
        self.request = histories.read_request(self.body, endpoint.dialect)
        self.model = endpoint.model or model_name(self.request.model)
        self._sent, self._tables = sent, tables

    @cached_property
    def identity(self) -> Identity:
        return identify(Signals(self.path, self._sent, self.request), self._tables)


class LeverStep(NamedTuple):
    lever: str  # as the row will name it
    apply: Callable[[Request], Json]  # returns the request's own body to leave it alone
    shortens: bool = False


def steps_for(shaping: Shaping | None, ttl: str | None) -> Iterator[LeverStep]:
    """In the order in which they run."""
    if shaping and shaping.drop_tools:
        yield LeverStep("drop_tools", partial(without_tools, names=shaping.drop_tools), shortens=True)
    if shaping and shaping.strip_noise:
        yield LeverStep("strip_noise", partial(with_trimmed_results, trim=strip_noise), shortens=True)
    if shaping and shaping.cut_results:
        trim = partial(cut, limit=shaping.cut_results)
        yield LeverStep("cut_results", partial(with_trimmed_results, trim=trim), shortens=True)
    if ttl:
        yield LeverStep(f"ttl={ttl}", partial(with_ttl, ttl=ttl))


def rewrite(outgoing: Outgoing, steps: Iterable[LeverStep]) -> tuple[bytes, Rewrite] | None:
    """The body to send and the record of it, or None if no step changed anything."""
    request, body = outgoing.request, outgoing.request.body
    applied: list[LeverStep] = []
    for step in steps:
        if body is not request.body:
            request = outgoing.endpoint.dialect.read_request(body)
        body = step.apply(request)
        if body is not request.body:
            applied.append(step)
    if not applied:
        return None
    encoded = encode_edits(outgoing.body, outgoing.request.body, body)
    is_shortened = any(step.shortens for step in applied)
    return encoded, Rewrite(
        levers=tuple(step.lever for step in applied),
        original_markers=tuple(outgoing.request.markers),
        removed_bytes=max(0, len(outgoing.body) - len(encoded)) if is_shortened else 0,
        identity=outgoing.identity if is_shortened else None,
        requested_model=outgoing.model,
    )
