"""Serves a simulated provider on loopback: directly, or as a proxy that answers for every host."""

import json
import socket
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import wsproto
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from mitmproxy.certs import CertStore
from wsproto import events

from classifier.compression import decompress
from classifier.values import Headers
from scripts.simulator.provider import Provider


class Server(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False

    def __init__(self, provider: Provider, certificates: Path | None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.provider = provider
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.connected: list[str] = []  # the hosts that clients asked it to reach, as a proxy
        self.logins: list[str | None] = []  # and the Proxy-Authorization that they sent
        self._folder, self._lock = certificates, threading.Lock()
        if certificates:
            self._authority = CertStore.from_store(certificates, "simulator", 2048)
            self.ca_file = certificates / "simulator-ca-cert.pem"

    def tls_for(self, host: str) -> ssl.SSLContext:
        assert self._folder
        with self._lock:
            entry = self._authority.get_cert(host, [x509.DNSName(host)])
            key = entry.privatekey.private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
            (self._folder / "leaf.pem").write_bytes(key + entry.cert.to_pem())
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self._folder / "leaf.pem")
        return context

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # clients hang up whenever they like
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_CONNECT(self) -> None:
        self.server.connected.append(self.path)
        self.server.logins.append(self.headers["proxy-authorization"])
        self.send_response(200)
        self.end_headers()
        if self.connection.recv(1, socket.MSG_PEEK) == b"\x16":  # a TLS handshake
            context = self.server.tls_for(self.path.rpartition(":")[0])
            self.request = context.wrap_socket(self.connection, server_side=True)
            self.setup()
        self.close_connection = False

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        if headers.get("upgrade", "").lower() == "websocket":
            self._serve_socket(headers)
            return
        body = decompress(b"".join(self._body(headers)), headers.get("content-encoding", ""))
        response = self.server.provider.respond(urlsplit(self.path).path, headers, body)
        self.send_response(response.status)
        for name, value in (response.headers | {"transfer-encoding": "chunked"}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            for chunk in filter(None, response.chunks):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_POST

    def _body(self, headers: Headers) -> Iterator[bytes]:
        if "transfer-encoding" not in headers:
            yield self.rfile.read(int(headers.get("content-length", 0)))
            return
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size + 2)[:-2]
        self.rfile.readline()

    def _serve_socket(self, headers: Headers) -> None:
        self.close_connection = True
        peer = wsproto.WSConnection(wsproto.ConnectionType.SERVER)
        peer.initiate_upgrade_connection([(k.encode(), v.encode()) for k, v in headers.items()], self.path)
        self.wfile.write(peer.send(events.AcceptConnection()))
        message = ""
        while data := self.connection.recv(2**16):
            peer.receive_data(data)
            for event in peer.events():
                if isinstance(event, events.Ping | events.CloseConnection):
                    self.wfile.write(peer.send(event.response()))
                elif isinstance(event, events.TextMessage):
                    message += event.data
                    if event.message_finished:
                        served = self.server.provider.serve("/responses", headers, json.loads(message))
                        message = ""
                        for reply in served.events or []:
                            self.wfile.write(peer.send(events.TextMessage(json.dumps(reply))))


@contextmanager
def serving(provider: Provider, certificates: Path | None = None) -> Iterator[Server]:
    """`certificates` is a folder for its own CA, which it needs to stand in for a host over TLS."""
    with Server(provider, certificates) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
