"""Memory and disk after 100,000 requests in 4,000 conversations, and after a long WebSocket."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import wsproto
from wsproto import events

from ledger.ledger import Ledger
from scripts.bench import rig, sessions
from scripts.simulator.agent import prose

_TURNS, _AT_ONCE, _ROUNDS = 25, 100, 40
_SOCKET_TURNS = 3000


def measure(folder: Path, peers: Path) -> None:
    ledger = folder / "ledger" / "ledger.duckdb"
    with (
        rig.upstream() as target,
        rig.listening(rig.floor(target), folder) as floor,
        rig.listening(rig.cacheprof(target, ledger), folder) as proxy,
    ):

        def report(moment: str) -> None:
            time.sleep(rig.SETTLE_SECONDS)
            rss, pss = (ours - theirs for ours, theirs in zip(proxy.megabytes, floor.megabytes, strict=True))
            print(f"  {moment}: {rss:+.0f} MB RSS, {pss:+.0f} MB PSS; floor {floor.megabytes[0]:.0f} MB", flush=True)

        with ThreadPoolExecutor() as pool:
            for number in range(1, _ROUNDS + 1):
                list(pool.map(_converse, (floor.port, proxy.port), (number, number)))
                if number in (4, 10, 20, _ROUNDS):
                    report(f"{number * _TURNS * _AT_ONCE:,} requests")
        size = sum(path.stat().st_size for path in ledger.parent.rglob("*") if path.is_file())
        with Ledger(ledger).calls() as calls:
            rows = calls.count()
        print(f"  disk: {size / rows:.0f} bytes for each of {rows:,} rows")
        _long_socket(proxy.port)
        report(f"then {_SOCKET_TURNS:,} turns of 20 kB on one WebSocket, through cacheprof alone")


def _converse(port: int, number: int) -> None:
    connection = HTTPConnection("127.0.0.1", port)
    seeds = [f"{number}-{index}" for index in range(_AT_ONCE)]
    for bodies in zip(*(sessions.session(seed, _TURNS, 30_000, 1500) for seed in seeds), strict=True):
        for seed, body in zip(seeds, bodies, strict=True):
            rig.first_byte_ms(connection, body, sessions.headers(seed) | {"x-events": "6"})


def _long_socket(port: int) -> None:
    client = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
    with socket.create_connection(("127.0.0.1", port)) as line:

        def exchange(event: events.Event, until: str) -> None:
            line.sendall(client.send(event))
            while True:
                client.receive_data(line.recv(2**16))
                if any(until in repr(reply) for reply in list(client.events())):
                    return

        exchange(events.Request(host="127.0.0.1", target="/v1/responses"), "AcceptConnection")
        for turn in range(_SOCKET_TURNS):
            request = {
                "type": "response.create",
                "model": "gpt-5.5",
                "input": [{"role": "user", "content": prose(5000, turn)}],
            }
            parent = {"previous_response_id": f"resp_sim{turn - 1:06}"} if turn % 50 else {}
            exchange(events.TextMessage(json.dumps(request | parent)), "response.completed")
