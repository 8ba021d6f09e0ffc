"""Admits the owner's connections, hands those with LLM calls to the inspector, and passes the rest on unread."""

import asyncio
import hmac
import os
import resource
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from ledger.errors import UserError
from scripts.proxy.peers import Peer
from scripts.proxy.plain import PlainConnection
from scripts.proxy.processes import CONTROL_METHOD
from scripts.proxy.relay import Connection, Dialler, join
from scripts.proxy.routes import Upstream
from scripts.proxy.settings import ProxySettings, password
from scripts.proxy.wire import BadRequest, Head, Incoming, refusal

_HEAD_SECONDS = 60  # so that a stranger cannot hold connections open
_MOST_OPEN_FILES = 2**16
_SHARE_FOR_OTHER_TRAFFIC = 0.75  # of the open files; the rest are kept for LLM calls
_CHALLENGE = 'Proxy-Authenticate: Basic realm="cacheprof"'


class Inspector(Protocol):
    async def wants(self, head: Head, via: Upstream | None, peer: Peer) -> bool: ...
    async def inspect(self, incoming: Incoming, client: Connection, via: Upstream | None, peer: Peer) -> None: ...


class Gate:
    def __init__(
        self, settings: ProxySettings, inspector: Inspector, answer_launcher: Callable[[Connection], Awaitable[None]]
    ) -> None:
        self.open_connections = 0
        self._routes, self._inspector, self._answer_launcher = settings.routes, inspector, answer_launcher
        self._dialler, self._password = Dialler(settings.trusted_cas), password().encode()
        self._room = int(_raise_file_limit() * _SHARE_FOR_OTHER_TRAFFIC) // 2  # each takes two files

    async def handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = Connection(reader, writer)
        try:
            await self._serve(client)
        except (BadRequest, UserError) as reason:
            writer.write(refusal("400 Bad Request", f"this request cannot be passed on: {reason}."))
        except (OSError, EOFError):
            pass  # either side may hang up whenever it likes
        finally:
            writer.close()

    async def _serve(self, client: Connection) -> None:
        with self._counted():
            head = await asyncio.wait_for(Head.read(client.incoming), _HEAD_SECONDS)
            has_password = self._has_password(head)
            peer = Peer(client.writer, user=head.login[0] if has_password else "")
            # Some programs, such as Chromium, ignore a password in the proxy's URL.
            if not (has_password or peer.uid == os.getuid()):
                await client.send(
                    refusal("407 Proxy Authentication Required", "only its owner may use it.", _CHALLENGE)
                )
                return
            if head.method == "CONNECT":
                await self._tunnel(head, client, peer)
            elif head.method != CONTROL_METHOD:
                await self._plain_http(head, client, peer)
        if head.method == CONTROL_METHOD:  # not counted: a launcher does not mind losing its line
            await self._answer_launcher(client)

    def _has_password(self, head: Head) -> bool:
        return hmac.compare_digest(head.login[1], self._password)

    def _hide_password(self, head: Head) -> None:
        if self._has_password(head):
            head.drop("proxy-authorization")

    async def _tunnel(self, head: Head, client: Connection, peer: Peer) -> None:
        self._hide_password(head)
        via = self._routes.for_tunnel(head.host, head.port, names_itself=bool(head.header("user-agent")))
        if await self._inspector.wants(head, via, peer):
            client.incoming.put_back(head.for_proxy(None))
            await self._inspector.inspect(client.incoming, client, via, peer)
        elif self.open_connections > self._room:
            await client.send(self._too_many)
        else:
            try:
                server = await self._dialler.open(head.host, head.port, via)
            except OSError as error:
                await client.send(refusal("502 Bad Gateway", f"cannot connect: {error}"))
                return
            if via:
                server.writer.write(head.for_proxy(via.authorization))  # the client reads its answer
            else:
                client.writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await join(client, server)

    async def _plain_http(self, head: Head, client: Connection, peer: Peer) -> None:
        connection = PlainConnection(
            client, self._dialler, lambda incoming, via: self._inspector.inspect(incoming, client, via, peer)
        )
        is_crowded = self.open_connections > self._room
        try:
            while True:
                self._hide_password(head)
                via = self._routes.for_request(head.needs_tls, head.host, head.port, head.header("user-agent"))
                is_llm_call = await self._inspector.wants(head, via, peer)
                if is_crowded and not is_llm_call:
                    await client.send(self._too_many)
                    return
                await connection.forward(head, via, is_llm_call)
                head = await Head.read(client.incoming)
        finally:
            await connection.finish()

    @property
    def _too_many(self) -> bytes:
        return refusal("503 Service Unavailable", f"more than {self._room:,} connections are open.")

    @contextmanager
    def _counted(self) -> Iterator[None]:
        self.open_connections += 1
        try:
            yield
        finally:
            self.open_connections -= 1


def _raise_file_limit() -> int:
    """The usual soft limit of 1,024 is for programs that use select()."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        return wanted
    return soft
