"""One request in full, beside the one that it continues."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from classifier.cache.blocks import Block
from classifier.cache.changes import align
from classifier.cache.layout import Layout, rebuild
from classifier.cache.textdiff import text_diff
from ledger.errors import UserError
from ledger.findings.calls import PROMPT, Calls, Record
from ledger.findings.fixes import fix_for
from ledger.storage import shelf
from ledger.storage.payloads import PayloadRing

_DIFFS = 5


def find(calls: Calls, given: str) -> Record | None:
    """By the start of our id, or by mitmproxy's flow id."""
    ids = calls.rows("SELECT id FROM requests WHERE starts_with(id, $given) OR flow_id = $given LIMIT 4", given=given)
    if len(ids) > 1:
        raise UserError(f"{given!r} matches several requests: {', '.join(it['id'] for it in ids)}.")
    return calls.row(f"SELECT *, {PROMPT} AS prompt_tokens FROM requests WHERE id = $id", **ids[0]) if ids else None


def explain(calls: Calls, ledger: Path, given: str) -> Record:
    request = find(calls, given)
    if request is None:
        raise UserError(f"No request has the id {given}. `cacheprof turns` lists them.")
    previous = request["previous_id"] and find(calls, request["previous_id"])
    (before, old_notes), (after, new_notes) = _prompt(calls, previous), _prompt(calls, request)
    pairs = list(align(before, after))
    fix = fix_for(request["miss_cause"], request["miss_sort"], request["harness"])
    return {
        "request": request,
        "previous": previous,
        "fix": fix if request["lost_tokens"] or request["miss_sort"] else None,
        "blocks": [
            {
                "change": verb,
                "before": old and old_notes[old.path, old.digest],
                "after": new and new_notes[new.path, new.digest],
            }
            for verb, old, new in pairs
        ],
        "diffs": list(_diffs(ledger, [(old, new) for verb, old, new in pairs if verb == "edited" and old and new])),
    }


def stored_prompts(calls: Calls, conversation_id: str) -> dict[str, Record]:
    query = "SELECT request_id, base_id, kept, blocks, blocks_read, marked FROM prompts WHERE conversation_id = $id"
    return {row["request_id"]: row for row in calls.rows(query, id=conversation_id)}


def blocks_of(request_id: str | None, stored: dict[str, Record]) -> list[Block]:
    chain: list[Record] = []
    while request_id in stored and len(chain) <= len(stored):
        chain.append(stored[request_id])
        request_id = chain[-1]["base_id"]
    blocks: list[Block] = []
    for prompt in reversed(chain) if request_id is None else ():  # otherwise a base never reached the ledger
        blocks = rebuild(blocks, msgspec.convert(prompt, Layout))
    return blocks


def _prompt(calls: Calls, request: Record | None) -> tuple[list[Block], dict[tuple[str, int], Record]]:
    """The request's blocks, and what to show of each."""
    stored = stored_prompts(calls, request["conversation_id"]) if request else {}
    if request is None or request["id"] not in stored:
        return [], {}
    blocks, prompt = blocks_of(request["id"], stored), stored[request["id"]]
    markers = {marked["block"]: marked["ttl"] for marked in prompt["marked"]}
    return blocks, {
        (block.path, block.digest): {
            "path": block.path,
            "type": block.type,
            "name": block.name,
            "bytes": block.size,
            "marker": markers.get(index),
            "read_ends_here": index + 1 == prompt["blocks_read"],
        }
        for index, block in enumerate(blocks)
    }


def _diffs(ledger: Path, edits: list[tuple[Block, Block]]) -> Iterator[Record]:
    if not edits or not shelf.state_file(ledger).exists():
        return
    with closing(shelf.connect(ledger)) as db:
        ring = PayloadRing(db)
        for old, new in edits[:_DIFFS]:
            before, after = ring.content(old.digest), ring.content(new.digest)
            if before is not None and after is not None:
                yield {"path": new.path, "lines": text_diff(before, after)}
