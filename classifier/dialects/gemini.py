"""Gemini's generateContent, on Google AI and Vertex, and inside the envelope that a Google login uses."""

from collections.abc import Iterable, Iterator
from typing import Any

from classifier.dialects.builder import PromptBuilder, role_reader, settings
from classifier.dialects.endings import note_error, note_stop
from classifier.json_values import as_json, count, items, name, obj, text
from classifier.values import Charge, Json, Output, PartType, Reply, Request, Role, Section, Setting, Usage

_ROLE = role_reader(model="assistant")
_TYPES: dict[str, PartType] = {
    "functionCall": "tool_use",
    "functionResponse": "tool_result",
    "inlineData": "image",
    "fileData": "image",
    "thought": "thinking",
    "text": "text",
}


def read_request(body: Json) -> Request:
    root, request = ("request.", obj(body["request"])) if "request" in body else ("", body)
    prompt = PromptBuilder()
    for index, tool in enumerate(map(obj, items(request.get("tools")))):
        key = _spelling(tool, "functionDeclarations", "function_declarations")
        if key not in tool:
            prompt.tool(f"{root}tools[{index}]", tool, name(next(iter(tool), None)))
        for position, function in enumerate(map(obj, items(tool.get(key)))):
            prompt.tool(f"{root}tools[{index}].{key}[{position}]", function, name(function.get("name")))
    key = _spelling(request, "systemInstruction", "system_instruction")
    _read_parts(prompt, root + key, "system", "system", request.get(key))
    for index, content in enumerate(map(obj, items(request.get("contents")))):
        _read_parts(prompt, f"{root}contents[{index}]", "messages", _ROLE(content.get("role")), content)
    found = settings(request, tool_choice="toolConfig", cached_content="cachedContent")
    return prompt.request(
        body,
        model=name(body.get("model")),
        settings={label: Setting(root + setting.path, setting.value) for label, setting in found.items()},
    )


def _spelling(mapping: Json, usual: str, other: str) -> str:
    return other if other in mapping else usual


def _read_parts(prompt: PromptBuilder, path: str, section: Section, role: Role, content: Any) -> None:
    for index, part in enumerate(map(obj, items(obj(content).get("parts")))):
        key = next((key for key in _TYPES if part.get(key)), "text")
        tool = name(obj(part.get(key)).get("name"))
        prompt.add(f"{path}.parts[{index}]", section, role, _TYPES[key], part, tool)


def read_reply(events: Iterable[Json]) -> Reply:
    reply = Reply()
    for envelope in events:
        event = obj(envelope.get("response")) or envelope
        reply.id = reply.id or name(event.get("responseId"))
        reply.model = name(event.get("modelVersion")) or reply.model
        if error := event.get("error"):
            note_error(reply, error)
        if "blockReason" in (feedback := obj(event.get("promptFeedback"))):
            reply.complete = True
            note_stop(reply, "prompt_blocked", feedback.get("blockReasonMessage") or feedback["blockReason"])
        for candidate in map(obj, items(event.get("candidates"))):
            reply.complete |= bool(candidate.get("finishReason"))
            note_stop(reply, candidate.get("finishReason"), candidate.get("finishMessage"))
            reply.outputs.extend(_outputs(obj(candidate.get("content"))))
            if queries := items(obj(candidate.get("groundingMetadata")).get("webSearchQueries")):
                # Gemini 2 bills a grounded prompt, and later models bill each query.
                reply.web_searches = 1 if "gemini-2" in (reply.model or "") else len(queries)
        bill(reply, obj(event.get("usageMetadata")))
        if "cachedContents/" in text(event.get("name")):
            _bill_new_cache(reply, event)
    return reply


def _outputs(content: Json) -> Iterator[Output]:
    for part in map(obj, items(content.get("parts"))):
        if call := obj(part.get("functionCall")):
            yield Output("tool_use", as_json(call.get("args")), name(call.get("name")), name(call.get("id")))
        else:
            yield Output("thinking" if part.get("thought") else "text", text(part.get("text")))


def _bill_new_cache(reply: Reply, cache: Json) -> None:
    reply.model, reply.complete = name(text(cache.get("model")).rpartition("/")[2]), True
    if (tokens := count(obj(cache.get("usageMetadata")).get("totalTokenCount"))) is not None:
        reply.opening = Usage(write=tokens)
        reply.charges = [Charge(reply.opening)]


def _of_modality(details: Any, modality: str) -> int:
    listed = (it for it in map(obj, items(details)) if text(it.get("modality")).upper() == modality)
    return sum(count(it.get("tokenCount")) or 0 for it in listed)


def bill(reply: Reply, reported: Json) -> None:
    prompt = count(reported.get("promptTokenCount"))
    if prompt is None:
        return
    read = count(reported.get("cachedContentTokenCount")) or 0
    thoughts = count(reported.get("thoughtsTokenCount"))
    reply.opening = Usage(uncached=max(0, prompt - read), read=read)
    added = Usage(
        uncached=count(reported.get("toolUsePromptTokenCount")) or 0,
        output=(count(reported.get("candidatesTokenCount")) or 0) + (thoughts or 0),
        reasoning=thoughts,
    )
    reply.charges = [Charge(reply.opening + added)]
    cached_audio = _of_modality(reported.get("cacheTokensDetails"), "AUDIO")
    reply.media_tokens = {
        "input_audio": max(0, _of_modality(reported.get("promptTokensDetails"), "AUDIO") - cached_audio),
        "cache_audio_read": cached_audio,
        "output_audio": _of_modality(reported.get("candidatesTokensDetails"), "AUDIO"),
        "output_image": _of_modality(reported.get("candidatesTokensDetails"), "IMAGE"),
    }
    tier = text(reported.get("serviceTier") or reported.get("trafficType")).lower().removeprefix("on_demand_")
    if tier in ("flex", "priority"):
        reply.price_context["service_tier"] = tier
