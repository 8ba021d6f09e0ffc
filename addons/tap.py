"""Streams every response through as it arrives, and puts a copy back on the flow when it ends."""

from mitmproxy import http, tcp

from addons.flows import OVERSIZED, endpoint_of
from classifier.compression import MAX_BODY

_OTHER_BODY_LIMIT = 2**20  # other traffic is kept only for mitmweb and -w to show
_SOCKET_MESSAGES_KEPT = 2000
_SOCKET_BYTES_KEPT = 16 * 2**20
_TUNNEL_MESSAGES_KEPT = 16  # of at most 64 KiB each


class _Copy:
    def __init__(self, limit: int) -> None:
        self.chunks: list[bytes] = []
        self.room = limit

    def __call__(self, chunk: bytes) -> bytes:
        self.room -= len(chunk)
        if self.room >= 0:
            self.chunks.append(chunk)
        return chunk


class Tap:
    name = "cacheprof_tap"

    def __init__(self) -> None:
        self._socket_bytes: dict[str, int] = {}

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        """Another program's upload, or its two-way stream, must not wait to be whole."""
        length = flow.request.headers.get("content-length", "")
        if not endpoint_of(flow) and not (length.isdecimal() and int(length) <= _OTHER_BODY_LIMIT):
            flow.request.stream = True

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        response = flow.response
        if response and response.status_code != 101 and not callable(response.stream):
            response.stream = _Copy(MAX_BODY if endpoint_of(flow) else _OTHER_BODY_LIMIT)

    def response(self, flow: http.HTTPFlow) -> None:
        restore_body(flow)

    def error(self, flow: http.HTTPFlow) -> None:
        restore_body(flow)

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        """mitmproxy would keep every message for as long as the socket lives."""
        if flow.live and flow.websocket:
            messages = flow.websocket.messages
            size = self._socket_bytes.get(flow.id, 0) + len(messages[-1].content)
            while len(messages) > 1 and (len(messages) > _SOCKET_MESSAGES_KEPT or size > _SOCKET_BYTES_KEPT):
                size -= len(messages.pop(0).content)
            self._socket_bytes[flow.id] = size

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        self._socket_bytes.pop(flow.id, None)

    def tcp_message(self, flow: tcp.TCPFlow) -> None:
        """It would also keep all that passes through a tunnel, such as ssh."""
        if flow.live:
            del flow.messages[:-_TUNNEL_MESSAGES_KEPT]


def restore_body(flow: http.HTTPFlow) -> None:
    if flow.response and isinstance(copy := flow.response.stream, _Copy):
        flow.response.stream = True
        if copy.room < 0:
            flow.metadata[OVERSIZED] = True
        if copy.chunks:  # a saved flow has its body already
            flow.response.raw_content = b"".join(copy.chunks)
