"""The OpenAI Responses API, over HTTP or as one turn of a WebSocket."""

from collections.abc import Iterable, Iterator
from typing import Any

from classifier.dialects.builder import PromptBuilder, role_reader, settings
from classifier.dialects.endings import note_error, note_stop
from classifier.dialects.openai_usage import EXPLICIT_MARKER, bill, cache_options
from classifier.json_values import as_json, count, items, name, obj, text, without
from classifier.values import Json, Output, PartType, Reply, Request, Section

TERMINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done", "error")

_ROLE = role_reader(assistant="assistant", system="system", developer="system")
_TYPES: dict[str, PartType] = {
    "input_text": "text",
    "output_text": "text",
    "input_image": "image",
    "input_file": "image",
}
_NEVER_RENDERED = ("id", "status", "internal_chat_message_metadata_passthrough")


def read_request(body: Json) -> Request:
    options = cache_options(body)
    prompt = PromptBuilder(EXPLICIT_MARKER, options["retention"] or "30m")
    parent_id = name(body.get("previous_response_id"))
    conversation = name(obj(body.get("conversation")).get("id") or body.get("conversation"))
    inputs = [obj(item) for item in items(body.get("input"))]
    _read_tools(prompt, "tools", body.get("tools"))
    if instructions := text(body.get("instructions")):
        prompt.add("instructions", "system", "system", "text", instructions)
    if type(body.get("input")) is str:
        prompt.add("input", "messages", "user", "text", body["input"])
    # Without `instructions`, the developer messages that open a conversation are its system prompt.
    opens = not (parent_id or conversation) or any(item.get("type") == "additional_tools" for item in inputs[:1])
    section: Section = "system" if opens and not instructions else "messages"
    for index, item in enumerate(inputs):
        if _ROLE(item.get("role")) != "system":
            section = "messages"
        if item.get("type") == "additional_tools" and index == 0:
            _read_tools(prompt, "input[0].tools", item.get("tools"))
        else:
            _read_item(prompt, f"input[{index}]", section, item)
    return prompt.request(
        body,
        model=name(body.get("model")),
        settings=settings(
            body,
            tool_choice="tool_choice",
            effort="reasoning.effort",
            format="text.format",
            verbosity="text.verbosity",
            service_tier="service_tier",
        ),
        parent_id=parent_id or name(obj(body.get("prompt_cache_options")).get("comparison_response_id")),
        conversation=conversation,
        delta=bool(parent_id or conversation),
        server_state=body.get("store") is not False,
        **options,
    )


def _read_tools(prompt: PromptBuilder, path: str, tools: Any) -> None:
    for index, tool in enumerate(map(obj, items(tools))):
        if tool.get("type") == "namespace":
            _read_tools(prompt, f"{path}[{index}].tools", tool.get("tools"))
        elif not tool.get("defer_loading"):
            prompt.tool(f"{path}[{index}]", tool, name(tool.get("name") or tool.get("type")))


def _read_item(prompt: PromptBuilder, path: str, section: Section, item: Json) -> None:
    kind, content = text(item.get("type")) or "message", item.get("content")
    role = _ROLE(item.get("role"))
    if kind == "message":
        if type(content) is str:
            prompt.add(f"{path}.content", section, role, "text", content)
        for index, block in enumerate(map(obj, items(content))):
            block_type = _TYPES.get(text(block.get("type")), "other")
            block = without(block, "annotations", "logprobs")
            prompt.add(f"{path}.content[{index}]", section, role, block_type, block)
        return
    item, call_id = without(item, *_NEVER_RENDERED), name(item.get("call_id"))
    if kind.endswith("_output"):
        item["output"] = prompt.unmarked(f"{path}.output", item.get("output"))
        prompt.add(path, section, "user", "tool_result", item, None, call_id)
    elif kind.endswith("_call"):
        prompt.add(path, section, "assistant", "tool_use", item, _tool_name(item), call_id)
    elif kind == "reasoning":
        prompt.add(path, section, "assistant", "thinking", item)
    else:
        prompt.add(path, section, role, "other", item)


def _tool_name(call: Json) -> str | None:
    return name(call.get("name") or text(call.get("type")).removesuffix("_call"))


def read_reply(events: Iterable[Json]) -> Reply:
    reply = Reply()
    response: Json = {}
    finished: list[Json] = []
    unfinished: list[Output] = []
    for event in events:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            unfinished.append(Output("text", text(event.get("delta"))))
        elif kind == "response.output_item.done":
            finished.append(obj(event.get("item")))
            unfinished.clear()
        elif kind is None or "response" in event:
            response |= obj(event.get("response")) or event
        reply.complete |= kind in TERMINAL_EVENTS or (kind is None and "output" in event)
        reply.failed |= kind == "response.failed"
        if kind == "error":
            note_error(reply, event.get("error") or without(event, "type"))
    final = [obj(item) for item in items(response.get("output"))]
    produced = final or finished
    reply.outputs = [output for item in produced for output in _outputs(item)] + ([] if final else unfinished)
    reply.id, reply.model = name(response.get("id")), name(response.get("model"))
    _note_ending(reply, response, produced)
    diagnostics = obj(response.get("prompt_cache_diagnostics"))
    reply.diagnosis = name(diagnostics.get("reason") or diagnostics.get("type"))
    bill(reply, response, "input_tokens", "output_tokens")
    _count_searches(reply, response, produced)
    return reply


def _note_ending(reply: Reply, response: Json, produced: list[Json]) -> None:
    if response.get("error") or response.get("status") == "failed":
        note_error(reply, response.get("error"))
    if any(obj(block).get("type") == "refusal" for item in produced for block in items(item.get("content"))):
        note_stop(reply, "refusal")
    elif reply.complete:  # a stream that broke off still has the status that it opened with
        note_stop(reply, obj(response.get("incomplete_details")).get("reason") or response.get("status"))


def _count_searches(reply: Reply, response: Json, produced: list[Json]) -> None:
    reported = count(obj(obj(response.get("tool_usage")).get("web_search")).get("num_requests"))
    web = [obj(item.get("action")) for item in produced if item.get("type") == "web_search_call"]
    seen = sum(action.get("type", "search") == "search" for action in web)
    reply.web_searches = seen if reported is None else reported
    reply.file_searches = sum(item.get("type") == "file_search_call" for item in produced)
    reply.inflated = bool(web or reply.file_searches)


def _outputs(item: Json) -> Iterator[Output]:
    if text(item.get("type")).endswith("_call"):
        arguments = as_json(item.get("arguments") or item.get("input") or item.get("action") or item.get("operation"))
        yield Output("tool_use", arguments, _tool_name(item), name(item.get("call_id")))
    for block in map(obj, items(item.get("content")) or items(item.get("summary"))):
        said = text(block.get("text") or block.get("refusal"))
        yield Output("thinking" if item.get("type") == "reasoning" else "text", said)
