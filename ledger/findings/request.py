"""One request in full, beside the one that it continues."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from classifier.cache.blocks import Block
from classifier.cache.changes import align
from classifier.cache.context import blocks_read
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
        raise UserError(f"{given} matches several requests: {', '.join(it['id'] for it in ids)}.")
    return calls.row(f"SELECT *, {PROMPT} AS prompt_tokens FROM requests WHERE id = $id", **ids[0]) if ids else None


def explain(calls: Calls, ledger: Path, given: str) -> Record:
    request = find(calls, given)
    if request is None:
        raise UserError(f"No request has the id {given}. `cacheprof turns` lists them.")
    previous = request["previous_id"] and find(calls, request["previous_id"])
    before, after = _blocks(calls, previous) if previous else [], _blocks(calls, request)
    read = blocks_read(after, request["cache_read_tokens"] or 0, request["prompt_tokens"] or 0)
    read_ends_at = after[read - 1].path if read else None
    pairs = list(align(before, after))
    return {
        "request": request,
        "previous": previous,
        "fix": fix_for(request["miss_cause"], request["miss_sort"], request["harness"]) if request["lost_tokens"] else None,
        "read_ends_at": read_ends_at,
        "blocks": [{"change": verb, "before": _shown(old, previous), "after": _shown(new, request)} for verb, old, new in pairs],
        "diffs": list(_diffs(ledger, [(old, new) for verb, old, new in pairs if verb == "edited" and old and new])),
    }


def layouts(calls: Calls, conversation_id: str) -> dict[str, tuple[str | None, Layout]]:
    """Each request's base, and its difference from that."""
    rows = calls.rows("SELECT request_id, base_id, kept, blocks FROM prompts WHERE conversation_id = $id", id=conversation_id)
    return {row["request_id"]: (row["base_id"], msgspec.convert(row, Layout)) for row in rows}


def _blocks(calls: Calls, request: Record) -> list[Block]:
    known, chain, request_id = layouts(calls, request["conversation_id"]), [], request["id"]
    while request_id in known:
        request_id, layout = known.pop(request_id)
        chain.append(layout)
    if request_id is not None:  # its base never reached the ledger
        return []
    blocks: list[Block] = []
    for layout in reversed(chain):
        blocks = rebuild(blocks, layout)
    return blocks


def _shown(block: Block | None, request: Record | None) -> Record | None:
    if block is None or request is None:
        return None
    marker = next((it["ttl"] for it in request["markers"] or () if covers(it["path"], block.path)), None)
    return {"path": block.path, "type": block.type, "name": block.name, "bytes": block.size, "marker": marker}


def covers(marker_path: str, block_path: str) -> bool:
    """A marker may sit on the block, inside it, or on the message around it."""
    return f"{marker_path}.".startswith(f"{block_path}.") or block_path.startswith(f"{marker_path}.")


def _diffs(ledger: Path, edits: list[tuple[Block, Block]]) -> Iterator[Record]:
    if not edits or not shelf.state_file(ledger).exists():
        return
    with closing(shelf.connect(ledger)) as db:
        ring = PayloadRing(db)
        for old, new in edits[:_DIFFS]:
            before, after = ring.content(old.digest), ring.content(new.digest)
            if before is not None and after is not None:
                yield {"path": new.path, "lines": text_diff(before, after)}
