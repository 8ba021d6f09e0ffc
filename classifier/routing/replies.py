"""Judges a route's reply, and writes it again as one that both the agent and, later, the provider accept."""

import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from classifier.dialects.endings import Ending, ending_of
from classifier.framing import parse
from classifier.json_values import items, obj
from classifier.routing.limits import Reason
from classifier.routing.routes import Fallback
from classifier.values import Json, Reply, Unreadable

# After an id that starts with `msg_`, Claude Code would send only what is new, and a route keeps no history.
ID_PREFIX = "routed_"
# Makes Claude Code send this conversation's whole history from now on.
THREAD_REFUSAL = {
    "type": "error",
    "error": {
        "type": "invalid_request_error",
        "message": "cacheprof routed this conversation to a server that keeps no history. Send all of it.",
        "details": {"error_code": "thread_unsupported_request"},
    },
}

_REASONS: dict[Ending, Reason] = {"failed": "error", "cut short": "cut", "cut at the token limit": "cut"}
_SMALLEST_CONTEXT, _CONTEXT_SLACK = 2048, 8  # tokens. Contexts are multiples of 1,024
_USUAL_BYTES_PER_TOKEN, _MOST_BYTES_PER_TOKEN = 5, 12
_VALID_CALL_ID = re.compile(r"[\w-]{1,64}", re.ASCII)
_CODE_FENCE = re.compile(r"^\s*```\w*|```\s*$")


def accepted(reply: Reply, local: Json, schema: Json | None, unique: str) -> Json:
    """The whole message. It has no thinking, which the provider would refuse without its own signature."""
    if (ending := ending_of(reply)) != "complete":
        raise Fallback(_REASONS.get(ending, "unusable"), f"its reply was not complete: {ending}")
    if reply.usage and _was_prompt_cut(reply.usage.prompt, len(msgspec.json.encode(local))):
        raise Fallback("too_long", f"it read only {reply.usage.prompt:,} tokens of the prompt")
    content = list(_content(reply))
    calls = [block for block in content if block["type"] == "tool_use"]
    must_call = reply.stop_reason == "tool_use" or obj(local.get("tool_choice")).get("type") in ("any", "tool")
    if not content or (must_call and not calls):
        raise Fallback("unusable", "its reply is empty, or lacks a tool call")
    _check_calls(calls, local, unique)
    if schema is not None and not calls:
        said = _CODE_FENCE.sub("", "".join(block["text"] for block in content)).strip()
        _object_in(said, schema)
        content = [{"type": "text", "text": said}]
    return {
        "id": ID_PREFIX + unique,
        "type": "message",
        "role": "assistant",
        "model": local["model"],
        "content": content,
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": _usage(reply),
    }


def _content(reply: Reply) -> Iterator[Json]:
    """A call's `input` is still text here."""
    for it in reply.passages():
        if it.type == "tool_use":
            yield {"type": "tool_use", "id": it.call_id, "name": it.name, "input": it.text}
        elif it.type == "text" and it.text.strip():  # the provider refuses a blank text
            yield {"type": "text", "text": it.text}


def _was_prompt_cut(counted: int, sent_bytes: int) -> bool:
    """A server that cuts a prompt counts only what it kept: far too little for its size, or just its own context."""
    if counted < _SMALLEST_CONTEXT - _CONTEXT_SLACK:
        return False
    is_a_context = (counted + _CONTEXT_SLACK) % 1024 <= 2 * _CONTEXT_SLACK
    return sent_bytes / counted > (_USUAL_BYTES_PER_TOKEN if is_a_context else _MOST_BYTES_PER_TOKEN)


def _check_calls(calls: list[Json], local: Json, unique: str) -> None:
    """Parses each one's input, and replaces an id that the provider would refuse."""
    schemas = {tool["name"]: obj(tool["input_schema"]) for tool in local.get("tools", ())}
    used = {block.get("id") for message in local["messages"] for block in message["content"]}
    for number, call in enumerate(calls):
        if call["name"] not in schemas:
            raise Fallback("unusable", "it called a tool that does not exist")
        call["input"] = _object_in(call["input"] or "{}", schemas[call["name"]])
        if call["id"] in used or not _VALID_CALL_ID.fullmatch(call["id"] or ""):
            call["id"] = f"toolu_{unique}_{number}"
        used.add(call["id"])


def _object_in(source: str, schema: Json) -> Json:
    with suppress(Unreadable):
        value = parse(source.encode())
        if type(value) is dict and all(key in value for key in items(schema.get("required"))):
            return value
    raise Fallback("unusable", "its JSON is malformed, or lacks a required field")


def _usage(reply: Reply) -> Json:
    """The agent needs true counts, to know when to compact."""
    usage = reply.usage
    if usage is None:
        raise Fallback("unusable", "it reported no usage")
    return {
        "input_tokens": usage.uncached,
        "cache_read_input_tokens": usage.read or 0,
        "cache_creation_input_tokens": usage.write,
        "output_tokens": usage.output,
        **({} if reply.cost_usd is None else {"cost": reply.cost_usd}),
    }


def as_stream(message: Json) -> bytes:
    return b"".join(
        b"event: %s\ndata: %s\n\n" % (it["type"].encode(), msgspec.json.encode(it)) for it in _events(message)
    )


def _events(message: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            arguments = msgspec.json.encode(block["input"]).decode()
            empty, delta = block | {"input": {}}, {"type": "input_json_delta", "partial_json": arguments}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}
