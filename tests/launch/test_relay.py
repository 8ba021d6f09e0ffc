"""How a tunnel ends."""

import asyncio
import socket

import pytest

from scripts.proxy import relay
from scripts.proxy.relay import Connection, join


async def connected():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ends = socket.create_connection(listener.getsockname()), listener.accept()[0]
    return [Connection(*await asyncio.open_connection(sock=end)) for end in ends]


async def tunnel():
    (client, near), (far, server) = await connected(), await connected()
    return client, server, asyncio.create_task(join(near, far))


def test_a_reset_by_the_server_reaches_the_client_as_one():
    async def play():
        client, server, _ = await tunnel()
        server.reset()
        await client.incoming.read()

    with pytest.raises(ConnectionResetError):
        asyncio.run(play())


def test_a_silent_tunnel_whose_client_has_left_ends(monkeypatch):
    async def play():
        client, server, joined = await tunnel()
        client.writer.close()
        await asyncio.wait_for(joined, 10)
        return await server.incoming.read()

    monkeypatch.setattr(relay, "HALF_OPEN_SECONDS", 0.01)
    assert asyncio.run(play()) == b""
