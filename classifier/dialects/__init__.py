"""One module for each wire format, and the table of paths that lead to them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, Protocol
from urllib.parse import unquote

from classifier.dialects import anthropic, chat, converse, foreign, gemini, interactions, invoke, ollama, responses
from classifier.json_values import model_name
from classifier.values import Json, Reply, Request
from classifier.vocabulary import Kind


class Dialect(Protocol):
    __name__: str

    def read_request(self, body: Json) -> Request: ...
    def read_reply(self, events: Iterable[Json]) -> Reply: ...


class Endpoint(NamedTuple):
    dialect: Dialect
    model: str | None = None  # where the URL names it
    kind: Kind | None = None  # where the URL decides it


_BEDROCK = r"/model/(?P<model>.+)/"
_VERTEX_CLAUDE = r"/publishers/anthropic/models/"
_GEMINI = r"(?:/(?:tunedM|m)odels/(?P<model>[^/:]+)|/v1internal):"

# A gateway may put anything before these. The first match wins.
_PATHS: list[tuple[str, Dialect, Kind | None]] = [
    (r"/messages/count_tokens", anthropic, "token_count"),
    (r"/(?:v1|anthropic)/messages|^/messages", anthropic, None),
    (_VERTEX_CLAUDE + r"count-tokens:rawPredict", anthropic, "token_count"),
    (_VERTEX_CLAUDE + r"(?P<model>[^/:]+):(?:streamR|r)awPredict", anthropic, None),
    (_BEDROCK + r"invoke(?:-with-response-stream)?", invoke, None),
    (_BEDROCK + r"converse(?:-stream)?", converse, None),
    (_BEDROCK + r"count-tokens", converse, "token_count"),
    (r"/responses/input_tokens", responses, "token_count"),
    (r"/responses/compact", responses, "compaction"),
    (r"/responses", responses, None),
    (r"/(?:chat|fim|v1)/completions", chat, None),
    (r"/api/(?:chat|generate)", ollama, None),
    (r"/v1\w*/(?:.+/)?interactions", interactions, None),
    (r"/cachedContents", gemini, "prewarm"),
    (_GEMINI + r"countTokens", gemini, "token_count"),
    (_GEMINI + r"(?:streamG|g)enerateContent", gemini, None),
    (r"/v[12]/chat|/ai/language-model|:(?:streamR|r)awPredict", foreign, None),
]


@lru_cache(maxsize=256)
def find_endpoint(method: str, path: str) -> Endpoint | None:
    """The LLM endpoint at a path without its query, or None for other traffic."""
    if path.endswith("/api/hello") and method == "HEAD":
        return Endpoint(anthropic, kind="connectivity")
    if method == "GET" and re.search(r"/responses/resp_[^/]+/?$", path):
        return Endpoint(responses, kind="unknown")  # a poll, which may complete a background call
    if method != "POST":
        return None
    for pattern, dialect, kind in _PATHS:
        if match := re.search(f"(?:{pattern})/?$", unquote(path)):
            model = model_name(match.groupdict().get("model"))
            return None if dialect is invoke and "embed" in (model or "") else Endpoint(dialect, model, kind)
    return None
