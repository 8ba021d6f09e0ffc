"""Bedrock's InvokeModel, which carries the dialect of whoever made the model."""

from collections.abc import Iterable
from typing import Any

from classifier.dialects import anthropic, chat, converse
from classifier.dialects.endings import note_stop
from classifier.json_values import count, items, obj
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
    if seen:
        _note_ending(reply, seen[-1])
    metrics = obj(seen[-1].get("amazon-bedrock-invocationMetrics")) if seen else {}
    _bill(reply, *(metrics.get(f"{it}TokenCount") for it in ("input", "cacheReadInput", "cacheWriteInput", "output")))
    return reply


def _note_ending(reply: Reply, last: Json) -> None:
    """Titan, Mistral and Cohere each have a list of results. A guardrail can end the reply of any model."""
    results = items(last.get("results") or last.get("outputs") or last.get("generations"))
    for result in map(obj, [last, *results]):
        note_stop(reply, result.get("completionReason") or result.get("stop_reason") or result.get("finish_reason"))
    if last.get("amazon-bedrock-guardrailAction") == "INTERVENED":
        note_stop(reply, "guardrail_intervened")


def bill_from_headers(reply: Reply, headers: Headers) -> None:
    counts = ("input", "cache-read-input", "cache-write-input", "output")
    _bill(reply, *(headers.get(f"x-amzn-bedrock-{it}-token-count") for it in counts))


def _bill(reply: Reply, *reported: Any) -> None:
    """Bedrock's own counts serve for a model whose body we do not read."""
    uncached, read, write, output = map(count, reported)
    if reply.usage is None and uncached is not None:
        reply.opening = Usage(uncached=uncached, read=read, write=write or 0, output=output or 0)
        reply.charges, reply.complete = [Charge(reply.opening)], True
