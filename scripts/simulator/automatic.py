"""The simulated APIs whose caches need no markers: Responses, Chat Completions and Gemini."""

import json
import re

from classifier.values import Json
from scripts.simulator.cache import CachedBlock, Counts
from scripts.simulator.turn import Served, Turn


def _read(turn: Turn, model: str, pieces: list[CachedBlock], *identity: object) -> Counts:
    owner = json.dumps([turn.account, model, turn.body.get("prompt_cache_key"), *identity])
    return turn.cache.automatic(owner, pieces, turn.now)


def _openai_usage(counts: Counts, output: int, prompt_field: str, output_field: str) -> Json:
    return {
        prompt_field: counts.prompt,
        f"{prompt_field}_details": {"cached_tokens": counts.read},
        output_field: output,
        f"{output_field}_details": {"reasoning_tokens": 0},
        "total_tokens": counts.prompt + output,
    }


def responses(turn: Turn) -> Served:
    body, reply_id = turn.body, f"resp_sim{turn.number:06}"
    sent = [body["input"]] if isinstance(body["input"], str) else body["input"]
    history = turn.threads.get(body.get("previous_response_id", ""), []) + [CachedBlock(item) for item in sent]
    head = [CachedBlock(part) for part in (*body.get("tools", []), body.get("instructions")) if part]
    counts = _read(turn, body["model"], head + history, body.get("reasoning"))
    answer = turn.decide(body)
    item: Json = {"id": f"item_sim{turn.number:06}", "status": "completed"}
    if answer.tool:
        call = {
            "call_id": f"call_sim{turn.number:06}",
            "name": answer.tool,
            "arguments": json.dumps(answer.arguments),
        }
        item |= {"type": "function_call", **call}
    else:
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        item |= {"type": "message", "role": "assistant", "content": content}
    items = [] if body.get("generate") is False else [item]
    turn.threads[reply_id] = history
    output = turn.output_tokens * len(items)
    started = {
        "id": reply_id,
        "object": "response",
        "created_at": int(turn.now),
        "model": body["model"],
        "output": [],
    }
    usage = _openai_usage(counts, output, "input_tokens", "output_tokens")
    whole = started | {"status": "completed", "output": items, "usage": usage}
    events: list[Json] = [{"type": "response.created", "response": started | {"status": "in_progress"}}]
    for stage in ("added", "done") if items else ():
        events.append({"type": f"response.output_item.{stage}", "output_index": 0, "item": item})
    events.append({"type": "response.completed", "response": whole})
    streams = body.get("stream") or body.get("type") == "response.create"
    return Served(body["model"], counts, output, whole, events if streams else None)


def chat(turn: Turn) -> Served:
    body = turn.body
    pieces = [CachedBlock(tool) for tool in body.get("tools", [])]
    for message in body["messages"]:
        content = message.get("content")
        pieces += [
            CachedBlock(message | {"content": it}) for it in (content if isinstance(content, list) else [content])
        ]
    counts = _read(turn, body["model"], pieces, body.get("reasoning_effort"))
    answer = turn.decide(body)
    message = {"role": "assistant", "content": answer.text}
    if answer.tool:
        function = {"name": answer.tool, "arguments": json.dumps(answer.arguments)}
        message["tool_calls"] = [
            {"index": 0, "id": f"call_sim{turn.number:06}", "type": "function", "function": function}
        ]
    frame = {"id": f"chatcmpl-sim{turn.number:06}", "created": int(turn.now), "model": body["model"]}
    ending = {"index": 0, "finish_reason": "tool_calls" if answer.tool else "stop"}
    usage = _openai_usage(counts, turn.output_tokens, "prompt_tokens", "completion_tokens")
    whole = frame | {"object": "chat.completion", "choices": [ending | {"message": message}], "usage": usage}
    frame["object"] = "chat.completion.chunk"
    events: list[Json] = [
        frame | {"choices": [{"index": 0, "delta": message}]},
        frame | {"choices": [ending | {"delta": {}}]},
    ]
    if body.get("stream_options", {}).get("include_usage"):
        events.append(frame | {"choices": [], "usage": usage})
    return Served(body["model"], counts, turn.output_tokens, whole, events if body.get("stream") else None)


def gemini(turn: Turn) -> Served:
    body, model = turn.body, re.findall(r"models/([^:]+)", turn.path)[0]
    tools = [function for tool in body.get("tools", []) for function in tool.get("functionDeclarations", [])]
    parts = [
        part for content in (body.get("systemInstruction", {}), *body["contents"]) for part in content.get("parts", [])
    ]
    counts = _read(turn, model, [CachedBlock(part) for part in (*tools, *parts)])
    answer = turn.decide(body)
    part = {"functionCall": {"name": answer.tool, "args": answer.arguments}} if answer.tool else {"text": answer.text}
    usage = {"promptTokenCount": counts.prompt, "candidatesTokenCount": turn.output_tokens}
    whole = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": usage | ({"cachedContentTokenCount": counts.read} if counts.read else {}),
        "modelVersion": model,
        "responseId": f"sim{turn.number:06}",
    }
    return Served(model, counts, turn.output_tokens, whole, [whole] if "streamGenerate" in turn.path else None)
