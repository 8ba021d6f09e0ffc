"""Bedrock's Converse API, where a marker is a `cachePoint` block of its own."""

from collections.abc import Iterable, Iterator
from typing import Any

from classifier.dialects.builder import PromptBuilder, role_reader, settings
from classifier.dialects.endings import note_error, note_stop
from classifier.json_values import as_json, count, items, name, obj, text
from classifier.values import Charge, Json, Output, PartType, Reply, Request, Role, Section, Usage

_ROLE = role_reader(assistant="assistant")
_TYPES: dict[str, PartType] = {
    "toolSpec": "tool",
    "text": "text",
    "reasoningContent": "thinking",
    "toolUse": "tool_use",
    "toolResult": "tool_result",
    "image": "image",
    "document": "image",
}


def read_request(body: Json) -> Request:
    prompt = PromptBuilder()
    _read_blocks(prompt, "toolConfig.tools", "tools", "system", obj(body.get("toolConfig")).get("tools"))
    _read_blocks(prompt, "system", "system", "system", body.get("system"))
    for index, message in enumerate(map(obj, items(body.get("messages")))):
        path = f"messages[{index}].content"
        _read_blocks(prompt, path, "messages", _ROLE(message.get("role")), message.get("content"))
    found = settings(
        body,
        tool_choice="toolConfig.toolChoice",
        thinking="additionalModelRequestFields.thinking.type",
        thinking_budget="additionalModelRequestFields.thinking.budget_tokens",
        effort="additionalModelRequestFields.output_config.effort",
    )
    return prompt.request(body, settings=found)


def _read_blocks(prompt: PromptBuilder, path: str, section: Section, role: Role, blocks: Any) -> None:
    for index, block in enumerate(map(obj, items(blocks))):
        if "cachePoint" in block:
            prompt.mark(f"{path}[{index}]", block["cachePoint"])
            continue
        key = next(iter(block), "")
        inner = obj(block.get(key))
        kind = _TYPES.get(key, "other")
        tool = name(inner.get("name")) if kind in ("tool", "tool_use") else None
        prompt.add(f"{path}[{index}]", section, role, kind, block, tool, name(inner.get("toolUseId")))


def read_reply(events: Iterable[Json]) -> Reply:
    reply = Reply()
    for event in events:
        if "error" in event:
            note_error(reply, event["error"])
        note_stop(reply, (obj(event.get("messageStop")) or event).get("stopReason"))
        whole = obj(obj(event.get("output")).get("message"))
        streamed = obj(event.get("contentBlockDelta") or event.get("contentBlockStart"))
        for block in items(whole.get("content")) or [streamed.get("delta") or streamed.get("start")]:
            reply.outputs.extend(_outputs(obj(block)))
        closing = obj(event.get("metadata")) or event
        reply.complete |= "usage" in closing or "messageStop" in event or bool(whole)
        _bill(reply, obj(closing.get("usage")))
        if tier := name(obj(closing.get("serviceTier")).get("type")):
            reply.price_context["service_tier"] = tier
    return reply


def _outputs(block: Json) -> Iterator[Output]:
    if "text" in block:
        yield Output("text", text(block["text"]))
    elif thought := obj(block.get("reasoningContent")):
        yield Output("thinking", text((obj(thought.get("reasoningText")) or thought).get("text")))
    elif call := obj(block.get("toolUse")):
        yield Output("tool_use", as_json(call.get("input")), name(call.get("name")), name(call.get("toolUseId")))


def _bill(reply: Reply, reported: Json) -> None:
    uncached = count(reported.get("inputTokens"))
    if uncached is None:
        return
    splits = map(obj, items(reported.get("cacheDetails")))
    write = count(reported.get("cacheWriteInputTokens", reported.get("cacheWriteInputTokenCount"))) or 0
    reply.opening = Usage(
        uncached=uncached,
        read=count(reported.get("cacheReadInputTokens", reported.get("cacheReadInputTokenCount"))) or 0,
        write=write,
        write_1h=min(write, sum(count(it.get("inputTokens")) or 0 for it in splits if it.get("ttl") == "1h")),
        output=count(reported.get("outputTokens")) or 0,
    )
    reply.charges = [Charge(reply.opening)]
