"""Tries each route as an agent would use it, since a server that answers 200 may still drop tools or cut prompts."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from addons.routing import client
from classifier.framing import parse
from classifier.json_values import count, obj
from classifier.routing.limits import prompt_room
from classifier.routing.normalise import normalised
from classifier.routing.routes import Fallback, Route, route_for
from classifier.values import Json, Unreadable
from ledger.queries.routing import Seen

_WEATHER_TOOL = {
    "name": "get_weather",
    "description": "Tells the weather in a city.",
    "input_schema": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
_UNCOUNTED_WORDS = 8  # of a long prompt, each of whose words is a token


class RouteHealth(Struct):
    url: str
    model: str
    calls_tools: bool | None = None
    context_tokens: int | None = None  # the least that it was found to hold
    problems: list[str] = []
    matched_calls: int | None = None  # of those in the ledger, how many it would have been sent
    agent_types_seen: list[str] = []


def routes_health(routes: Sequence[Route], seen: list[Seen]) -> list[RouteHealth]:
    found = []
    for route in routes:
        health = asyncio.run(_health(route))
        if seen:
            health.matched_calls = sum(it.requests for it in seen if route_for(it.identity, routes) is route)
            health.agent_types_seen = list(dict.fromkeys(it.agent_type for it in seen if it.agent_type))
        found.append(health)
    return found


async def _health(route: Route) -> RouteHealth:
    health = RouteHealth(route.url, route.model)
    try:
        async with asyncio.timeout(route.timeout_seconds):
            await client.reply_to(route, _asking("Hello.", 1) | {"model": route.model})
        health.calls_tools = await _calls_tools(route)
        async with asyncio.timeout(route.timeout_seconds):
            health.context_tokens = await _stated_context(route) or await _measured_context(route)
        if route.when.kind == "subagent" and not health.calls_tools:
            health.problems.append("It did not call a tool when asked to. Check the model and its chat template.")
        if health.context_tokens < route.context_tokens:
            found = f"It holds only {health.context_tokens:,} tokens, and context_tokens is {route.context_tokens:,}"
            health.problems.append(f"{found}. Lower that, or give the server a larger context.")
    except Fallback as fallback:
        health.problems.append(f"Its calls will go to the provider: {fallback}. {fallback.said}".strip())
    except TimeoutError:
        health.problems.append(f"It did not answer in {route.timeout_seconds:g} s.")
    return health


def _asking(question: str, max_tokens: int) -> Json:
    return {"max_tokens": max_tokens, "messages": [{"role": "user", "content": [{"type": "text", "text": question}]}]}


async def _calls_tools(route: Route) -> bool:
    request = _asking("Use the tool to get the weather in Oslo.", 1024) | {"tools": [_WEATHER_TOOL]}
    try:
        return bool((await client.answer(route, normalised(request, route), None))["stop_reason"] == "tool_use")
    except Fallback as fallback:
        if fallback.reason in ("unusable", "cut", "error"):  # Ollama refuses tools for a model that has none
            return False
        raise


async def _stated_context(route: Route) -> int | None:
    """llama.cpp says, which spares it a long read."""
    with suppress(Fallback, Unreadable):
        properties = obj(parse(await client.fetch(route, "/props")))
        return count(obj(properties.get("default_generation_settings")).get("n_ctx"))
    return None


async def _measured_context(route: Route) -> int:
    """Sends the longest prompt that the route allows, and sees how much of it the server counted."""
    words = prompt_room(route.context_tokens)
    try:
        reply = await client.reply_to(route, _asking(" a" * words, 1) | {"model": route.model})
    except Fallback as fallback:
        raise Fallback(fallback.reason, f"given {words:,} tokens, {fallback}", fallback.said) from None
    if reply.usage is None:
        raise Fallback("unusable", "it reported no usage")
    return route.context_tokens if reply.usage.prompt >= words - _UNCOUNTED_WORDS else reply.usage.prompt
