"""Ollama's own API, whose streams are one JSON object a line."""

from collections.abc import Iterable

from classifier.dialects import chat
from classifier.dialects.endings import note_error, note_stop
from classifier.json_values import as_json, count, items, name, obj, text
from classifier.values import Charge, Json, Output, Reply, Request, Usage

read_request = chat.read_request


def read_reply(events: Iterable[Json]) -> Reply:
    reply = Reply()
    for event in events:
        message = obj(event.get("message"))
        reply.model = name(event.get("model")) or reply.model
        if error := event.get("error"):
            note_error(reply, error)
        note_stop(reply, event.get("done_reason"))
        reply.complete |= event.get("done") is True
        if thought := text(message.get("thinking") or event.get("thinking")):
            reply.outputs.append(Output("thinking", thought))
        if said := text(message.get("content") or event.get("response")):
            reply.outputs.append(Output("text", said))
        for function in (obj(obj(call).get("function")) for call in items(message.get("tool_calls"))):
            reply.outputs.append(Output("tool_use", as_json(function.get("arguments")), name(function.get("name"))))
        if (output := count(event.get("eval_count"))) is not None:
            reply.opening = Usage(uncached=count(event.get("prompt_eval_count")) or 0, read=None, output=output)
            reply.charges = [Charge(reply.opening)]
    return reply


def is_call(request: Request) -> bool:
    """Many web apps have an /api/chat of their own."""
    return request.model is not None
