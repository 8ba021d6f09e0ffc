"""Bedrock's InvokeModel, which carries the dialect of whoever made the model."""

from collections.abc import Iterable

from classifier.dialects import anthropic, chat, converse
from classifier.values import Json, Reply, Request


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
        return chat.read_reply(seen)
    if "output" in first or "messageStart" in first:
        return converse.read_reply(seen)
    return anthropic.read_reply(seen)
