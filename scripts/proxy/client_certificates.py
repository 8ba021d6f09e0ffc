"""Finds out whether a gateway asks for a client certificate. Only the agent has one, so it must not be decrypted."""

import asyncio
import re
from contextlib import closing, suppress
from ipaddress import ip_address

from OpenSSL import SSL

from scripts.proxy.relay import Connection, Dialler
from scripts.proxy.routes import Upstream, authority
from scripts.proxy.wire import PIECE_BYTES, BadRequest, Head

_PATIENCE_SECONDS = 5


class Prober:
    """Makes one handshake of its own with each gateway, and sends nothing over it."""

    def __init__(self, dialler: Dialler) -> None:
        self._dialler = dialler
        self._known: dict[tuple[str, int], bool] = {}

    async def wants_certificate(self, host: str, port: int, via: Upstream | None) -> bool:
        if (host, port) not in self._known:
            try:
                self._known[host, port] = await asyncio.wait_for(self._probe(host, port, via), _PATIENCE_SECONDS)
            except (OSError, EOFError, BadRequest):
                return False  # the agent's own attempt will show what is wrong
        return self._known[host, port]

    async def _probe(self, host: str, port: int, via: Upstream | None) -> bool:
        link = await self._dialler.open(host, port, via)
        with closing(link.writer):
            if via:
                target = authority(host, port)
                await link.send(
                    Head(f"CONNECT {target} HTTP/1.1\nHost: {target}".encode()).for_proxy(via.authorization)
                )
                if not re.match(rb"HTTP/1\.\d 2", await link.incoming.read_head()):
                    raise ConnectionRefusedError
            return await _is_asked_for_certificate(link, host)


async def _is_asked_for_certificate(link: Connection, host: str) -> bool:
    states: list[bytes] = []
    context = SSL.Context(SSL.TLS_CLIENT_METHOD)
    context.set_info_callback(lambda connection, where, result: states.append(connection.get_state_string()))
    tls = SSL.Connection(context)
    tls.set_connect_state()
    try:
        ip_address(host)
    except ValueError:
        tls.set_tlsext_host_name(host.encode())
    while not _advance(tls, link) and (data := await link.incoming.read()):
        tls.bio_write(data)
    return any(b"certificate request" in state for state in states)


def _advance(tls: SSL.Connection, link: Connection) -> bool:
    """Whether the handshake is over, however it ended."""
    try:
        tls.do_handshake()
        is_over = True
    except SSL.Error as error:
        is_over = not isinstance(error, SSL.WantReadError)
    with suppress(SSL.WantReadError):
        link.writer.write(tls.bio_read(PIECE_BYTES))
    return is_over
