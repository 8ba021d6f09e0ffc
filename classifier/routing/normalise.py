"""Rewrites a Messages request into the part of that API which every server knows.

A server drops in silence what it does not know, so all that matters is put in plain text and plain tools.
Each turn's result starts with the last turn's, which lets the server's own cache hold.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from classifier.dialects.anthropic import ATTRIBUTION
from classifier.json_values import count, items, obj, text
from classifier.routing.limits import prompt_room
from classifier.routing.routes import Fallback, Route
from classifier.values import Json

_BYTES_PER_TOKEN = 3  # fewer than code or prose has, so that a prompt which passes should fit
_KEPT_SETTINGS = ("temperature", "top_p", "top_k", "stop_sequences", "stream")
_THINKING = ("thinking", "redacted_thinking")


def normalised(body: Json, route: Route) -> Json:
    """Raises Fallback for a call that needs what the route lacks."""
    if obj(body.get("thread")).get("type") == "continue":
        raise Fallback("thread")
    if body.get("mcp_servers") or body.get("container"):
        raise Fallback("server_tool")
    toolbox = _Toolbox(items(body.get("tools")))
    messages = _messages(items(body.get("messages")), toolbox)
    local: Json = {"model": route.model, "max_tokens": min(count(body.get("max_tokens")) or 1, route.output_tokens)}
    local |= {key: body[key] for key in _KEPT_SETTINGS if key in body}
    if system := _system(body):
        local["system"] = system
    if toolbox.offered:
        local["tools"] = list(toolbox.offered.values())
        if "tool_choice" in body:
            local["tool_choice"] = body["tool_choice"]
    local["messages"] = messages
    tokens, room = len(msgspec.json.encode(local)) // _BYTES_PER_TOKEN, prompt_room(route.context_tokens)
    if tokens > room:
        raise Fallback("too_long", f"its prompt may have {tokens:,} tokens, and the route has room for {room:,}")
    return local


def wanted_schema(body: Json) -> Json | None:
    """Of a reply that must be JSON."""
    wanted = obj(obj(body.get("output_config")).get("format") or body.get("output_format"))
    return obj(wanted.get("schema")) if wanted else None


def as_chat(local: Json, schema: Json) -> Json | None:
    """The same call for Chat Completions, where these servers do enforce a schema. None if it has tools."""
    if "tools" in local or any(block["type"] != "text" for it in local["messages"] for block in it["content"]):
        return None
    system = [{"role": "system", "content": local["system"]}]
    messages = [{"role": it["role"], "content": it["content"][0]["text"]} for it in local["messages"]]
    return {
        **{key: local[key] for key in ("model", "max_tokens", "temperature", "top_p") if key in local},
        "messages": system + messages,
        "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}},
    }


def _system(body: Json) -> str:
    """The billing block changes on every turn, and is Anthropic's business alone."""
    texts = [text(block.get("text")) for block in _blocks(body.get("system"))]
    texts = [it.partition("\n")[2] if it.startswith(ATTRIBUTION) else it for it in texts]
    if (schema := wanted_schema(body)) is not None:
        texts.append(f"Reply with JSON only, to this schema: {msgspec.json.encode(schema).decode()}")
    return "\n\n".join(filter(None, texts))


class _Toolbox:
    """The tools on offer, as the history loads, adds and removes them."""

    def __init__(self, declared: list[Any]) -> None:
        self._known = {text(it.get("name")): it for it in map(obj, declared)}
        self.offered: dict[str, Json] = {}
        for name, tool in self._known.items():
            if not tool.get("defer_loading"):
                self.offer({"name": name})

    def offer(self, reference: Json) -> str:
        """Returns a sentence to stand in the reference's place."""
        if definition := obj(reference.get("definition")):
            self._known[text(definition.get("name"))] = definition
        name = _name_in(definition or reference)
        tool = self._known.get(name, {})
        if tool.get("type", "custom") not in ("custom", None) or "input_schema" not in tool:
            raise Fallback("server_tool")  # the provider runs it, or alone knows its schema
        self.offered[name] = {key: tool[key] for key in ("name", "description", "input_schema") if key in tool}
        return f"The tool {name} is now available."

    def withdraw(self, reference: Json) -> str:
        self.offered.pop(_name_in(reference), None)
        return f"The tool {_name_in(reference)} is no longer available."


def _name_in(reference: Json) -> str:
    return text(reference.get("name") or reference.get("tool_name"))


def _messages(sent: list[Any], toolbox: _Toolbox) -> list[Json]:
    """Chat templates want the two roles in turn. Some drop a system message, and others move it to the top."""
    messages: list[Json] = []
    for message in map(obj, sent):
        role = "assistant" if message.get("role") == "assistant" else "user"
        for block in _plain_blocks(message.get("content"), toolbox):
            if not messages or messages[-1]["role"] != role:
                messages.append({"role": role, "content": []})
            _append(messages[-1]["content"], block)
    return messages


def _append(content: list[Json], block: Json) -> None:
    """Text joins the text or the result before it, since a server would move it ahead of the results."""
    if block["type"] != "text" or not content or content[-1]["type"] == "tool_use":
        content.append(block)
    else:
        field = "text" if content[-1]["type"] == "text" else "content"
        content[-1][field] += f"\n\n{block['text']}"


def _plain_blocks(content: Any, toolbox: _Toolbox) -> Iterator[Json]:
    for block in _blocks(content):
        if block.get("type") == "tool_use":
            yield {key: block.get(key) for key in ("type", "id", "name", "input")}
        elif block.get("type") == "tool_result":
            said = "\n".join(_as_text(it, toolbox) for it in _blocks(block.get("content")))
            failed = {"is_error": True} if block.get("is_error") else {}
            yield {"type": "tool_result", "tool_use_id": block.get("tool_use_id"), "content": said} | failed
        elif block.get("type") not in _THINKING and (said := _as_text(block, toolbox)):
            yield {"type": "text", "text": said}


def _as_text(block: Json, toolbox: _Toolbox) -> str:
    match block.get("type"):
        case "text":
            return text(block.get("text"))
        case "tool_reference":
            return toolbox.offer(block)
        case "tool_addition":
            return toolbox.offer(obj(block.get("tool")))
        case "tool_removal":
            return toolbox.withdraw(obj(block.get("tool")))
        case "image" | "document" | "search_result":
            raise Fallback("media")
    raise Fallback("server_tool")  # such as a search that the provider ran, or a block that is new to us


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if type(content) is str else [obj(it) for it in items(content)]
