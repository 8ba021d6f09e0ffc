"""The simulated Messages API."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from classifier.json_values import without
from classifier.values import Json
from scripts.simulator.cache import Piece
from scripts.simulator.turn import Answer, Refused, Served, Turn, words


def serve(turn: Turn) -> Served:
    body, reply_id = turn.body, f"msg_sim{turn.number:06}"
    pieces = list(_pieces(body))
    if body.get("thread", {}).get("type") == "continue":
        earlier = turn.threads[body["thread"]["previous_message_id"]]
        pieces = [replace(it, ttl=None) for it in earlier] + [it for it in pieces if it.context]
    if "thread" in body:
        turn.threads[reply_id] = pieces
    _validate(body, [piece.ttl for piece in pieces if piece.ttl])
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
    message = {
        "id": reply_id,
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": [_block(answer, turn.number)] if output else [],
        "stop_reason": "max_tokens" if not output else "tool_use" if answer.tool else "end_turn",
        "usage": usage,
    }
    return Served(body["model"], counts, output, message, list(_events(message)) if body.get("stream") else None)


def _pieces(body: Json) -> Iterator[Piece]:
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
        yield Piece(content, marker.get("ttl", "5m") if marker else None, context)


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
    [block] = message["content"]
    if block["type"] == "text":
        empty: Json = {"text": ""}
        deltas = [{"type": "text_delta", "text": word} for word in words(block["text"])]
    else:
        empty, deltas = (
            {"input": {}},
            [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}],
        )
    yield {"type": "content_block_start", "index": 0, "content_block": block | empty}
    yield from ({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": 0}
    usage = without(message["usage"], "cache_creation")
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}
