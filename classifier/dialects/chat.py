"""OpenAI Chat Completions, with its DeepSeek, xAI and OpenRouter variants."""

from collections.abc import Iterable, Iterator

from classifier.dialects.builder import PromptBuilder, role_reader, settings
from classifier.dialects.endings import note_error, note_stop
from classifier.dialects.openai_usage import EXPLICIT_MARKER, bill, cache_options
from classifier.framing import END_OF_STREAM
from classifier.json_values import as_json, items, name, obj, text
from classifier.values import Json, Output, PartType, Reply, Request, Role, Section

_ROLE = role_reader(assistant="assistant", system="system", developer="system")
_TYPES: dict[str, PartType] = {"text": "text", "image_url": "image", "file": "image"}
_COMPLETION_FIELDS: tuple[tuple[str, Role, Section], ...] = (
    ("system", "system", "system"),
    ("prompt", "user", "messages"),
)


def read_request(body: Json) -> Request:
    model = name(body.get("model"))
    # OpenAI's own models take its markers. Gateways pass Anthropic's through to the others.
    prompt = PromptBuilder(EXPLICIT_MARKER, "30m") if "gpt-" in (model or "") else PromptBuilder()
    for index, tool in enumerate(map(obj, items(body.get("tools")))):
        prompt.tool(f"tools[{index}]", tool, name(obj(tool.get("function")).get("name") or tool.get("type")))
    for field, role, part_of in _COMPLETION_FIELDS:
        if body.get(field):
            prompt.add(field, part_of, role, "text", body[field])
    section: Section = "system"
    for index, message in enumerate(map(obj, items(body.get("messages")))):
        if _ROLE(message.get("role")) != "system":
            section = "messages"
        _read_message(prompt, f"messages[{index}]", section, message)
    prompt.mark(prompt.marker_key, body.get(prompt.marker_key))
    return prompt.request(
        body,
        model=model,
        settings=settings(
            body,
            tool_choice="tool_choice",
            effort="reasoning.effort" if "reasoning" in body else "reasoning_effort",
            format="response_format",
            verbosity="verbosity",
            service_tier="service_tier",
        ),
        **cache_options(body),
    )


def _read_message(prompt: PromptBuilder, path: str, section: Section, message: Json) -> None:
    role, content = _ROLE(message.get("role")), message.get("content")
    if reasoning := message.get("reasoning_content") or message.get("reasoning_details"):
        prompt.add(path, section, role, "thinking", reasoning)
    if message.get("role") == "tool":
        call_id = name(message.get("tool_call_id"))
        result = {"id": call_id, "content": prompt.unmarked(f"{path}.content", content)}
        prompt.add(path, section, role, "tool_result", result, None, call_id)
    elif type(content) is str and content:
        prompt.add(f"{path}.content", section, role, "text", content)
    else:
        for index, block in enumerate(map(obj, items(content))):
            kind = _TYPES.get(text(block.get("type")), "other")
            prompt.add(f"{path}.content[{index}]", section, role, kind, block)
    for index, call in enumerate(map(obj, items(message.get("tool_calls")))):
        tool = name(obj(call.get("function")).get("name"))
        prompt.add(f"{path}.tool_calls[{index}]", section, role, "tool_use", call, tool, name(call.get("id")))
    prompt.mark(path, message.get(prompt.marker_key))


def read_reply(events: Iterable[Json]) -> Reply:
    reply = Reply()
    for event in events:
        reply.id = reply.id or name(event.get("id"))
        reply.model = name(event.get("model")) or reply.model
        reply.upstream = name(event.get("provider")) or reply.upstream
        if error := event.get("error"):
            note_error(reply, error)
        reply.complete |= END_OF_STREAM in event
        for choice in map(obj, items(event.get("choices"))):
            message = obj(choice.get("delta") or choice.get("message"))
            if choice.get("finish_reason") == "error" or choice.get("error"):
                note_error(reply, choice.get("error"))
            note_stop(reply, "refusal" if message.get("refusal") else choice.get("finish_reason"))
            reply.complete |= bool(choice.get("finish_reason")) or "message" in choice
            reply.outputs.extend(_outputs(message))
            bill(reply, choice, "prompt_tokens", "completion_tokens")  # Moonshot's streams
        bill(reply, obj(event.get("x_groq")), "prompt_tokens", "completion_tokens")
        bill(reply, event, "prompt_tokens", "completion_tokens")
    return reply


def _outputs(message: Json) -> Iterator[Output]:
    if thought := text(message.get("reasoning_content") or message.get("reasoning")):
        yield Output("thinking", thought)
    if said := text(message.get("content") or message.get("refusal")):
        yield Output("text", said)
    for call in map(obj, items(message.get("tool_calls"))):
        function = obj(call.get("function"))
        yield Output("tool_use", as_json(function.get("arguments")), name(function.get("name")), name(call.get("id")))
