"""A client's plain-HTTP connection, on which each request may be for another server."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from scripts.proxy.relay import Connection, Dialler, pour
from scripts.proxy.routes import Upstream
from scripts.proxy.wire import Head, Incoming, body_of, starts_request

type Inspect = Callable[[Incoming, Upstream | None], Awaitable[None]]


class _Server:
    """Gets requests, and its replies go to the client unread."""

    def __init__(self, link: Connection, client: Connection) -> None:
        self._link = link
        self.send = link.send
        self._replies = asyncio.create_task(self._relay_replies(client))

    async def finish(self) -> None:
        with suppress(OSError):
            self._link.end_sending()
        await self._replies

    def leave(self) -> None:
        self._replies.cancel()
        self._link.writer.close()

    async def _relay_replies(self, client: Connection) -> None:
        try:
            await pour(self._link.incoming.rest(), client)
            client.writer.close()
        except OSError:
            client.reset()


class _Inspected:
    """mitmproxy, which answers the client itself."""

    def __init__(self, inspect: Inspect, via: Upstream | None) -> None:
        self._requests = asyncio.StreamReader()
        self._answering = asyncio.ensure_future(inspect(Incoming(self._requests), via))

    async def send(self, data: bytes) -> None:
        if not self._answering.done():
            self._requests.feed_data(data)

    async def finish(self) -> None:
        self._requests.feed_eof()
        await self._answering


class PlainConnection:
    def __init__(self, client: Connection, dialler: Dialler, inspect: Inspect) -> None:
        self._client, self._dialler, self._inspect = client, dialler, inspect
        self._server: _Server | None = None
        self._server_address: tuple[object, ...] = ()
        self._inspected: dict[Upstream | None, _Inspected] = {}

    async def forward(self, head: Head, via: Upstream | None, is_llm_call: bool) -> None:
        target = await self._target(head, via, is_llm_call)
        await target.send(head.for_proxy(via and via.authorization) if via or is_llm_call else head.for_origin())
        incoming = self._client.incoming
        async for piece in body_of(head, incoming):
            await target.send(piece)
        if head.header("upgrade") and not await starts_request(incoming):
            async for piece in incoming.rest():
                await target.send(piece)

    async def finish(self) -> None:
        """The client has no more to send, but a reply may still be on its way."""
        if self._server:
            await self._server.finish()
            self._server.leave()
        for inspected in self._inspected.values():
            await inspected.finish()

    async def _target(self, head: Head, via: Upstream | None, is_llm_call: bool) -> _Server | _Inspected:
        address = (head.host, head.port, head.needs_tls, is_llm_call)
        if self._server and address != self._server_address:
            self._server.leave()
            self._server = None
        if is_llm_call:
            if via not in self._inspected:
                self._inspected[via] = _Inspected(self._inspect, via)
            return self._inspected[via]
        if self._server is None:
            try:
                link = await self._dialler.open(head.host, head.port, via, head.needs_tls)
            except OSError:
                self._client.reset()  # a 502 would look like an answer from a server that is up
                raise
            self._server, self._server_address = _Server(link, self._client), address
        return self._server
