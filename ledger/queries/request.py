"""One request in full, beside the one that it continues."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal

from msgspec import Struct

from classifier.cache.alignment import Comparison, Pairing, compare
from classifier.cache.blocks import Block
from classifier.cache.changes import Verb
from classifier.cache.layout import Layout, rebuild
from classifier.cache.textdiff import change_diff
from classifier.values import Marker
from classifier.wording import verdict
from ledger.errors import UserError
from ledger.filters import Filters
from ledger.queries import misses
from ledger.queries.calls import Calls
from ledger.row import Row
from ledger.storage import state
from ledger.storage.payloads import PayloadRing

MAX_DIFFS = 10

type CacheUse = Literal["read", "written", "uncached"]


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
    cache: CacheUse | None  # an estimate; None when the provider reported nothing about its cache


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


def id_of(calls: Calls, given: str) -> str:
    """From the start of our id, or from mitmproxy's flow id."""
    query = "SELECT id FROM requests WHERE (starts_with(id, $it) OR flow_id = $it) AND started_at IS NOT NULL LIMIT 4"
    ids = calls.column(str, query, it=given)
    if not ids and given and calls.filtered(Filters(session=given)):
        raise UserError(f"{given} is a session. `cacheprof turns --session {given}` lists its requests.")
    if not ids:
        raise UserError(f"No request has the id {given}. `cacheprof turns` lists them.")
    if len(ids) > 1:
        raise UserError(f"{given!r} matches several requests: {', '.join(ids)}.")
    return ids[0]


def explain(calls: Calls, ledger: Path | None, given: str, max_diffs: int | None = MAX_DIFFS) -> Explanation:
    return next(explain_all(calls, ledger, [id_of(calls, given)], max_diffs))


def explain_all(
    calls: Calls, ledger: Path | None, ids: list[str], max_diffs: int | None = MAX_DIFFS
) -> Iterator[Explanation]:
    """Diffs need the ledger's path, beside which `--payloads` keeps text."""
    everything = Calls(calls.db, Filters())
    requests = list(everything.among("id", ids).whole_rows("FROM calls"))
    earlier = everything.among("id", filter(None, map(_compared_with, requests))).whole_rows("FROM calls")
    by_id = {row.id: row for row in earlier}
    stored = stored_prompts(calls, {row.conversation_id for row in (*requests, *by_id.values())})
    fixes = misses.fixes_by_request(everything.among("id", ids))
    for request in requests:
        previous = by_id.get(_compared_with(request) or "")
        new = blocks_of(request.id, stored)
        old = blocks_of(previous.id, stored) if previous and new else []  # an unseen prompt has not lost every block
        comparison = compare(old, new)
        changes = [it for it in comparison.changes if it.has_diff]
        diffs, with_text = _diffs(ledger, changes, max_diffs)
        yield Explanation(
            request,
            previous,
            fixes.get(request.id),
            _pairs(comparison, request, previous, stored) if new else [],
            diffs,
            summary=comparison.summary if old else None,
            diffs_left_out=with_text - len(diffs),
            diffs_without_text=len(changes) - with_text,
        )


def _compared_with(request: Row) -> str | None:
    return request.sibling_id or request.previous_id


def _pairs(
    comparison: Comparison, request: Row, previous: Row | None, stored: dict[str, StoredPrompt]
) -> list[BlockPair]:
    prompt = stored[request.id]
    read = comparison.blocks_read(prompt.blocks_read, verdict(request.miss_cause, request.cache_read_tokens))
    after = _Shown(request, prompt, read)
    before = None
    if previous and previous.id in stored:
        before = _Shown(previous, stored[previous.id], stored[previous.id].blocks_read)
    return [
        BlockPair(
            it.verb,
            before.block(it.old, it.old_index) if before else None,
            after.block(it.new, it.new_index),
            it.is_change,
        )
        for it in comparison.pairings
    ]


class _Shown:
    def __init__(self, row: Row, prompt: StoredPrompt, blocks_read: int) -> None:
        self._row, self._blocks_read = row, blocks_read
        self._ttls = {marker.index: marker.ttl for marker in prompt.markers}

    def block(self, block: Block | None, index: int | None) -> ShownBlock | None:
        if block is None or index is None:
            return None
        is_last_read = index + 1 == self._blocks_read
        return ShownBlock(
            block.path, block.type, block.name, block.size, self._ttls.get(index), is_last_read, self._cache(index)
        )

    def _cache(self, index: int) -> CacheUse | None:
        if self._row.cache_read_tokens is None:
            return None
        if index < self._blocks_read:
            return "read"
        is_before_a_marker = index <= max(self._ttls, default=index)  # with none, the provider chooses
        return "written" if self._row.cache_write_tokens and is_before_a_marker else "uncached"


def stored_prompts(calls: Calls, conversation_ids: Iterable[str | None]) -> dict[str, StoredPrompt]:
    query = """SELECT *, [{path: '', ttl: it.ttl, index: it.block} FOR it IN marked] AS markers FROM prompts
               WHERE conversation_id IN (SELECT unnest($ids::VARCHAR[])) AND blocks IS NOT NULL"""
    return {it.request_id: it for it in calls.rows(StoredPrompt, query, ids=list(conversation_ids))}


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


def _diffs(ledger: Path | None, changes: list[Pairing], limit: int | None) -> tuple[list[Diff], int]:
    """Those of the first changes whose text was kept, and how many such changes there are in all."""
    if not changes or ledger is None or not state.state_file(ledger).exists():
        return [], 0
    with closing(state.connect(ledger)) as db:
        ring = PayloadRing(db)
        kept = [it for it in changes if all(block.digest in ring for block in (it.old, it.new) if block)]
        return [Diff(it.block.path, change_diff(it, ring.content), it.title) for it in kept[:limit]], len(kept)
