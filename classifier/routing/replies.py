"""Judges a route's reply, and writes it again as one that both the agent and, later, the provider accept."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby

import msgspec

from classifier.framing import parse
from classifier.json_values import items, obj
from classifier.routing.routes import Fallback
from classifier.values import Json, Output, Reply, Unreadable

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

_CUT = ("max_tokens", "length", "model_context_window_exceeded")
_VALID_CALL_ID = re.compile(r"[\w-]{1,64}", re.ASCII)
_CODE_FENCE = re.compile(r"^\s*```\w*|```\s*$")


def accepted(reply: Reply, local: Json, schema: Json | None, unique: str) -> Json:
    """The whole message. It has no thinking, which the provider would refuse without its own signature."""
    if reply.failed:
        raise Fallback("error", "its reply ended in an error")
    if not reply.complete or reply.stop_reason in _CUT:
        raise Fallback("cut", "its reply was cut short")
    content = list(_content(reply.outputs))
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


def _content(outputs: list[Output]) -> Iterator[Json]:
    """A call's `input` is still text here."""
    for kind, fragments in groupby((it for it in outputs if it.type != "thinking"), lambda it: it.type):
        if kind == "text":
            if (said := "".join(it.text for it in fragments)).strip():  # the provider refuses a blank text
                yield {"type": "text", "text": said}
            continue
        calls: list[Json] = []
        for fragment in fragments:
            if fragment.name or fragment.call_id or not calls:
                calls.append({"type": "tool_use", "id": fragment.call_id, "name": fragment.name, "input": ""})
            calls[-1]["input"] += fragment.text
        yield from calls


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
