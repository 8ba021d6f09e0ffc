"""One request in full, beside the one that it continues."""

from contextlib import closing
from pathlib import Path

from msgspec import Struct

from classifier.cache.alignment import Pairing, compare
from classifier.cache.blocks import Block
from classifier.cache.changes import Verb
from classifier.cache.layout import Layout, rebuild
from classifier.cache.textdiff import change_diff
from classifier.values import Marker
from ledger.errors import UserError
from ledger.queries import misses
from ledger.queries.calls import Calls
from ledger.row import Row
from ledger.storage import state
from ledger.storage.literals import quote
from ledger.storage.payloads import PayloadRing

MAX_DIFFS = 10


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
    is_change: bool = False  # to what the earlier request had sent. An appended block is none


class Diff(Struct, frozen=True):
    path: str
    lines: list[str]
    title: str = ""


class Explanation(Struct, frozen=True):
    request: Row
    previous: Row | None
    fix: str | None
    blocks: list[BlockPair]
    diffs: list[Diff]
    summary: str | None = None  # None when the blocks of either request are not known
    diffs_left_out: int = 0  # changes past the limit
    diffs_without_text: int = 0  # changes whose text was not kept


def explain(calls: Calls, ledger: Path, given: str, max_diffs: int | None = MAX_DIFFS) -> Explanation:
    request = _find(calls, given)
    if request is None:
        raise UserError(f"No request has the id {given}. `cacheprof turns` lists them.")
    compared_with = request.sibling_id or request.previous_id
    previous = _find(calls, compared_with) if compared_with else None
    (old, old_shown), (new, new_shown) = _prompt(calls, previous), _prompt(calls, request)
    comparison = compare(old if new else [], new)  # a prompt that we could not see has not lost every block
    blocks = [
        BlockPair(
            it.verb,
            None if it.old_index is None else old_shown[it.old_index],
            None if it.new_index is None else new_shown[it.new_index],
            it.is_change,
        )
        for it in comparison.pairings
    ]
    changes = [it for it in comparison.changes if it.has_diff]
    diffs, with_text = _diffs(ledger, changes, max_diffs)
    return Explanation(
        request,
        previous,
        _fix(calls, request),
        blocks,
        diffs,
        summary=comparison.summary if old and new else None,
        diffs_left_out=with_text - len(diffs),
        diffs_without_text=len(changes) - with_text,
    )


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


def _prompt(calls: Calls, request: Row | None) -> tuple[list[Block], list[ShownBlock]]:
    stored = stored_prompts(calls, request.conversation_id) if request else {}
    if request is None or request.id not in stored:
        return [], []
    prompt, blocks = stored[request.id], blocks_of(request.id, stored)
    ttls = {marker.index: marker.ttl for marker in prompt.markers}
    return blocks, [
        ShownBlock(it.path, it.type, it.name, it.size, ttls.get(index), index + 1 == prompt.blocks_read)
        for index, it in enumerate(blocks)
    ]


def _diffs(ledger: Path, changes: list[Pairing], limit: int | None) -> tuple[list[Diff], int]:
    """Those of the first changes whose text was kept, and how many such changes there are in all."""
    if not changes or not state.state_file(ledger).exists():
        return [], 0
    with closing(state.connect(ledger)) as db:
        ring = PayloadRing(db)
        kept = [it for it in changes if all(block.digest in ring for block in (it.old, it.new) if block)]
        return [Diff(it.block.path, change_diff(it, ring.content), it.title) for it in kept[:limit]], len(kept)
