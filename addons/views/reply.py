"""A reply as the message that its events add up to."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
from mitmproxy import contentviews, http
from msgspec.structs import replace

from addons.flows import exchange_of, is_turn
from addons.options import Options
from addons.views.calls import ABOVE_BUILT_IN_VIEWS, llm_flow
from classifier.call import Call, read_call
from classifier.dialects.endings import ending_of
from classifier.values import Exchange, Usage
from classifier.wording import failure_sentence
from classifier.wrapping import wrapped


class ReplyView(contentviews.Contentview):
    name = "LLM Reply"

    def __init__(self, options: Options) -> None:
        self._options = options

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        """The body of an HTTP error is a small document, which the built-in views show whole."""
        flow = llm_flow(metadata, http.Response)
        is_reply = data and flow and flow.response and (flow.response.status_code < 300 or is_turn(flow))
        return ABOVE_BUILT_IN_VIEWS if is_reply else -1

    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        flow = llm_flow(metadata, http.Response)
        call = read_call(_as_sent(flow), self._options.tables) if flow else None
        if call is None:
            raise ValueError("not a reply from an LLM")
        if (call.unread or "").startswith("reply:"):
            raise ValueError(call.unread)
        return "\n".join(line for text in _lines(call) for line in wrapped(text))


def _as_sent(flow: http.HTTPFlow) -> Exchange:
    exchange = exchange_of(flow)
    return replace(exchange, method="POST") if is_turn(flow) else exchange


def _lines(call: Call) -> Iterator[str]:
    reply = call.reply
    ending = "failed" if call.outcome == "error" else ending_of(reply)
    has_reason = ending not in ("complete", "failed", "cut short", reply.stop_reason)
    yield f"{call.model or 'reply'}: {ending}" + (f" ({reply.stop_reason})" if has_reason else "")
    if explanation := reply.explanation or failure_sentence(call.outcome, call.exchange.status):
        yield from explanation.splitlines()
    yield _counts(reply.usage) if reply.usage else "no usage reported"
    for it in reply.passages():
        if it.name:
            yield from ("", f"[tool_use {it.name}]", *_indented_json(it.text).expandtabs(4).splitlines())
        elif it.text.strip():
            yield from ("", f"[{it.type}]", *it.text.strip("\n").expandtabs(4).splitlines())


def _counts(usage: Usage) -> str:
    read = "unknown" if usage.read is None else f"{usage.read:,}"
    return f"read {read}, written {usage.write:,}, uncached {usage.uncached:,}, output {usage.output:,}"


def _indented_json(arguments: str) -> str:
    """Arguments that were cut short, or that a tool takes as free text, stay as they are."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.format(arguments, indent=2)
    return arguments
