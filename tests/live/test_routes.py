"""Routing through a real mitmdump, between a simulated provider and a strict local server."""

import json
import select
import socket
import ssl
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import h2.connection
import pytest

from classifier.dialects import anthropic
from classifier.framing import events
from classifier.routing.routes import Route
from ledger.queries.routing import Seen
from scripts.route_check import routes_health
from scripts.simulator.agent import prose, text
from scripts.simulator.provider import Response
from scripts.simulator.server import serving
from scripts.simulator.turn import Answer
from tests.support.lab import cli, query, squeezed
from tests.support.live import BIN, eventually, free_port, mitm
from tests.support.local_server import LocalServer, Watched, write_routes
from tests.support.wire import MARK, MESSAGES, ask

CLAUDE_CODE = {"user-agent": "claude-cli/2.1.358", "x-claude-code-session-id": "s", "x-api-key": "provider-key"}
ROWS = "SELECT provider, fallback_reason, miss_cause FROM requests ORDER BY started_at"


def headers(agent):
    return CLAUDE_CODE | {"x-claude-code-request-class": "subagent", "x-claude-code-agent-id": agent}


def turn(number, opening="Look.", **fields):
    messages = [{"role": "user", "content": [text(opening)]}]
    for step in range(number):
        messages.append({"role": "assistant", "content": [text(f"Step {step}.")]})
        messages.append({"role": "user", "content": [text(prose(300, step))]})
    messages[-1]["content"][-1] |= MARK
    return ask(stream=True) | {"system": [text(prose(4000, "search"))], "messages": messages} | fields


def words_of(reply):
    return "".join(it.text for it in anthropic.read_reply(events(reply)).outputs)


@contextmanager
def routing(ledger, tmp_path, **settings):
    provider, local = Watched(), LocalServer()
    with serving(provider) as upstream, serving(local) as server:
        config = write_routes(tmp_path / "config.yaml", **{"url": server.url} | settings)
        with mitm(ledger, upstream.url, config=config) as proxy:
            yield SimpleNamespace(proxy=proxy, provider=provider, local=local)


def test_a_subagent_runs_locally_and_the_ledger_tells_the_truth(ledger, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCAL_KEY", "local-key")
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    main = json.dumps(turn(0, "Main."), indent=3).encode()
    with routing(ledger, tmp_path, api_key_env="LOCAL_KEY") as it:
        it.proxy.post(main, CLAUDE_CODE)
        replies = [it.proxy.post(turn(number), headers("a")) for number in range(3)]
    assert [words_of(reply) for reply in replies] == ["From the local model."] * 3
    assert (it.provider.bodies, it.local.refused) == ([main], [])
    sent = it.local.received[0][0]
    assert (sent["x-api-key"], "provider-key" in str(sent), "x-claude" in str(sent)) == ("local-key", False, False)
    columns = "kind, session_id, provider, model, host, requested_model, rewrites, cost_usd, miss_cause"
    assert query(ledger, f"SELECT DISTINCT {columns} FROM requests WHERE kind <> 'main'") == [
        ("subagent", "s", "local", "small", "127.0.0.1", ask()["model"], "route", 0, None)
    ]

    unrouted = Watched(lambda body: Answer(), 20)
    for number in range(3):
        unrouted.respond(MESSAGES, {}, json.dumps(turn(number)).encode())
    found = json.loads(cli("report", "--json", "--ledger", ledger).stdout)["routing"]
    assert (found["requests"], found["fallback_rate"]) == (3, 0)
    assert found["avoided_usd"] == pytest.approx(unrouted.bill, rel=0.03)
    report = squeezed(cli("report", "--ledger", ledger).output)
    assert "Routes answered 3 calls, and avoided an estimated $0.0" in report
    assert "own cost display prices those tokens as the model that it asked for" in report


FAILURES = {
    "error": lambda reply: Response(500, [b"{}"]),
    "cut": lambda reply: reply[: reply.index(b"event: message_delta")],
    "unusable": lambda reply: reply.replace(b'"end_turn"', b'"tool_use"'),
    "slow": lambda reply: select.select([], [], [], 6) and reply,
}


def test_any_failure_sends_the_untouched_request_to_the_provider_where_it_stays(ledger, tmp_path):
    with routing(ledger, tmp_path, timeout_seconds=4) as it:
        for reason, failure in FAILURES.items():
            bodies = [json.dumps(turn(number, reason), indent=1).encode() for number in range(3)]
            for body, edit in zip(bodies, (bytes, failure, bytes), strict=True):
                it.local.edit = edit
                assert words_of(it.proxy.post(body, headers(reason)))
            assert it.provider.bodies[-2:] == bodies[1:]
    assert len(it.local.received) == 2 * len(FAILURES)
    rows = query(ledger, ROWS)
    assert [row[:2] for row in rows] == [
        row for reason in FAILURES for row in (("local", None), ("anthropic", reason), ("anthropic", "stayed"))
    ]
    assert {row[2] for row in rows} == {None, "cold_start"}
    assert "67% of the calls for a route fell back" in squeezed(cli("report", "--ledger", ledger).output)

    with routing(ledger, tmp_path) as restarted:
        restarted.proxy.post(turn(3, "cut"), headers("cut"))
    assert restarted.local.received == []


def test_a_dead_server_and_the_providers_own_key_are_fallbacks(ledger, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCAL_KEY", "provider-key")
    with routing(ledger, tmp_path, url=f"127.0.0.1:{free_port()}", api_key_env="LOCAL_KEY") as it:
        it.proxy.post(turn(0), headers("a"))
        it.proxy.post(turn(0, "Other."), headers("b") | {"x-api-key": "another"})
    assert [row[:2] for row in query(ledger, ROWS)] == [("anthropic", "no_key"), ("anthropic", "down")]


def test_a_thread_delta_never_reaches_a_server_that_lacks_its_history(ledger, tmp_path):
    with routing(ledger, tmp_path) as it:
        first = anthropic.read_reply(events(it.proxy.post(turn(0, thread={"type": "create"}), headers("a"))))
        delta = turn(0, "Next.", thread={"type": "continue", "previous_message_id": first.id})
        refusal = json.loads(it.proxy.post(delta, headers("a")))
        assert words_of(it.proxy.post(turn(1), headers("a"))) == "From the local model."
    assert refusal["error"]["details"]["error_code"] == "thread_unsupported_request"
    assert (it.provider.bodies, len(it.local.received)) == ([], 2)


def test_a_client_that_leaves_cancels_the_local_call_while_others_flow(ledger, tmp_path):
    provider = Watched()
    with socket.create_server(("127.0.0.1", 0)) as silent, serving(provider) as upstream:
        silent.settimeout(30)
        config = write_routes(tmp_path / "config.yaml", f"127.0.0.1:{silent.getsockname()[1]}")

        def leave(give_up):
            with silent.accept()[0] as held:
                assert words_of(proxy.post(turn(0, "Main."), CLAUDE_CODE))
                give_up()
                held.settimeout(30)
                while held.recv(2**16):  # until the proxy hangs up
                    pass

        with mitm(ledger, upstream.url, config=config) as proxy:
            leave(proxy.open(turn(0), headers("a")).close)
            with http2_request(proxy.port, turn(0), headers("b")) as reset:
                leave(reset)
                eventually(lambda: len(query(ledger, ROWS)) == 4)
    assert len(provider.bodies) == 2
    assert query(ledger, "SELECT DISTINCT provider, outcome FROM requests WHERE kind = 'subagent'") == [
        ("local", "aborted")
    ]


@contextmanager
def http2_request(port, body, sent):
    """Yields a function that resets the stream, and leaves the connection open."""
    context = ssl.create_default_context(cafile=Path.home() / ".mitmproxy/mitmproxy-ca-cert.pem")
    context.set_alpn_protocols(["h2"])
    client, content = h2.connection.H2Connection(), json.dumps(body).encode()
    with context.wrap_socket(socket.create_connection(("127.0.0.1", port)), server_hostname="localhost") as line:
        assert line.selected_alpn_protocol() == "h2"
        client.initiate_connection()
        target = {":method": "POST", ":scheme": "https", ":authority": "localhost", ":path": MESSAGES}
        client.send_headers(1, list((target | sent).items()))
        for start in range(0, len(content), 2**14):
            client.send_data(1, content[start : start + 2**14])
        client.end_stream(1)
        line.sendall(client.data_to_send())
        yield lambda: client.reset_stream(1) or line.sendall(client.data_to_send())


def test_doctor_finds_a_server_that_drops_tools_or_cuts_prompts(tmp_path):
    def cutting(reply):
        message = json.loads(reply)
        return json.dumps(message | {"usage": {"input_tokens": 4096, "output_tokens": 1}}).encode()

    def generous(reply):
        return cutting(reply).replace(b"4096", b"52000")

    def routes_on(server, status):
        with serving(server) as served:
            config = write_routes(tmp_path / "config.yaml", served.url)
            return json.loads(cli("doctor", "--config", config, "--json", status=status).stdout)["routes"][0]

    found = routes_on(LocalServer(edit=cutting), status=1)
    assert (found["calls_tools"], found["context_tokens"], len(found["problems"])) == (False, 4096, 2)
    found = routes_on(LocalServer(lambda body: Answer(tool="get_weather", arguments={"city": "Oslo"}), generous), 0)
    assert (found["calls_tools"], found["context_tokens"]) == (True, 60_000)
    assert "answered 500" in routes_on(LocalServer(edit=FAILURES["error"]), status=1)["problems"][0]
    config = write_routes(tmp_path / "config.yaml", f"127.0.0.1:{free_port()}")
    assert "cannot be reached" in squeezed(cli("doctor", "--config", config, status=1).output)


def test_doctor_counts_only_the_calls_that_a_route_would_be_sent():
    def route(**when):
        return Route(when=when, url=f"127.0.0.1:{free_port()}", model="small", context_tokens=8000)

    seen = [
        Seen("claude-code", "subagent", kind, calls) for kind, calls in (("Explore", 1), ("Plan", 20), ("fork", 300))
    ]
    routes = [route(agent_type="Explore"), route(kind="subagent"), route(agent_type="Plan")]
    assert [it.matched_calls for it in routes_health(routes, seen)] == [1, 20, 0]


def test_a_simulated_run_calls_no_route(ledger, tmp_path):
    local = LocalServer()
    with serving(local) as server:
        config = write_routes(tmp_path / "config.yaml", server.url)
        curl = ["curl", "-sf", "https://api.anthropic.com/v1/messages", "-d", json.dumps(turn(0))]
        curl += [f"-H{name}: {value}" for name, value in headers("a").items()]
        run = [BIN / "cacheprof", "run", "--simulate", "--ledger", ledger, "--config", config, "--"]
        subprocess.run([*run, *curl], check=True, capture_output=True)
    assert (local.received, query(ledger, ROWS)) == ([], [("anthropic", None, "cold_start")])
