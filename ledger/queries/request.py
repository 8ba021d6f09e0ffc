"""One request in full, beside the one that it continues."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from msgspec import Struct

from classifier.cache.blocks import Block
from classifier.cache.changes import Verb, align
from classifier.cache.layout import Layout, rebuild
from classifier.cache.textdiff import text_diff
from classifier.values import Marker
from ledger.errors import UserError
from ledger.queries import misses
from ledger.queries.calls import Calls
from ledger.row import Row
from ledger.storage import state
from ledger.storage.literals import quote
from ledger.storage.payloads import PayloadRing

_DIFFS = 5


class StoredPrompt(Layout, frozen=True):
    request_id: str
    base_id: str | None
    blocks_read: int
    markers: list[Marker]


class ShownBlock(Struct, frozen=True):
    path: str
    type: str
    name: str | None
    bytes: int
    marker: str | None
    read_ends_here: bool


class BlockPair(Struct, frozen=True):
    change: Verb
    before: ShownBlock | None
    after: ShownBlock | None


class Diff(Struct, frozen=True):
    path: str
    lines: list[str]


class Explanation(Struct, frozen=True):
    request: Row
    previous: Row | None
    fix: str | None
    blocks: list[BlockPair]
    diffs: list[Diff]


def explain(calls: Calls, ledger: Path, given: str) -> Explanation:
    request = _find(calls, given)
    if request is None:
        raise UserError(f"No request has the id {given}. `cacheprof turns` lists them.")
    compared_with = request.sibling_id or request.previous_id
    previous = _find(calls, compared_with) if compared_with else None
    before, after = _shown_blocks(calls, previous), _shown_blocks(calls, request)
    pairs = list(align(list(before), list(after)))
    edits = [(old, new) for verb, old, new in pairs if verb == "edited" and old and new]
    blocks = [BlockPair(verb, before[old] if old else None, after[new] if new else None) for verb, old, new in pairs]
    return Explanation(request, previous, _fix(calls, request), blocks, list(_diffs(ledger, edits)))


def _fix(calls: Calls, request: Row) -> str | None:
    for finding in misses.findings(calls.where(f"id = {quote(request.id)}")):
        return finding.fix
    return None


def _find(calls: Calls, given: str) -> Row | None:
    """By the start of our id, or by mitmproxy's flow id."""
    ids = calls.column(str, "SELECT id FROM requests WHERE starts_with(id, $it) OR flow_id = $it LIMIT 4", it=given)
    if len(ids) > 1:
        raise UserError(f"{given!r} matches several requests: {', '.join(ids)}.")
    return next(calls.whole_rows("FROM requests WHERE id = $id", id=ids[0]), None) if ids else None


def stored_prompts(calls: Calls, conversation_id: str | None) -> dict[str, StoredPrompt]:
    query = """SELECT *, [{path: '', ttl: it.ttl, index: it.block} FOR it IN marked] AS markers
               FROM prompts WHERE conversation_id = $id AND blocks IS NOT NULL"""
    return {it.request_id: it for it in calls.rows(StoredPrompt, query, id=conversation_id)}


def blocks_of(request_id: str | None, stored: dict[str, StoredPrompt]) -> list[Block]:
    chain: list[StoredPrompt] = []
    while request_id in stored and len(chain) <= len(stored):
        chain.append(stored[request_id])
        request_id = chain[-1].base_id
    blocks: list[Block] = []
    if request_id is None:  # otherwise a base never reached the ledger
        for prompt in reversed(chain):
            blocks = rebuild(blocks, prompt)
    return blocks


def _shown_blocks(calls: Calls, request: Row | None) -> dict[Block, ShownBlock]:
    stored = stored_prompts(calls, request.conversation_id) if request else {}
    if request is None or request.id not in stored:
        return {}
    prompt = stored[request.id]
    ttls = {marker.index: marker.ttl for marker in prompt.markers}
    return {
        it: ShownBlock(it.path, it.type, it.name, it.size, ttls.get(index), index + 1 == prompt.blocks_read)
        for index, it in enumerate(blocks_of(request.id, stored))
    }


def _diffs(ledger: Path, edits: list[tuple[Block, Block]]) -> Iterator[Diff]:
    if not edits or not state.state_file(ledger).exists():
        return
    with closing(state.connect(ledger)) as db:
        ring = PayloadRing(db)
        for old, new in edits[:_DIFFS]:
            before, after = ring.content(old.digest), ring.content(new.digest)
            if before is not None and after is not None:
                yield Diff(new.path, text_diff(before, after))
