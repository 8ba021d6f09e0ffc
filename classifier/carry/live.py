"""Follows a context through calls whose prompts we see."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from classifier.cache.blocks import Block
from classifier.cache.trace import Trace
from classifier.call import Call
from classifier.carry.context import Context, Hash, Piece, Step, answered, grown, pieces_of, relisted, shrunk
from classifier.carry.items import Item, texts, tool_call, with_hidden_thinking
from classifier.json_values import obj
from classifier.sequences import common_prefix
from classifier.values import Part, Reply
from classifier.vocabulary import FORKS, TURNS

_PASSING_BYTES = 2000  # a note at the end of one prompt that the next leaves out starts no new segment


def step_of(trace: Trace, previous: Trace | None, call: Call, hashed: Hash) -> Step | None:
    """None for a call that has no context of its own, and reads none."""
    if trace.usage is None or trace.kind not in (*TURNS, *FORKS):
        return None
    before = previous.context if previous else None
    tokens, prompt_id = trace.usage.prompt, trace.place.user_prompt_id
    shared = common_prefix(previous.digests, trace.digests) if previous else 0
    dropped = sum(block.size for block in previous.blocks[shared:]) if previous else 0
    extends = before is not None and dropped <= _PASSING_BYTES and before.tokens <= tokens
    if trace.kind in FORKS:
        return Step(before) if before and extends else None
    if previous and before and (trace.has_gaps or not trace.blocks):
        step = _after_held_history(trace, previous, before, call, hashed)
    elif previous and before and extends and _is_first_to_follow(trace, previous):
        new = pieces_of(list(_items(trace, call, shared)), before, prompt_id, hashed)
        step = grown(before, new, tokens, is_all_seen=not trace.inflated)
    else:
        step = _anew(trace, before, call, hashed)
    return answered(step, _reply_items(call.reply), prompt_id, hashed)


def _is_first_to_follow(trace: Trace, previous: Trace) -> bool:
    return not previous.since.continued and previous.conversation_id == trace.conversation_id


def _anew(trace: Trace, before: Context | None, call: Call, hashed: Hash) -> Step:
    """A piece that was there before keeps the prompt that added it."""
    assert trace.usage
    origins = {it.digest: it.user_prompt_id for it in before.pieces} if before else {}
    pieces = pieces_of(list(_items(trace, call, 0)), Context(""), trace.place.user_prompt_id, hashed)
    if trace.inflated or not pieces:
        return grown(Context(trace.id), pieces, trace.usage.prompt, is_all_seen=False)
    pieces = [
        replace(it, user_prompt_id=origins[it.digest], is_kept=True) if it.digest in origins else it for it in pieces
    ]
    return relisted(trace.id, pieces, [it.size for it in pieces], trace.usage.prompt)


def _after_held_history(trace: Trace, previous: Trace, before: Context, call: Call, hashed: Hash) -> Step:
    """A delta leaves out the model's own reply, which we have from the call before."""
    assert trace.usage
    sent = sum(part.section == "messages" for part in call.request.parts) if trace.blocks else 0
    items = list(_items(trace, call, len(trace.blocks) - sent))
    new: list[Piece] = [*before.reply, *pieces_of(items, before, trace.place.user_prompt_id, hashed)]
    if before.tokens <= trace.usage.prompt and _is_first_to_follow(trace, previous):
        return grown(before, new, trace.usage.prompt, is_all_seen=False)
    return shrunk(trace.id, before, new, trace.usage.prompt)


def _items(trace: Trace, call: Call, start: int) -> Iterator[Item]:
    """Of the blocks from `start` on, which the request's last parts match."""
    blocks = trace.blocks[start:]
    parts: Sequence[Part] = call.request.parts[-len(blocks) :] if blocks else ()
    for block, part in zip(blocks, parts, strict=False):
        for item in _items_in(block, part, is_summary=block.digest == trace.summary):
            item.digest, item.cuttable, item.noise = block.digest, block.cuttable, block.noise
            yield item


def _items_in(block: Block, part: Part, is_summary: bool) -> Iterator[Item]:
    content = obj(part.content)
    if block.type == "tool":
        yield Item("tools", block.size, block.name)
    elif block.type == "tool_use":
        holder = obj(content.get("function") or content.get("functionCall") or content.get("toolUse")) or content
        arguments = holder.get("input") or holder.get("arguments") or holder.get("args")
        yield tool_call(block.name, block.call_id or block.name, arguments, block.size)
    elif block.type == "tool_result":
        yield Item("tool_result", block.size, block.name, block.call_id or block.name)
    elif block.role == "assistant":
        yield Item("thinking" if block.type == "thinking" else "assistant", block.size)
    elif is_summary:
        yield Item("summary", block.size)
    else:
        part_name = "system" if block.section == "system" else "user" if block.role == "user" else "reminder"
        yield from texts(part_name, part.content if type(part.content) is str else "", block.size)


def _reply_items(reply: Reply) -> list[Item]:
    items = [
        Item(part, size)
        for part, kind in (("thinking", "thinking"), ("assistant", "text"))
        if (size := sum(len(it.text) + 1 for it in reply.outputs if it.type == kind))
    ]
    for call in reply.tool_calls():
        items.append(tool_call(call.name, call.call_id, call.text, len(call.name or "") + len(call.text)))
    return with_hidden_thinking(items, reply.usage)
