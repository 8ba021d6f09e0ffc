"""The Anthropic Messages API, also as Bedrock, Vertex, Foundry and OpenRouter serve it."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from classifier.dialects.builder import History, PromptBuilder, role_reader, settings
from classifier.dialects.endings import note_error, note_stop
from classifier.dialects.openai_usage import reported_cost
from classifier.json_values import as_json, count, items, name, obj, text, without
from classifier.values import Charge, Json, Output, PartType, Reply, Request, Role, Section, Setting, Usage

_ROLE = role_reader(assistant="assistant", system="system")
_TYPES: dict[str, PartType] = {
    "text": "text",
    "thinking": "thinking",
    "redacted_thinking": "thinking",
    "tool_use": "tool_use",
    "server_tool_use": "tool_use",
    "mcp_tool_use": "tool_use",
    "tool_result": "tool_result",
    "mcp_tool_result": "tool_result",
    "image": "image",
    "document": "image",
}
_NESTING_KEYS = {"content", "source", "tool", "definition", "tool_references"}
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")  # the rest are free before any output
ATTRIBUTION = "x-anthropic-billing-header:"


def read_request(body: Json, history: History | None = None) -> Request:
    """`history` has what has been read of it already, and is given the rest."""
    history, tools = history or History(), list(map(obj, items(body.get("tools"))))
    history.tools = history.tools or _read_tools(tools)
    prompt = PromptBuilder()
    prompt.extend(history.tools)
    attribution = _read_system(prompt, body.get("system"))
    messages = items(body.get("messages"))
    for index in range(len(history.ends), len(messages)):
        message, path = obj(messages[index]), f"messages[{index}].content"
        _read_content(history, path, "messages", _ROLE(message.get("role")), message.get("content"))
        history.end_message()
    prompt.extend(history)
    prompt.mark("cache_control", body.get("cache_control"))
    thread = obj(body.get("thread"))
    return prompt.request(
        body,
        model=name(body.get("model")),
        settings=_settings(body),
        attribution=attribution,
        deferred_tools=[text(tool.get("name")) for tool in tools if tool.get("defer_loading")],
        parent_id=name((thread or obj(body.get("diagnostics"))).get("previous_message_id")),
        delta=thread.get("type") == "continue",
        server_state=bool(thread),
    )


def _read_tools(tools: list[Json]) -> PromptBuilder:
    prompt = PromptBuilder()
    for index, tool in enumerate(tools):
        if tool.get("defer_loading"):
            prompt.mark(f"tools[{index}]", tool.get("cache_control"))
        else:
            prompt.tool(f"tools[{index}]", tool, name(tool.get("name") or tool.get("type")))
    return prompt


def _read_system(prompt: PromptBuilder, system: Any) -> str | None:
    first = obj(next(iter(items(system)), None))
    opening = text(first.get("text"))
    if not opening.startswith(ATTRIBUTION) or "\n" in opening.strip():
        _read_content(prompt, "system", "system", "system", system)
        return None
    prompt.mark("system[0]", first.get("cache_control"))
    for index, block in enumerate(system[1:], 1):
        _read_block(prompt, f"system[{index}]", "system", "system", block)
    return opening


def _read_content(prompt: PromptBuilder, path: str, section: Section, role: Role, content: Any) -> None:
    if type(content) is str:
        prompt.add(path, section, role, "text", content)
    elif type(content) is list:
        for index, block in enumerate(content):
            _read_block(prompt, f"{path}[{index}]", section, role, block)


def _read_block(prompt: PromptBuilder, path: str, section: Section, role: Role, block: Any) -> None:
    block = obj(block)
    kind = _TYPES.get(text(block.get("type")), "other")
    block = _without_nested_markers(prompt, path, block)
    if type(block.get("content")) is list:
        block = block | {"content": prompt.unmarked(f"{path}.content", block["content"])}
    if kind == "tool_use":
        prompt.add(path, section, role, kind, block, name(block.get("name")), name(block.get("id")))
    elif kind == "tool_result":
        prompt.add(path, section, role, kind, block, None, name(block.get("tool_use_id")))
    else:
        prompt.add(path, section, role, kind, block)


def _without_nested_markers(prompt: PromptBuilder, path: str, block: Json) -> Json:
    """Such as one on a document inside a tool's result. They cover the block that holds them."""
    for key in _NESTING_KEYS & block.keys():
        if type(block[key]) is not str:
            block = block | {key: _without_any_marker(prompt, f"{path}.{key}", block[key])}
    return block


def _without_any_marker(prompt: PromptBuilder, path: str, nested: Any) -> Any:
    if type(nested) is list:
        return [_without_any_marker(prompt, f"{path}[{index}]", item) for index, item in enumerate(nested)]
    if type(nested) is not dict:
        return nested
    nested = _without_nested_markers(prompt, path, nested)
    prompt.mark(path, nested.get("cache_control"), len(prompt.parts))
    return without(nested, "cache_control")


def _settings(body: Json) -> dict[str, Setting]:
    found = settings(
        body,
        tool_choice="tool_choice",
        effort="output_config.effort",
        format="output_config.format",
        speed="speed",
        thinking="thinking.type",
        thinking_budget="thinking.budget_tokens",
    )
    if list(choice := obj(body.get("tool_choice"))) == ["type"]:
        found["tool_choice"] = Setting("tool_choice", choice["type"])
    return found


def read_reply(events: Iterable[Json]) -> Reply:
    reply = Reply()
    reported: Json = {}
    is_billed_refusal = False
    for event in events:
        kind = event.get("type")
        if kind == "content_block_delta":
            reply.outputs += _outputs(obj(event.get("delta")))
            continue
        is_billed_refusal |= _has_billed_refusal(event)
        if kind == "content_block_start":
            reply.outputs += _outputs(obj(event.get("content_block")))
        elif kind == "message_stop":
            reply.complete = True
        elif kind == "error" or event.get("error"):
            note_error(reply, event.get("error"))
        else:
            message = obj(event.get("message")) or event
            reply.id = name(message.get("id")) or reply.id
            reply.model = name(message.get("model")) or reply.model
            reply.diagnosis = read_diagnosis(message.get("diagnostics")) or reply.diagnosis
            reply.server_edit = _server_edit(message) or reply.server_edit
            reply.upstream = name(message.get("provider")) or reply.upstream
            reply.complete |= kind in ("message", None) and "content" in message
            closing = obj(event.get("delta")) or message
            note_stop(reply, closing.get("stop_reason"), obj(closing.get("stop_details")).get("explanation"))
            reply.outputs.extend(out for block in items(message.get("content")) for out in _outputs(obj(block)))
            # Counts are cumulative: a later one replaces an earlier one, and an absent one changes nothing.
            reported |= {key: value for key, value in obj(message.get("usage")).items() if value is not None}
            if kind == "message_start" and (opening := read_usage(reported)).prompt:
                reply.opening = opening
    if count(reported.get("input_tokens")) is not None:
        bill(reply, reported, is_billed_refusal)
    is_free_refusal = reply.stop_reason == "refusal" and not is_billed_refusal
    reply.free = is_free_refusal and not any(output.text or output.name for output in reply.outputs)
    return reply


def _has_billed_refusal(event: Json) -> bool:
    """One that ends the reply, or one that a fallback follows."""
    holders = (event, event.get("delta"), event.get("content_block"), *items(event.get("content")))
    reasons = [it.get("stop_details") or it.get("trigger") for it in holders if type(it) is dict]
    return any(obj(reason).get("category") in _BILLED_REFUSALS for reason in reasons if reason)


def _server_edit(message: Json) -> str | None:
    applied = items(obj(message.get("context_management")).get("applied_edits"))
    edits = [*applied, *items(message.get("input_transformations"))]
    return name(obj(edits[0]).get("type")) if edits else None


def read_diagnosis(diagnostics: Any) -> str | None:
    reason = obj(diagnostics).get("cache_miss_reason")
    return name(obj(reason).get("type") or reason)


def _outputs(block: Json) -> list[Output]:
    if "text" in block:
        return [Output("text", text(block["text"]))]
    if "thinking" in block:
        return [Output("thinking", text(block["thinking"]))]
    if "partial_json" in block:
        return [Output("tool_use", text(block["partial_json"]))]
    if _TYPES.get(text(block.get("type"))) == "tool_use":
        return [Output("tool_use", as_json(block.get("input")), name(block.get("name")), name(block.get("id")))]
    return []


def read_usage(reported: Json) -> Usage:
    write = count(reported.get("cache_creation_input_tokens")) or 0
    return Usage(
        uncached=count(reported.get("input_tokens")) or 0,
        read=count(reported.get("cache_read_input_tokens")) or 0,
        write=write,
        # The split comes from the first event alone. What server tools write after it lasts five minutes.
        write_1h=min(write, count(obj(reported.get("cache_creation")).get("ephemeral_1h_input_tokens")) or 0),
        output=count(reported.get("output_tokens")) or 0,
        reasoning=count(obj(reported.get("output_tokens_details")).get("thinking_tokens")),
    )


def bill(reply: Reply, reported: Json, is_billed_refusal: bool = False) -> None:
    """Fills in everything that a final `usage` object says about the price."""
    total = read_usage(reported)
    iterations = [obj(iteration) for iteration in items(reported.get("iterations"))]
    server_tools = obj(reported.get("server_tool_use"))
    reply.charges = _charges(total, iterations, is_billed_refusal) if iterations else [Charge(total)]
    if iterations:
        reply.model = next((name(it.get("model")) for it in iterations if _is_fallback(it)), None) or reply.model
        reply.opening = read_usage(iterations[0])
    elif reply.opening is None or not any(server_tools.values()):
        reply.opening, reply.inflated = total, any(server_tools.values())
    reply.web_searches = count(server_tools.get("web_search_requests")) or 0
    reply.cost_usd = reported_cost(reported)
    for field, value, context in _PRICE_MODIFIERS:
        if reported.get(field) == value:
            reply.price_context[context] = value


_PRICE_MODIFIERS = (
    ("speed", "fast", "speed"),
    ("service_tier", "batch", "processing"),
    ("inference_geo", "us", "geo"),
)


def _is_fallback(iteration: Json) -> bool:
    return iteration.get("type") == "fallback_message"


def _charges(total: Usage, iterations: list[Json], is_billed_refusal: bool) -> list[Charge]:
    passes = [(it.get("type"), Charge(read_usage(it), name(it.get("model")))) for it in iterations]
    extra = [charge for kind, charge in passes if kind in ("compaction", "advisor_message")]
    own = [charge for kind, charge in passes if kind == "message"]
    if any(map(_is_fallback, iterations)):
        # The top level covers only the fallback. An attempt that declined before any output is usually free.
        return [Charge(total), *extra, *(charge for charge in own if charge.usage.output or is_billed_refusal)]
    if len(own) > 1 and sum(charge.usage.prompt for charge in own) == total.prompt:
        # Each pass falls in its own length tier, which their sum could overstate.
        rest = sum((charge.usage for charge in own[1:]), Usage())
        first = replace(own[0].usage, output=max(0, total.output - rest.output), reasoning=total.reasoning)
        return [Charge(first), *(Charge(replace(it.usage, reasoning=None)) for it in own[1:]), *extra]
    return [Charge(total), *extra]
