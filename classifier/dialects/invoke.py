"""Bedrock's InvokeModel, which carries the dialect of whoever made the model."""

from collections.abc import Iterable
from typing import Any

from classifier.dialects import anthropic, chat, converse
from classifier.json_values import count, obj
from classifier.values import Charge, Headers, Json, Reply, Request, Usage


def read_request(body: Json) -> Request:
    if "anthropic_version" in body:
        return anthropic.read_request(body)
    if "schemaVersion" in body or "inferenceConfig" in body:
        return converse.read_request(body)
    return chat.read_request(body)


def read_reply(events: Iterable[Json]) -> Reply:
    seen = list(events)
    first = seen[0] if seen else {}
    if "choices" in first:
        reply = chat.read_reply(seen)
    elif "output" in first or "messageStart" in first:
        reply = converse.read_reply(seen)
    else:
        reply = anthropic.read_reply(seen)
    metrics = obj(seen[-1].get("amazon-bedrock-invocationMetrics")) if seen else {}
    _bill(reply, *(metrics.get(f"{it}TokenCount") for it in ("input", "cacheReadInput", "cacheWriteInput", "output")))
    return reply


def bill_from_headers(reply: Reply, headers: Headers) -> None:
    counts = ("input", "cache-read-input", "cache-write-input", "output")
    _bill(reply, *(headers.get(f"x-amzn-bedrock-{it}-token-count") for it in counts))


def _bill(reply: Reply, *reported: Any) -> None:
    """Bedrock's own counts serve for a model whose body we do not read."""
    uncached, read, write, output = map(count, reported)
    if reply.usage is None and uncached is not None:
        reply.opening = Usage(uncached=uncached, read=read, write=write or 0, output=output or 0)
        reply.charges, reply.complete = [Charge(reply.opening)], True
