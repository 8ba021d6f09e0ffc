"""The simulated Messages API."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from hashlib import blake2b
from typing import Any

from classifier.json_values import without
from classifier.values import Json
from scripts.simulator.cache import CachedBlock
from scripts.simulator.turn import Answer, Refused, Served, Turn, words

_SIGNED = "simulated-"
_BINDS_THINKING = re.compile(r"fable-5-[1-9]|-5-[5-9]")


def serve(turn: Turn) -> Served:
    body, reply_id = turn.body, f"msg_sim{turn.number:06}"
    pieces = list(_pieces(body))
    if body.get("thread", {}).get("type") == "continue":
        earlier = turn.threads[body["thread"]["previous_message_id"]]
        pieces = [replace(it, ttl=None) for it in earlier] + [it for it in pieces if it.context]
    if "thread" in body:
        turn.threads[reply_id] = pieces
    _validate(body, [piece.ttl for piece in pieces if piece.ttl])
    _check_thinking(body, pieces)
    counts = turn.cache.explicit(turn.account + body["model"], pieces, turn.now)
    output = min(body["max_tokens"], turn.output_tokens)
    usage = {
        "input_tokens": counts.uncached,
        "cache_read_input_tokens": counts.read,
        "cache_creation_input_tokens": counts.write_5m + counts.write_1h,
        "cache_creation": {
            "ephemeral_5m_input_tokens": counts.write_5m,
            "ephemeral_1h_input_tokens": counts.write_1h,
        },
        "output_tokens": output,
    }
    answer = turn.decide(body)
    thinking = [{"type": "thinking", "thinking": "", "signature": _signature(pieces)}] if answer.thinks else []
    message = {
        "id": reply_id,
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": [*thinking, _block(answer, turn.number)] if output else [],
        "stop_reason": "max_tokens" if not output else "tool_use" if answer.tool else "end_turn",
        "usage": usage,
    }
    return Served(body["model"], counts, output, message, list(_events(message)) if body.get("stream") else None)


def _pieces(body: Json) -> Iterator[CachedBlock]:
    blocks = [("", tool) for tool in body.get("tools", []) if not tool.get("defer_loading")]
    blocks += [("", it) for it in _listed(body.get("system", [])) if not it["text"].startswith("x-anthropic-billing")]
    settings = json.dumps(
        [
            body.get("tool_choice"),
            body.get("thinking", {}).get("type"),
            body.get("output_config", {}).get("effort"),
        ]
    )
    blocks += [(it["role"] + settings, block) for it in body["messages"] for block in _listed(it["content"])]
    for index, (context, block) in enumerate(blocks, 1):
        marker = block.get("cache_control") or (index == len(blocks) and body.get("cache_control"))
        content = (
            block["text"] if block.get("type") == "text" else dict(sorted(without(block, "cache_control").items()))
        )
        yield CachedBlock(content, marker.get("ttl", "5m") if marker else None, context)


def _listed(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _validate(body: Json, ttls: list[str]) -> None:
    if len(ttls) > 4:
        raise Refused("more than four cache markers")
    if ttls != sorted(ttls):
        raise Refused("a 1h marker after a 5m marker")
    if body["max_tokens"] == 0 and body.get("stream"):
        raise Refused("max_tokens 0 cannot be streamed")
    if body["max_tokens"] <= body.get("thinking", {}).get("budget_tokens", -1):
        raise Refused("max_tokens must exceed the thinking budget")


def _signature(prefix: list[CachedBlock]) -> str:
    return _SIGNED + blake2b(json.dumps([piece.content for piece in prefix]).encode(), digest_size=8).hexdigest()


def _check_thinking(body: Json, pieces: list[CachedBlock]) -> None:
    """On these models a thinking block is bound to everything before it."""
    for index, piece in enumerate(pieces if _BINDS_THINKING.search(body["model"]) else []):
        signature = piece.content.get("signature", "") if isinstance(piece.content, dict) else ""
        if signature.startswith(_SIGNED) and signature != _signature(pieces[:index]):
            raise Refused("a thinking block follows a prefix that has changed")


def _block(answer: Answer, number: int) -> Json:
    if answer.tool:
        return {
            "type": "tool_use",
            "id": f"toolu_sim{number:06}",
            "name": answer.tool,
            "input": answer.arguments,
        }
    return {"type": "text", "text": answer.text}


def _events(message: Json) -> Iterator[Json]:
    opening = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": message | opening}
    for index, block in enumerate(message["content"]):
        empty, deltas = _streamed(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    usage = without(message["usage"], "cache_creation")
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}


def _streamed(block: Json) -> tuple[Json, list[Json]]:
    """The field that starts empty, and the deltas that fill it."""
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": word} for word in words(block["text"])]
    if block["type"] == "thinking":
        return {"signature": ""}, [{"type": "signature_delta", "signature": block["signature"]}]
    return {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
