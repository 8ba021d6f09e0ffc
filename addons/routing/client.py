"""Calls a route's server: directly, whatever proxy is set, and with none of the agent's headers."""

import asyncio
import os
import uuid
from contextlib import suppress
from functools import cache
from ssl import SSLContext

import httpx2
import msgspec

from classifier.dialects import anthropic, chat
from classifier.framing import events
from classifier.routing.normalise import as_chat
from classifier.routing.replies import accepted
from classifier.routing.routes import Fallback, Route
from classifier.values import Json, Reply

_CONNECT_SECONDS = 3
_MOST_REPLY_BYTES = 32 * 2**20
_SAID_BYTES = 300


def key_of(route: Route) -> str | None:
    if route.api_key_env is None:
        return None
    if key := os.environ.get(route.api_key_env, "").strip():
        return key
    raise Fallback("no_key", "the variable that api_key_env names is not set")  # not quoted: it may be a key


async def answer(route: Route, local: Json, schema: Json | None) -> Json:
    """A whole message that the agent can use. Raises Fallback."""
    try:
        async with asyncio.timeout(route.timeout_seconds):
            reply = await _enforced(route, local, schema) or await reply_to(route, local)
    except TimeoutError:
        raise Fallback("slow", f"it took over {route.timeout_seconds:g} s") from None
    return accepted(reply, local, schema, uuid.uuid4().hex)


async def _enforced(route: Route, local: Json, schema: Json | None) -> Reply | None:
    """None if there is no schema, or the server has only the Messages API."""
    if schema is not None and (request := as_chat(local, schema)):
        with suppress(Fallback):
            reply = chat.read_reply(events(await fetch(route, "/v1/chat/completions", request)))
            return reply if reply.outputs else None
    return None


async def reply_to(route: Route, local: Json) -> Reply:
    return anthropic.read_reply(events(await fetch(route, "/v1/messages", local)))


async def fetch(route: Route, path: str, body: Json | None = None) -> bytes:
    headers = {"content-type": "application/json", "anthropic-version": "2023-06-01", "user-agent": "cacheprof"}
    if key := key_of(route):
        headers |= {"x-api-key": key, "authorization": f"Bearer {key}"}
    method, content = ("POST", msgspec.json.encode(body)) if body else ("GET", None)
    timeout, received = httpx2.Timeout(None, connect=_CONNECT_SECONDS), bytearray()
    try:
        async with (
            httpx2.AsyncClient(trust_env=False, timeout=timeout, verify=_tls()) as client,
            client.stream(method, route.url + path, headers=headers, content=content) as response,
        ):
            async for chunk in response.aiter_bytes():
                received += chunk
                if len(received) > _MOST_REPLY_BYTES:
                    raise Fallback("unusable", f"its reply is over {_MOST_REPLY_BYTES >> 20} MiB")
    except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
        raise Fallback("down", f"it cannot be reached: {error or 'no answer'}") from None
    except httpx2.HTTPError:
        raise Fallback("cut", "it closed the connection") from None
    if response.status_code != 200:
        raise Fallback("error", f"it answered {response.status_code}", received[:_SAID_BYTES].decode(errors="replace"))
    return bytes(received)


@cache
def _tls() -> SSLContext:
    return httpx2.create_ssl_context()
