"""Reads mitmproxy's flows as the neutral values that the analysis takes."""

import time
from collections.abc import Iterator

import msgspec
from mitmproxy import http
from mitmproxy.websocket import WebSocketMessage

from classifier.compression import MAX_BODY, TOO_LARGE
from classifier.dialects import Endpoint, find_endpoint, responses
from classifier.histories import Histories
from classifier.rewrites.pipeline import Outgoing
from classifier.sockets import Closed, Frame, Opened, SocketEvent
from classifier.tables import Tables
from classifier.values import KEEPWARM, Exchange, Headers, Labels, Rewrite

# Keys of flow.metadata. The values are plain, so that a saved capture keeps them.
REWRITE = "cacheprof_rewrite"
SIMULATED = "cacheprof_simulated"
OVERSIZED = "cacheprof_oversized"
FINDINGS = "cacheprof"
TURN_OF = "cacheprof_turn_of"  # the id of the WebSocket of which this flow shows one turn
LABELS = "cacheprof_labels"
PROCESS = "cacheprof_process"  # the id of the process that sent the request


def path_of(flow: http.HTTPFlow) -> str:
    return flow.request.data.path.partition(b"?")[0].decode(errors="replace")


def endpoint_of(flow: http.HTTPFlow) -> Endpoint | None:
    return find_endpoint(flow.request.method, path_of(flow))


def is_turn(flow: http.HTTPFlow) -> bool:
    return TURN_OF in flow.metadata


def is_llm_socket(flow: http.HTTPFlow) -> bool:
    endpoint = flow.websocket and find_endpoint("POST", path_of(flow))
    return bool(endpoint and endpoint.dialect is responses)


def headers_of(message: http.Message) -> Headers:
    headers: Headers = {}
    for raw_name, raw_value in message.headers.fields:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode(errors="replace")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def outgoing_of(flow: http.HTTPFlow, tables: Tables, histories: Histories) -> Outgoing:
    endpoint, request = endpoint_of(flow), flow.request
    assert endpoint
    target, body = request.data.path.decode(errors="replace"), request.raw_content or b""
    return Outgoing(endpoint, target, headers_of(request), body, tables, histories)


def rewrite_of(flow: http.HTTPFlow) -> Rewrite:
    return msgspec.json.decode(flow.metadata[REWRITE], type=Rewrite) if REWRITE in flow.metadata else Rewrite()


def note_rewrite(flow: http.HTTPFlow, rewrite: Rewrite) -> None:
    flow.metadata[REWRITE] = msgspec.json.encode(rewrite).decode()


def labels_of(flow: http.HTTPFlow) -> Labels | None:
    return Labels(**flow.metadata[LABELS]) if LABELS in flow.metadata else None


def exchange_of(flow: http.HTTPFlow) -> Exchange:
    request, response = flow.request, flow.response
    body = request.raw_content or b""
    ended_at = (response and response.timestamp_end) or (flow.error and flow.error.timestamp)
    return Exchange(
        flow_id=flow.id,
        turn=_replay_number(flow),
        method=request.method,
        host=request.pretty_host.lower(),
        path=path_of(flow),
        request_headers=headers_of(request),
        request_body=body if len(body) <= MAX_BODY else b"",
        status=response.status_code if response else None,
        response_headers=headers_of(response) if response else {},
        response_body=(response and response.raw_content) or b"",
        started_at=request.timestamp_start,
        first_byte_at=response.timestamp_start if response else None,
        ended_at=ended_at or (time.time() if flow.live else request.timestamp_start),
        client_left=_client_left(flow),
        dropped=TOO_LARGE if len(body) > MAX_BODY or OVERSIZED in flow.metadata else None,
        rewrite=rewrite_of(flow),
        source=_source_of(flow),
        labels=labels_of(flow) if flow.live else None,
    )


def _replay_number(flow: http.HTTPFlow) -> int:
    """A replay is billed again, but keeps its flow's id. A ping has an id of its own."""
    is_repeat = flow.is_replay == "request" and KEEPWARM not in rewrite_of(flow).levers
    return round(1000 * flow.request.timestamp_start) if is_repeat else 0


def _source_of(flow: http.HTTPFlow) -> str:
    if SIMULATED in flow.metadata:
        return "simulated"
    return "proxy" if flow.live else "capture"


def _client_left(flow: http.HTTPFlow) -> bool:
    if flow.error is None:
        return False
    if rewrite_of(flow).route:  # any failure of the route itself is a fallback
        return True
    closed_at = flow.client_conn.timestamp_end
    return "client" in flow.error.msg.lower() or (closed_at is not None and closed_at <= flow.error.timestamp)


def frame_of(flow: http.HTTPFlow, message: WebSocketMessage) -> Frame:
    return Frame(flow.id, message.from_client, message.timestamp, message.content)


def closing_of(flow: http.HTTPFlow) -> Closed:
    assert flow.websocket
    return Closed(flow.id, flow.websocket.closed_by_client is not False, flow.websocket.timestamp_end or time.time())


def messages_of(flow: http.HTTPFlow) -> Iterator[Exchange | SocketEvent]:
    """Everything that the hooks would have sent for a finished flow."""
    if flow.websocket and is_llm_socket(flow):
        yield Opened(exchange_of(flow))
        yield from (frame_of(flow, message) for message in flow.websocket.messages)
        yield closing_of(flow)
    elif endpoint_of(flow) and (flow.response or flow.error):
        yield exchange_of(flow)
