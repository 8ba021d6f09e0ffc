"""Follows a context through calls of which a transcript shows only what each one added."""

from collections.abc import Sequence

from msgspec.structs import replace

from classifier.carry.context import Context, Hash, Piece, Step, grown, kept_from, pieces_of, shrunk
from classifier.carry.items import Item
from classifier.rewrites.trimming import DEFAULT_RESULT_CHARS


def opening_step(
    segment_id: str, compacted: Context | None, items: Sequence[Item], tokens: int, prompt_id: str | None, hashed: Hash
) -> Step:
    """Of a conversation, or of what follows its compaction, which keeps only the opening prompt."""
    first = compacted.pieces[:1] if compacted else ()
    kept = kept_from([it for it in first if it.part == "opening" and it.tokens < tokens])
    opened = grown(Context(segment_id), kept, sum(it.tokens for it in kept), is_all_seen=False).context
    new = pieces_of(_with_cuts(items), opened, prompt_id, hashed)
    if kept and not any(it.part == "summary" for it in new):
        new = [Piece("summary", size=tokens), *new]
    context = grown(opened, new, tokens, is_all_seen=bool(kept)).context
    return Step(context, context.pieces)


def next_step(
    segment_id: str, before: Context, items: Sequence[Item], tokens: int, prompt_id: str | None, hashed: Hash
) -> Step:
    """`segment_id` is for a new one, should the prompt have shrunk."""
    new = [*before.reply, *pieces_of(_with_cuts(items), before, prompt_id, hashed)]
    if tokens >= before.tokens:
        return grown(before, new, tokens, is_all_seen=False)
    return shrunk(segment_id, before, new, tokens)


def _with_cuts(items: Sequence[Item]) -> list[Item]:
    """A result's size is enough to tell about how much of it `cut_results` would remove."""
    return [
        replace(it, cuttable=round(it.size) - DEFAULT_RESULT_CHARS)
        if it.size > DEFAULT_RESULT_CHARS and it.part == "tool_result"
        else it
        for it in items
    ]
