"""Reads one exchange as one LLM call."""

import re

from msgspec import Struct
from msgspec.structs import replace

from classifier import headers
from classifier.compression import decompress
from classifier.dialects import Endpoint, find_endpoint, invoke, ollama
from classifier.framing import events
from classifier.histories import Histories
from classifier.identify import Signals, identify
from classifier.json_values import model_name
from classifier.sellers import provider_at, seller
from classifier.tables import Tables
from classifier.values import KEEPWARM, Exchange, Identity, Outcome, Reply, Request, Unreadable
from classifier.vocabulary import UNBILLED, Kind

_REGIONAL = re.compile(r"^(us|eu)\.api\.openai\.com/|/locations/(?!global/)[^/]+/")
_UNMISTAKABLE = re.compile(r"/v1/(messages|responses)|/chat/completions|/codex/|/models?/|/v1internal:")
_PROMPT_FIELDS = {"model", "messages", "input", "contents", "request", "prompt"}


class Call(Struct, frozen=True, kw_only=True):
    exchange: Exchange
    request: Request
    reply: Reply
    identity: Identity
    provider: str
    dialect: str
    model: str | None
    requested_model: str | None
    outcome: Outcome
    unread: str | None  # why the request or the reply could not be read


def read_call(exchange: Exchange, tables: Tables, histories: Histories | None = None) -> Call | None:
    """None if the exchange is not an LLM call."""
    endpoint = find_endpoint(exchange.method, exchange.path)
    if endpoint is None:
        return None
    request, request_fault = _read_request(exchange, endpoint, histories or Histories())
    if not (endpoint.kind or provider_at(exchange.host) or _looks_like_a_call(exchange.path, request)):
        return None
    if endpoint.dialect is ollama and not ollama.is_call(request):
        return None
    reply, reply_fault = _read_reply(exchange, endpoint)
    request.model, reply.model = model_name(request.model), model_name(reply.model)
    # A cloud's URL has the prefix that sets the price, but an application profile there names no model.
    named_by_url = endpoint.model if "application-inference-profile" not in (endpoint.model or "") else None
    model = named_by_url or reply.model or endpoint.model or request.model
    if _REGIONAL.search(exchange.host + exchange.path):
        reply.price_context["geo"] = "regional"
    signals = Signals(exchange.path, exchange.request_headers, request)
    identity = identify(signals, tables, _decided_kind(exchange, endpoint, request_fault))
    if exchange.rewrite.identity:  # a lever may have removed the very signals that tell what a call is
        identity = replace(exchange.rewrite.identity, summary_at=identity.summary_at)
    if route := exchange.rewrite.route:
        model, provider = route.model, seller(route.host, "/v1/messages", route.model)
    else:
        provider = seller(exchange.host, exchange.path, model, headers.is_from_gateway(exchange.response_headers))
    return Call(
        exchange=exchange,
        request=request,
        reply=reply,
        identity=identity,
        provider=provider,
        dialect=endpoint.dialect.__name__.rpartition(".")[2],
        model=model,
        requested_model=exchange.rewrite.requested_model or endpoint.model or request.model,
        outcome=_outcome(exchange, reply),
        unread=exchange.dropped or request_fault or reply_fault,
    )


def _looks_like_a_call(path: str, request: Request) -> bool:
    """Other services have a /messages or /responses too. If the body is unreadable, only the path can tell."""
    return bool(_PROMPT_FIELDS & request.body.keys() if request.body else _UNMISTAKABLE.search(path))


def _read_request(exchange: Exchange, endpoint: Endpoint, histories: Histories) -> tuple[Request, str | None]:
    if endpoint.kind == "connectivity":
        return Request(), None
    try:
        source = decompress(exchange.request_body, exchange.request_headers.get("content-encoding", ""))
        return histories.read_request(source, endpoint.dialect), None
    except Unreadable as fault:
        return Request(), f"request: {fault}"


def _read_reply(exchange: Exchange, endpoint: Endpoint) -> tuple[Reply, str | None]:
    if endpoint.kind in UNBILLED:
        return Reply(complete=True), None
    try:
        body = decompress(exchange.response_body, exchange.response_headers.get("content-encoding", ""))
        reply = endpoint.dialect.read_reply(events(body))
    except Unreadable as fault:
        return Reply(complete=not exchange.client_left), f"reply: {fault}"
    if endpoint.dialect is invoke:
        invoke.bill_from_headers(reply, exchange.response_headers)
    is_foreign = reply == Reply() and body.strip() and exchange.status == 200 and not exchange.client_left
    return reply, "reply: not in the form that this API uses" if is_foreign else None


def _decided_kind(exchange: Exchange, endpoint: Endpoint, fault: str | None) -> tuple[Kind, str] | None:
    if KEEPWARM in exchange.rewrite.levers:
        return "keepalive", KEEPWARM
    if endpoint.kind:
        return endpoint.kind, "path"
    return ("unknown", "unread") if fault else None


def _outcome(exchange: Exchange, reply: Reply) -> Outcome:
    if reply.failed or (exchange.status or 0) >= 300:
        return "error"
    if reply.complete and exchange.status:  # clients often hang up on the last event
        return "ok"
    if exchange.client_left:
        return "aborted"
    return "truncated" if exchange.status else "error"
