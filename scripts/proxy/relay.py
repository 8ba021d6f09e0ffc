"""Passes bytes between a client and a server, holding no more than a buffer of them."""

import asyncio
import socket
import ssl
import struct
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cached_property

import aiohappyeyeballs

from scripts.proxy.routes import Upstream
from scripts.proxy.wire import Incoming

_NEXT_ADDRESS_SECONDS = 0.25  # as clients do, so that a dead IPv6 route does not stall a connection
HALF_OPEN_SECONDS = 600  # of silence after one side has finished; it may have left altogether


class Connection:
    """One open connection."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.incoming, self.writer = Incoming(reader), writer

    async def send(self, data: bytes) -> None:
        self.writer.write(data)
        await self.writer.drain()

    def end_sending(self) -> None:
        if self.writer.can_write_eof():
            self.writer.write_eof()

    def reset(self) -> None:
        """The nearest thing to a refused or a broken connection that an accepted one allows."""
        with suppress(OSError):
            no_linger = struct.pack("ii", 1, 0)
            self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        self.writer.transport.abort()


class Dialler:
    def __init__(self, trusted_cas: str) -> None:
        self._trusted_cas = trusted_cas

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.load_verify_locations(self._trusted_cas)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which many companies' own CAs fail
        return context

    async def open(self, host: str, port: int, via: Upstream | None, with_tls: bool = False) -> Connection:
        """To the proxy if there is one, and otherwise to the host."""
        if via:
            host, port, with_tls = via.host, via.port, via.scheme == "https"
        try:
            addresses = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except ValueError as error:
            raise OSError("not a host name") from error
        # asyncio's own happy eyeballs fails under the eager tasks that mitmproxy switches on.
        connected = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)
        if with_tls:
            return Connection(*await asyncio.open_connection(sock=connected, ssl=self._tls, server_hostname=host))
        return Connection(*await asyncio.open_connection(sock=connected))


async def pour(source: AsyncIterator[bytes], target: Connection) -> None:
    async for piece in source:
        await target.send(piece)


async def join(client: Connection, server: Connection) -> None:
    """Until both have finished. Either may end its half and go on listening."""
    passed_bytes = 0

    async def one_way(source: Connection, target: Connection) -> None:
        nonlocal passed_bytes
        try:
            async for piece in source.incoming.rest():
                await target.send(piece)
                passed_bytes += len(piece)
            target.end_sending()
        except OSError:
            target.reset()  # a clean end would pass a cut reply off as a whole one

    halves = [asyncio.create_task(one_way(client, server)), asyncio.create_task(one_way(server, client))]
    try:
        await asyncio.wait(halves, return_when=asyncio.FIRST_COMPLETED)
        seen = None
        while seen != passed_bytes:
            seen = passed_bytes
            await asyncio.wait(halves, timeout=HALF_OPEN_SECONDS)
    finally:
        for half in halves:
            half.cancel()
        server.writer.close()
