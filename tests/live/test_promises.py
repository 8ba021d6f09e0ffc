"""Transparent, private and nothing lost: a real mitmdump over real sockets."""

import gzip
import json
import os
import shutil
import socket
import ssl
import subprocess
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPSConnection, IncompleteRead
from pathlib import Path

import pytest
import wsproto
from mitmproxy import io
from wsproto import events

from ledger.storage import inbox
from scripts.bench.http2 import Http2Client
from scripts.proxy.settings import PROFILER
from scripts.simulator.agent import text, tool
from scripts.simulator.provider import Provider, Response
from scripts.simulator.server import serving
from tests.support.lab import everything_stored, query
from tests.support.live import Scripted, eventually, free_port, holding, mitm, mitm_command, plain_client
from tests.support.wire import MARK, MESSAGES, ask, sse, stream_events, usage

EVENTS = stream_events(usage(3, 700, 90, 1))
FIRST, REST = sse(EVENTS[:1]), sse(EVENTS[1:])
COUNT = "SELECT count(*) FROM requests"
OUTCOMES = "SELECT outcome, cache_read_tokens FROM requests ORDER BY started_at"


@pytest.fixture
def provider():
    return Scripted(lambda body: [FIRST, REST])


@pytest.fixture
def upstream(provider):
    with serving(provider) as server:
        yield server.url


def test_both_sides_get_the_same_bytes(ledger, provider, upstream):
    request = b'{ "model":"claude-sonnet-5-5", "n": 1.0, "messages":[{"role":"user","content":"caf\\u00e9"}]}'
    packed = gzip.compress(FIRST + REST)
    provider.answer = lambda body: Response(200, [packed[:9], packed[9:]], {"content-encoding": "gzip"})
    sent = {"accept-encoding": "gzip, br, zstd", "x-odd": "kept", "content-length": str(len(request))}
    with mitm(ledger, upstream) as proxy:
        assert proxy.post(request, sent) == packed
    assert provider.received == [(sent | {"host": upstream.removeprefix("http://")}, request)]
    assert query(ledger, OUTCOMES) == [("ok", 700)]
    assert "main             claude-sonnet-5-5    read   700 written    90 $0.0004 HIT" in proxy.output


def test_the_first_byte_is_not_held_back_and_a_reload_loses_nothing(ledger, provider, upstream, tmp_path):
    script, arrived = Path(shutil.copy(PROFILER, tmp_path)), threading.Event()

    def wait_for_the_client(body):
        yield FIRST
        assert arrived.wait(30)
        yield REST

    provider.answer = wait_for_the_client
    with mitm(ledger, upstream, script=script) as proxy, closing(proxy.open()) as connection:
        response = connection.getresponse()
        assert response.read(len(FIRST)) == FIRST
        script.touch()
        eventually(lambda: proxy.output.count("Loading script") == 2)
        arrived.set()
        assert response.read() == REST
        proxy.post()
    assert query(ledger, OUTCOMES) == [("ok", 700)] * 2


def test_a_reset_a_client_that_leaves_and_a_shutdown_keep_their_usage(ledger, provider, upstream):
    finished = threading.Event()

    def reset(body):
        packer = zlib.compressobj(wbits=31)
        yield packer.compress(FIRST) + packer.flush(zlib.Z_SYNC_FLUSH)
        raise ConnectionResetError

    def stall(body):
        yield FIRST
        finished.wait(30)

    with mitm(ledger, upstream, "-q") as proxy:
        provider.answer = lambda body: Response(200, reset(body), {"content-encoding": "gzip"})
        with pytest.raises(IncompleteRead):
            proxy.post()
        provider.answer = stall
        leaver, stayer = proxy.open(), proxy.open()
        responses = [connection.getresponse() for connection in (leaver, stayer)]
        assert [response.read(len(FIRST)) for response in responses] == [FIRST] * 2
        leaver.close()
        eventually(lambda: query(ledger, COUNT) == [(2,)])
    finished.set()
    assert query(ledger, OUTCOMES) == [("truncated", 700), ("aborted", 700), ("aborted", 700)]
    assert proxy.output == ""


def test_bad_bodies_and_a_bomb_pass_untouched(ledger, provider, upstream):
    bomb, bodies = gzip.compress(bytes(2**27 + 1), 1), [b'{"model": ', b"[" * 300_000]
    with mitm(ledger, upstream, ttl="1h") as proxy:
        assert [proxy.post(body) for body in bodies] == [FIRST + REST] * 2
        provider.answer = lambda body: Response(200, [bomb], {"content-encoding": "gzip"})
        assert proxy.post() == bomb
    assert [body for _, body in provider.received[:2]] == bodies
    assert query(ledger, "SELECT unread FROM requests ORDER BY started_at") == [
        ("request: not valid JSON",),
        ("request: nested too deeply",),
        ("reply: larger than 128 MiB",),
    ]


def test_no_secret_reaches_any_file_and_every_file_is_private(ledger, provider, upstream):
    secret = "planted-7f3a9"
    headers = dict.fromkeys(("authorization", "x-api-key", "cookie", "x-gateway-token"), f"Bearer {secret}")
    reply = Response(200, [sse(stream_events(usage(9000), text=secret))], {"anthropic-organization-id": secret})
    provider.answer = lambda body: reply
    fields = {"metadata": {"user_id": secret}, "mcp_servers": [{"authorization_token": secret}]}
    history = [{"role": "user", "content": [text(secret) | MARK]}]
    os.umask(0o022)
    with mitm(ledger, upstream, ttl="auto") as proxy, holding(ledger):
        for turn in range(3):
            tools, choice = (
                [tool("a") | {"description": f"{secret} {turn}"}],
                {"type": "tool", "name": f"{secret}{turn}"},
            )
            body = ask(system=secret * turn, messages=history, tools=tools, tool_choice=choice, **fields)
            proxy.post(body, headers, f"{MESSAGES}?key={secret}")
            history += [{"role": "assistant", "content": secret}, {"role": "user", "content": secret}]
        proxy.post(secret.encode(), headers)
        eventually(lambda: sum(path.read_bytes().count(b"\n") for path in inbox.waiting(ledger)) == 4)
        waiting = [path.read_bytes() for path in inbox.waiting(ledger)]
    assert query(ledger, "SELECT count(*) FROM misses WHERE miss_cause = 'tools_changed'") == [(2,)]
    paths = [ledger.parent, *ledger.parent.rglob("*")]
    assert {path.stat().st_mode & 0o777 for path in paths if path.is_dir()} == {0o700}
    assert {path.stat().st_mode & 0o777 for path in paths if path.is_file()} == {0o600}
    assert secret not in repr([proxy.output, waiting, everything_stored(ledger)])


def test_several_proxies_under_load_share_a_ledger_that_a_client_holds(ledger, upstream):
    with mitm(ledger, upstream, "-q") as first, mitm(ledger, upstream, "-q") as second:
        first.post()
        eventually(lambda: plain_client(ledger, COUNT) == [(1,)])
        with holding(ledger), ThreadPoolExecutor(16) as pool:
            assert set(pool.map(lambda n: (first, second)[n % 2].post(ask(str(n))), range(200))) == {FIRST + REST}
        eventually(lambda: plain_client(ledger, COUNT) == [(201,)])
    assert first.output == second.output == ""


def test_kill_9_loses_no_finished_call(ledger, upstream):
    with mitm(ledger, upstream) as proxy, holding(ledger):
        for number in range(20):
            proxy.post(ask(str(number)))
        eventually(lambda: proxy.output.count("HIT") == 20)
        proxy.kill()
    assert query(ledger, COUNT) == [(20,)]


def test_the_worker_finishes_its_work_when_only_the_proxy_is_killed(ledger, upstream):
    with mitm(ledger, upstream) as proxy:
        proxy.post()
        eventually(lambda: "HIT" in proxy.output)
        proxy.process.kill()
        eventually(lambda: plain_client(ledger, COUNT) == [(1,)])


def test_a_killed_worker_and_a_deleted_ledger_are_replaced(ledger, upstream):
    with mitm(ledger, upstream) as proxy:
        proxy.post()
        eventually(lambda: plain_client(ledger, COUNT) == [(1,)])
        proxy.kill_worker()
        shutil.rmtree(ledger.parent)
        assert proxy.post() == FIRST + REST
    assert query(ledger, COUNT) == [(1,)]
    assert proxy.output.count("restarted its worker") == 1


@pytest.mark.parametrize("fault", ["corrupt", "unwritable"])
def test_a_broken_ledger_never_touches_traffic_and_is_logged_once(ledger, upstream, fault):
    blocker = ledger if fault == "corrupt" else ledger.parent  # a file where the folder should be stops even root
    blocker.parent.mkdir(exist_ok=True)
    blocker.write_bytes(b"precious" * 9000)
    with mitm(ledger, upstream, "-q") as proxy:
        assert [proxy.post() for _ in range(5)] == [FIRST + REST] * 5
    assert proxy.output.count("could not update the ledger") == 1
    assert ("5 could not be written" in proxy.output) == (fault == "unwritable")
    assert blocker.read_bytes() == b"precious" * 9000


def test_only_provider_hosts_are_decrypted(ledger, provider, tmp_path):
    with (
        serving(provider, tmp_path / "ca") as server,
        mitm(ledger, None, "--mode", f"upstream:{server.url}@127.0.0.1:{(port := free_port())}", "--ssl-insecure"),
    ):
        trust = ssl.create_default_context(cafile=server.ca_file)
        trust.load_verify_locations(Path.home() / ".mitmproxy" / "mitmproxy-ca-cert.pem")
        issuers = {}
        for host in ("api.anthropic.com", "bank.test", "api.anthropic.com.evil.test"):
            with closing(HTTPSConnection("127.0.0.1", port, context=trust)) as connection:
                connection.set_tunnel(host)
                connection.request("POST", MESSAGES, json.dumps(ask()))
                issuers[host] = connection.sock.getpeercert()["issuer"][0][0][1]
                assert connection.getresponse().read() == FIRST + REST
    assert list(issuers.values()) == ["mitmproxy", "simulator", "simulator"]
    assert query(ledger, COUNT) == [(1,)]


def test_http2_in_forward_mode(ledger, upstream, tmp_path):
    with (
        mitm(tmp_path / "origin.duckdb", upstream) as origin,  # only there to speak TLS and HTTP/2
        mitm(ledger, None, "--ssl-insecure", "-w", tmp_path / "saved.mitm", hosts="localhost") as proxy,
    ):
        client = Http2Client(origin.port, proxy.port)
        client.first_byte_ms(json.dumps(ask()).encode(), {})
        assert client.body == FIRST + REST
    with (tmp_path / "saved.mitm").open("rb") as file:
        [flow] = io.FlowReader(file).stream()
    assert (flow.response.http_version, flow.response.raw_content) == ("HTTP/2.0", FIRST + REST)
    assert query(ledger, OUTCOMES) == [("ok", 700)]


def test_a_websocket_turn_is_recorded_while_the_socket_is_open_and_once_on_replay(ledger, tmp_path):
    client, saved = wsproto.WSConnection(wsproto.ConnectionType.CLIENT), tmp_path / "saved.mitm"
    turn = {"type": "response.create", "model": "gpt-5.5", "input": [{"role": "user", "content": "Hi"}]}
    with (
        serving(Provider()) as server,
        mitm(ledger, server.url, "-w", saved) as proxy,
        socket.create_connection(("127.0.0.1", proxy.port)) as line,
    ):
        line.sendall(client.send(events.Request(host="localhost", target="/v1/responses")))
        client.receive_data(line.recv(9999))
        for count in (1, 2):
            line.sendall(client.send(events.TextMessage(json.dumps(turn))))
            eventually(lambda count=count: query(ledger, COUNT) == [(count,)])
            proxy.kill_worker()  # the next one must pick the socket up
    for target in (ledger, tmp_path / "other.duckdb"):
        subprocess.run(mitm_command(target, "-qnr", saved), check=True)
        assert plain_client(target, OUTCOMES) == [("ok", 0)] * 2


@pytest.mark.parametrize(
    ("option", "message"), [({"ttl": "2h"}, "cacheprof_ttl"), ({"config": "config.yaml"}, "line 2: hostz: unknown key")]
)
def test_a_bad_option_stops_the_proxy_and_is_named(ledger, tmp_path, option, message):
    (tmp_path / "config.yaml").write_text("hosts: []\nhostz: []")
    command = mitm_command(ledger, "--listen-host", "127.0.0.1", "-p", 0, **option)
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=30)
    assert result.returncode != 0
    assert message in result.stdout + result.stderr
    assert "Traceback" not in result.stdout + result.stderr


def test_another_programs_upload_is_not_held_back(ledger):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        mitm(ledger, f"http://127.0.0.1:{listener.getsockname()[1]}") as proxy,
        socket.create_connection(("127.0.0.1", proxy.port)) as client,
    ):
        client.sendall(b"POST /upload HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n5\r\nfirst\r\n")
        origin = listener.accept()[0]
        origin.settimeout(30)
        with origin, origin.makefile("rb") as lines:
            assert b"first\r\n" in lines


@pytest.mark.parametrize("piece_size", [1, 9999])
def test_a_reply_after_a_102_and_with_a_trailer_arrives_and_is_recorded(ledger, piece_size):
    body = FIRST + REST
    reply = b"HTTP/1.1 102 Processing\r\n\r\n" * 2 + b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
    reply += b"%x\r\n%s\r\n0\r\nx-cost: 1\r\n\r\n" % (len(body), body)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        mitm(ledger, f"http://127.0.0.1:{listener.getsockname()[1]}") as proxy,
        closing(proxy.open()) as client,
        listener.accept()[0] as origin,
    ):
        origin.recv(9999)
        for start in range(0, len(reply), piece_size):
            origin.sendall(reply[start : start + piece_size])
        assert client.getresponse().read() == body
    assert query(ledger, OUTCOMES) == [("ok", 700)]
