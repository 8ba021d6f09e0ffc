"""A model server that knows only the core of the Messages API, and refuses all else, as LM Studio does."""

import json

from scripts.simulator.provider import Provider, Response
from scripts.simulator.turn import Answer

FIELDS = {"model", "max_tokens", "system", "messages", "tools", "tool_choice", "stream", "temperature"}
BLOCKS = {
    "text": {"type", "text"},
    "tool_use": {"type", "id", "name", "input"},
    "tool_result": {"type", "tool_use_id", "content", "is_error"},
}


class LocalServer(Provider):
    """`edit` may change the bytes of each reply, or return a Response in its place."""

    def __init__(self, decide=lambda body: Answer("From the local model."), edit=lambda reply: reply):
        super().__init__(decide, output_tokens=20)
        self.edit, self.received, self.refused = edit, [], []

    def respond(self, path, headers, body):
        if path != "/v1/messages":
            return Response(404, [b"{}"])
        request = json.loads(body)
        self.received.append((headers, request))
        if faults := list(faults_in(request)):
            self.refused += faults
            return Response(400, [json.dumps({"error": {"message": faults[0]}}).encode()])
        cached_throughout = request | {"model": "claude-opus-5-5", "cache_control": {"type": "ephemeral"}}
        response = super().respond(path, {}, json.dumps(cached_throughout).encode())
        reply = self.edit(b"".join(response.chunks))
        return reply if isinstance(reply, Response) else Response(200, [reply], response.headers)


def faults_in(request):
    yield from (f"unknown field {it}" for it in request.keys() - FIELDS)
    if request["model"] != "small" or request["max_tokens"] > 8192:
        yield "no such model, or too much output"
    if "x-anthropic-billing" in json.dumps(request):
        yield "the billing block"
    for tool in request.get("tools", ()):
        if not {"name", "input_schema"} <= tool.keys() <= {"name", "description", "input_schema"}:
            yield f"tool {tool}"
    for number, message in enumerate(request["messages"]):
        if message["role"] != ("user", "assistant")[number % 2]:
            yield "roles must alternate"
        for block in message["content"]:
            if not block.keys() <= BLOCKS.get(block["type"], set()) or type(block.get("content", "")) is not str:
                yield f"block {block['type']}"


class Watched(Provider):
    """The provider, keeping each body that it was sent."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.bodies = []

    def respond(self, path, headers, body):
        self.bodies.append(body)
        return super().respond(path, headers, body)


def write_routes(path, url, *whens, **settings):
    route = {"url": url, "model": "small", "context_tokens": 60_000} | settings
    path.write_text(json.dumps({"routes": [route | {"when": when} for when in whens or [{"kind": "subagent"}]]}))
    return path
