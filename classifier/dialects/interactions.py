"""Gemini's Interactions API."""

from collections.abc import Iterable, Iterator

from classifier.dialects.builder import PromptBuilder, settings
from classifier.dialects.endings import note_error, note_stop
from classifier.dialects.gemini import bill
from classifier.json_values import as_json, count, items, name, obj, text
from classifier.values import Json, Output, PartType, Reply, Request, Role

_STEPS: dict[str, tuple[Role, PartType]] = {
    "model_output": ("assistant", "text"),
    "thought": ("assistant", "thinking"),
    "function_call": ("assistant", "tool_use"),
    "function_result": ("user", "tool_result"),
}
_UNFINISHED = (None, "in_progress")


def read_request(body: Json) -> Request:
    prompt = PromptBuilder()
    for index, tool in enumerate(map(obj, items(body.get("tools")))):
        prompt.tool(f"tools[{index}]", tool, name(tool.get("name") or tool.get("type")))
    if instruction := body.get("system_instruction"):
        prompt.add("system_instruction", "system", "system", "text", instruction)
    sent = body.get("input")
    for index, step in enumerate(items(sent)):
        fields = obj(step)
        role, kind = _STEPS.get(text(fields.get("type")), ("user", "text"))
        role = "assistant" if fields.get("role") == "model" else role
        call_id = name(fields.get("call_id") or fields.get("id"))
        prompt.add(f"input[{index}]", "messages", role, kind, step, name(fields.get("name")), call_id)
    if sent and type(sent) is not list:
        prompt.add("input", "messages", "user", "text", sent)
    parent_id = name(body.get("previous_interaction_id"))
    return prompt.request(
        body,
        model=name(body.get("model") or body.get("agent")),
        settings=settings(body, tool_choice="generation_config.tool_choice", format="response_format"),
        parent_id=parent_id,
        delta=bool(parent_id),
        server_state=body.get("store") is not False,
    )


def read_reply(events: Iterable[Json]) -> Reply:
    reply = Reply()
    for event in events:
        interaction = obj(event.get("interaction")) or event
        reply.id = name(interaction.get("id")) or reply.id
        reply.model = name(interaction.get("model")) or reply.model
        if event.get("error") or interaction.get("status") == "failed":
            note_error(reply, event.get("error") or interaction.get("error"))
        is_whole = "id" in event  # otherwise it is a stream, and every stream opens as in progress
        if is_whole or interaction.get("status") not in _UNFINISHED:
            note_stop(reply, interaction.get("status"))
        reply.complete |= interaction.get("status") not in _UNFINISHED
        steps = [event.get("step"), event.get("delta"), *items(event.get("steps") or event.get("outputs"))]
        reply.outputs.extend(output for step in steps for output in _outputs(obj(step)))
        if count(obj(interaction.get("usage")).get("total_input_tokens")) is not None:
            bill(reply, _as_usage_metadata(interaction))
    return reply


def _outputs(step: Json) -> Iterator[Output]:
    if step.get("type") == "function_call":
        yield Output("tool_use", as_json(step.get("arguments")), name(step.get("name")), name(step.get("id")))
    for block in map(obj, [step, *items(step.get("content"))]):
        if said := text(block.get("text")):
            yield Output("text", said)


def _as_usage_metadata(interaction: Json) -> Json:
    usage = interaction["usage"]

    def by_modality(field: str) -> list[Json]:
        return [
            {"modality": it.get("modality"), "tokenCount": it.get("tokens")} for it in map(obj, items(usage.get(field)))
        ]

    return {
        "promptTokenCount": usage["total_input_tokens"],
        "cachedContentTokenCount": usage.get("total_cached_tokens"),
        "candidatesTokenCount": usage.get("total_output_tokens"),
        "thoughtsTokenCount": usage.get("total_thought_tokens"),
        "toolUsePromptTokenCount": usage.get("total_tool_use_tokens"),
        "promptTokensDetails": by_modality("input_tokens_by_modality"),
        "cacheTokensDetails": by_modality("cached_tokens_by_modality"),
        "candidatesTokensDetails": by_modality("output_tokens_by_modality"),
        "serviceTier": interaction.get("service_tier"),
    }
