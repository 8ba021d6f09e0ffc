"""A request as its findings, what changed since the request before it, and its blocks in cache order."""

from collections.abc import Iterator
from typing import Any

from mitmproxy import contentviews, http
from rich.cells import cell_len, set_cell_size

from addons.flows import FINDINGS
from addons.views.calls import ABOVE_BUILT_IN_VIEWS, llm_flow
from addons.views.prompts import Prompts, ViewedPrompt
from classifier.cache.alignment import Comparison, compare
from classifier.cache.blocks import text_fields
from classifier.cache.layout import blocks_read
from classifier.cache.textdiff import change_diff
from classifier.values import Part
from classifier.wording import plural, safe, short_id, short_path, verdict
from classifier.wrapping import WIDTH, wrapped

_MAX_DIFFS = 50
# The fields of a block that say what it is or what it belongs to, and so make a poor preview.
_LABELS = (".type", ".name", ".id", "_id", "Id", "ignature", ".encrypted_content")


class RequestView(contentviews.Contentview):
    name = "Prompt Cache"

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        return ABOVE_BUILT_IN_VIEWS if data and llm_flow(metadata, http.Request) else -1

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        flow = llm_flow(metadata, http.Request)
        if flow is None:
            raise ValueError("not a request to an LLM")
        findings, prompts = flow.metadata.get(FINDINGS, {}), Prompts()
        prompt = prompts.of(flow)
        other = prompts.by_id.get(findings.get("sibling_id") or findings.get("previous_id") or "")
        earlier = prompts.of(other).whole if other else None
        comparison = None if earlier is None or prompt.whole is None else compare(earlier, prompt.whole)
        read = _blocks_read(findings, prompt, comparison)
        sections = _findings(findings), _comparison(findings, comparison, prompts), _listing(prompt, read)
        return "\n\n".join(filter(None, map("\n".join, sections)))


def _findings(findings: dict[str, Any]) -> Iterator[str]:
    heading, *details = findings.get("comment", "not analysed yet").split(" | ", 3)
    yield from wrapped(heading)
    for line in filter(None, (" | ".join(details[:2]), *details[2:])):
        yield from wrapped(line)
    if "id" in findings:
        yield from wrapped(f"cacheprof why {short_id(findings['id'])}")


def _blocks_read(findings: dict[str, Any], prompt: ViewedPrompt, comparison: Comparison | None) -> int:
    read_tokens = findings.get("cache_read_tokens") or 0
    estimate = blocks_read(prompt.whole or (), read_tokens, findings.get("prompt_tokens") or 0)
    if comparison is None:
        return estimate
    return comparison.blocks_read(estimate, verdict(findings.get("miss_cause"), read_tokens))


def _comparison(findings: dict[str, Any], comparison: Comparison | None, prompts: Prompts) -> Iterator[str]:
    sibling_id = findings.get("sibling_id")
    if not (sibling_id or findings.get("previous_id")):
        return
    against = "the closest request of another conversation" if sibling_id else "the previous request"
    if comparison is None:
        yield from wrapped(f"Not compared with {against}: it, or a history that it continues, is not in this list.")
        return
    yield from wrapped(f"Against {against}: {comparison.summary}")
    yield from _changes(comparison, prompts)


def _changes(comparison: Comparison, prompts: Prompts) -> Iterator[str]:
    diffs = 0
    for change in comparison.changes:
        diffs += change.has_diff
        if change.has_diff and diffs == _MAX_DIFFS + 1:
            yield from wrapped(f"Only the first {_MAX_DIFFS} diffs are shown. The other changes are:", "  ")
        yield from wrapped(change.title, "  ")
        if change.has_diff and diffs <= _MAX_DIFFS:
            for line in change_diff(change, prompts.contents.get):
                yield from wrapped(line[2:], f"    {line[0]} ")


def _listing(prompt: ViewedPrompt, read: int) -> Iterator[str]:
    request, sent, whole = prompt.request, prompt.sent, prompt.whole or ()
    held = len(whole) - len(sent)
    places = [index + held if block.section == "messages" else index for index, block in enumerate(sent)]
    if prompt.whole is None:
        yield "The provider holds the earlier blocks. This request sends:"
    elif held:
        yield f"The provider holds {plural(held, 'earlier block')}, and its own replies."
        has_read_end = read > 0 and read - 1 not in places
        yield "The cache read ended among them. This request sends:" if has_read_end else "This request sends:"
    if not sent:
        yield "No blocks. The JSON view shows the body."
        return
    paths = [short_path(block.path) for block in sent]
    path_width = max(map(len, ["path", *paths]))
    yield f"{'path':<{path_width}} {'type':<11} {'bytes':>7}  content"
    for index, (path, block, part) in enumerate(zip(paths, sent, request.parts, strict=True)):
        yield _cut(f"{path:<{path_width}} {block.type:<11} {block.size:>7,}  {safe(_preview(part))}")
        yield from (f"──── breakpoint, {marker.ttl} ────" for marker in request.markers if marker.index == index)
        if read and places[index] == read - 1:
            yield "════ the cache read ended about here ════"


def _preview(part: Part) -> str:
    if part.type in ("tool", "image"):
        return part.name or ""
    texts = (text for field, text in text_fields(part.content) if not field.endswith(_LABELS))
    opening = max(texts, key=len, default="")[: 4 * WIDTH]
    return " ".join([part.name or "", *opening.split()]).strip()


def _cut(line: str) -> str:
    return line.rstrip() if cell_len(line) <= WIDTH else f"{set_cell_size(line, WIDTH - 1)}…"
