"""Content views: a request as its blocks in cache order, and a reply as the message that it adds up to."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from mitmproxy import contentviews, ctx, http

from addons.flows import FINDINGS, endpoint_of
from classifier.cache.blocks import Block, Fingerprinter, text_fields
from classifier.cache.changes import align
from classifier.cache.layout import blocks_read
from classifier.cache.textdiff import text_diff
from classifier.compression import decompress
from classifier.framing import events, parse
from classifier.json_values import obj
from classifier.values import Part, Request
from classifier.vocabulary import UNBILLED
from classifier.wording import safe

_ABOVE_BUILT_IN_VIEWS = 2
_PREVIEW_CHARS = 48
_DIFFS_SHOWN = 5


class CallViews:
    name = "cacheprof_views"

    def running(self) -> None:
        if "view" in ctx.master.addons.lookup and RequestView.name.lower() not in contentviews.registry:
            contentviews.add(RequestView())
            contentviews.add(ReplyView())


def _llm_flow(metadata: contentviews.Metadata, side: type[http.Message]) -> http.HTTPFlow | None:
    flow = metadata.flow
    if not (isinstance(flow, http.HTTPFlow) and isinstance(metadata.http_message, side)):
        return None
    endpoint = endpoint_of(flow)
    return flow if endpoint and endpoint.kind not in UNBILLED else None


class RequestView(contentviews.Contentview):
    name = "Prompt Cache"

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        return _ABOVE_BUILT_IN_VIEWS if data and _llm_flow(metadata, http.Request) else -1

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        flow = _llm_flow(metadata, http.Request)
        if flow is None:
            raise ValueError("not a request to an LLM")
        findings, request = flow.metadata.get(FINDINGS, {}), _request_of(flow)
        hasher = Fingerprinter(b"")
        blocks = hasher.blocks(request.parts)
        lines = [findings.get("comment", "not analysed yet"), ""]
        if not request.delta and (previous := _previous_flow(findings.get("previous_id"))):
            lines += _changes(_request_of(previous).parts, request.parts, hasher)
        read = blocks_read(blocks, findings.get("cache_read_tokens") or 0, findings.get("prompt_tokens") or 0)
        lines += _listing(request, blocks, 0 if request.delta else read)
        return "\n".join(map(safe, lines))


def _request_of(flow: http.HTTPFlow) -> Request:
    endpoint = endpoint_of(flow)
    body = decompress(flow.request.raw_content or b"", flow.request.headers.get("content-encoding", ""))
    return endpoint.dialect.read_request(obj(parse(body))) if endpoint else Request()


def _previous_flow(row_id: str | None) -> http.HTTPFlow | None:
    everything = ctx.master.addons.get("view").resolve("@all") if row_id else []
    return next(
        (it for it in everything if it.metadata.get(FINDINGS, {}).get("id") == row_id and not it.websocket),
        None,
    )


def _changes(old: list[Part], new: list[Part], hasher: Fingerprinter) -> Iterator[str]:
    rows = list(align(hasher.blocks(old), hasher.blocks(new)))
    appended = 0
    while rows and rows[-1][0] == "added":
        appended += bool(rows.pop())
    changed = [row for row in rows if row[0] != "same"]
    yield f"Against the previous request: {len(changed)} changed, {appended} appended"
    for verb, before, after in changed[:_DIFFS_SHOWN]:
        block = after or before
        assert block
        yield f"  {verb} {block.path} {block.name or ''}"
        if verb == "edited" and before and after:
            yield from (f"    {line}" for line in text_diff(hasher.content(before), hasher.content(after)))
    yield ""


def _listing(request: Request, blocks: tuple[Block, ...], read: int) -> Iterator[str]:
    yield f"{'path':<28} {'type':<12} {'bytes':>8}  content"
    for index, (block, part) in enumerate(zip(blocks, request.parts, strict=True)):
        yield f"{block.path:<28} {block.type:<12} {block.size:>8,}  {block.name or _preview(part.content)}"
        yield from (f"──── breakpoint, {marker.ttl} ────" for marker in request.markers if marker.index == index)
        if index + 1 == read:
            yield "════ the cache read ended about here ════"


def _preview(content: Any) -> str:
    longest = max((text for _, text in text_fields(content)), key=len, default="")
    return " ".join(longest[: 2 * _PREVIEW_CHARS].split())[:_PREVIEW_CHARS]


class ReplyView(contentviews.Contentview):
    name = "LLM Reply"

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        flow = _llm_flow(metadata, http.Response)
        is_reply = flow and flow.response and flow.response.status_code == 200 and data
        return _ABOVE_BUILT_IN_VIEWS if is_reply else -1

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        flow = _llm_flow(metadata, http.Response)
        endpoint = flow and endpoint_of(flow)
        if not endpoint:
            raise ValueError("not a reply from an LLM")
        reply = endpoint.dialect.read_reply(events(data))
        state = "failed" if reply.failed else "complete" if reply.complete else "cut short"
        lines = [f"{reply.model or 'reply'}: {state}"]
        if usage := reply.usage:
            cached = f"read {usage.read or 0:,}, written {usage.write:,}"
            lines.append(f"{cached}, uncached {usage.uncached:,}, output {usage.output:,}")
        for kind, fragments in groupby(reply.outputs, lambda output: output.type):
            text = "".join(f"\n{it.name} {it.text}" if it.name else it.text for it in fragments)
            lines += ["", f"[{kind}]", *text.strip().expandtabs(4).splitlines()]
        return "\n".join(map(safe, lines))
