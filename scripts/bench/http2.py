"""Just enough of an HTTP/2 client to time a request, directly or through a proxy."""

import socket
import ssl
import time

from h2 import events
from h2.connection import H2Connection

from classifier.values import Headers


class Http2Client:
    def __init__(self, port: int, proxy_port: int | None) -> None:
        self._authority = f"localhost:{port}"
        plain = socket.create_connection(("127.0.0.1", proxy_port or port), timeout=30)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if proxy_port:
            plain.sendall(f"CONNECT {self._authority} HTTP/1.1\r\n\r\n".encode())
            plain.recv(4096)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # every party is ours, on loopback
        context.set_alpn_protocols(["h2"])
        self._socket = context.wrap_socket(plain, server_hostname="localhost")
        self._h2 = H2Connection()
        self._h2.initiate_connection()
        self.body = b""

    def first_byte_ms(self, body: bytes, headers: Headers) -> float:
        started, first_byte, self.body = time.perf_counter(), 0.0, b""
        stream = self._h2.get_next_available_stream_id()
        target = {":method": "POST", ":scheme": "https", ":authority": self._authority, ":path": "/v1/messages"}
        self._h2.send_headers(stream, list((target | headers | {"content-length": str(len(body))}).items()))
        unsent = memoryview(body)
        while True:
            while size := min(len(unsent), self._h2.max_outbound_frame_size, self._window(stream, unsent)):
                self._h2.send_data(stream, bytes(unsent[:size]), end_stream=size == len(unsent))
                unsent = unsent[size:]
            self._socket.sendall(self._h2.data_to_send())
            if not (received := self._socket.recv(2**16)):
                raise ConnectionError("the reply did not arrive whole")
            for event in self._h2.receive_data(received):
                if isinstance(event, events.DataReceived):
                    first_byte, self.body = first_byte or time.perf_counter(), self.body + event.data
                    self._h2.acknowledge_received_data(event.flow_controlled_length, stream)
                elif isinstance(event, events.StreamEnded):
                    return (first_byte - started) * 1000

    def _window(self, stream: int, unsent: memoryview) -> int:
        return self._h2.local_flow_control_window(stream) if unsent else 0
