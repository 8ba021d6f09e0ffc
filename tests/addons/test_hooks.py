"""The addons one at a time, without sockets."""

import asyncio
import gzip
import json

import pytest
from mitmproxy import exceptions, http
from mitmproxy.proxy.mode_specs import ProxyMode
from mitmproxy.test import taddons, tflow
from mitmproxy.websocket import WebSocketMessage

from addons import flows, levers, tap
from addons.guard import Guard
from addons.levers import Levers
from addons.options import Options
from ledger.recording import faults
from scripts.simulator.agent import text, tool
from tests.support.wire import MARK, ask

ANTHROPIC = "https://api.anthropic.com/v1/messages"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/us.anthropic.claude-{}/invoke"
SESSION = {"x-claude-code-session-id": "s"}
MARKED = ask([text("Hi") | MARK], anthropic_version="bedrock-2023-05-31")


def flow_of(body, url=ANTHROPIC, headers=None, live=True):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    flow = tflow.tflow(req=http.Request.make("POST", url, content, headers or {}), live=live)
    flow.request.raw_content = content
    return flow


def pass_through(ledger, *requests, **settings):
    """Whether each request was changed by a fresh addon, as after a restart."""

    async def run():
        options = Options()
        addon, originals = Levers(options), [flow.request.raw_content for flow in requests]
        with taddons.context(options, addon) as context:
            context.options.update(cacheprof_ledger=str(ledger), **{f"cacheprof_{k}": v for k, v in settings.items()})
            for flow in requests:
                await addon.request(flow)
        return [flow.request.raw_content != original for flow, original in zip(requests, originals, strict=True)]

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("flow", "changed"),
    [
        (flow_of(MARKED), True),
        (
            flow_of(
                MARKED,
                "https://us-east5-aiplatform.googleapis.com/v1/publishers/anthropic/models/claude-opus-5-5:rawPredict",
            ),
            True,
        ),
        (
            flow_of(MARKED | {"model": "anthropic/claude-sonnet-5.5"}, "https://openrouter.ai/api/v1/chat/completions"),
            True,
        ),
        (flow_of(MARKED, BEDROCK.format("opus-5-6"), {"authorization": "Bearer key"}), True),
        (flow_of(MARKED, BEDROCK.format("opus-5-6"), {"authorization": "AWS4-HMAC-SHA256 Credential=x"}), False),
        (flow_of(MARKED, BEDROCK.format("3-5-haiku-20241022-v1:0"), {"authorization": "Bearer key"}), False),
        (flow_of(MARKED | {"model": "google/gemini-2.5-pro"}, "https://openrouter.ai/api/v1/chat/completions"), False),
        (flow_of(MARKED, "https://api.deepseek.com/anthropic/v1/messages"), False),
        (flow_of(MARKED, "https://unknown-gateway.test/v1/messages"), False),
        (flow_of(MARKED, live=False), False),
        (flow_of(ask()), False),
        (flow_of(b'{"cache_control": {"type": "ephemeral"}'), False),
    ],
)
def test_the_ttl_is_rewritten_only_where_it_is_safe(ledger, flow, changed):
    assert pass_through(ledger, flow, ttl="1h") == [changed]
    assert flows.rewrite_of(flow).levers == ("ttl=1h",) * changed


def test_the_ttl_is_left_alone_by_default(ledger):
    assert pass_through(ledger, flow_of(MARKED)) == [False]


def test_a_compressed_request_stays_compressed(ledger):
    flow = flow_of(gzip.compress(json.dumps(MARKED).encode()), headers={"content-encoding": "gzip"})
    pass_through(ledger, flow, ttl="1h")
    assert b'"ttl":"1h"' in gzip.decompress(flow.request.raw_content)
    assert int(flow.request.headers["content-length"]) == len(flow.request.raw_content)


def test_the_reason_for_leaving_a_request_alone_is_given_once(ledger, caplog):
    pass_through(ledger, *(flow_of(MARKED, headers={"x-amz-content-sha256": "0"}) for _ in range(3)), ttl="1h")
    assert caplog.text.count("it is signed") == 1


def turn(number, headers=SESSION, opening="Go.", **fields):
    history = [{"role": "assistant", "content": "Done."}, {"role": "user", "content": [text("More.") | MARK]}] * number
    messages = [{"role": "user", "content": [text(opening) | (MARK if not number else {})]}, *history]
    return flow_of(ask(messages=messages, tools=[tool("a"), tool("idle")], **fields), headers=headers)


def test_auto_needs_history_and_never_changes_course(lab):
    assert pass_through(lab.ledger, turn(0), ttl="auto") == [False]
    agent = lab.agent(think_seconds=900)
    for number in range(30):
        agent.ask(f"Question {number}")
    fresh, warm = ({"x-claude-code-session-id": name} for name in ("fresh", "warm"))
    requests = turn(1), turn(1, warm), turn(0, fresh), turn(1, fresh)
    assert pass_through(lab.ledger, *requests, ttl="auto") == [False, False, True, True]
    lab.cli("prune", "--harness", "claude-code", "--yes")
    assert pass_through(lab.ledger, turn(2, fresh), ttl="auto") == [True]


@pytest.mark.parametrize("has_ids", [True, False])
def test_shaping_spares_a_warm_conversation_and_survives_a_restart(ledger, tmp_path, has_ids):
    def turns(name, *numbers, **fields):
        headers = {"x-claude-code-session-id": name} if has_ids else {"user-agent": "claude-cli/2"}
        return [turn(number, headers, name, **fields) for number in numbers]

    config = tmp_path / "config.yaml"
    config.write_text("shape: {drop_tools: [idle]}")
    title = turns("warm", 0, system="You are naming a coding session")
    requests = [*title, *turns("warm", 3), *turns("new", 0, 1), *turns("warm", 4)]
    assert pass_through(ledger, *requests, config=str(config)) == [False, False, True, True, False]
    config.write_text("shape: {drop_tools: [a]}")
    [resumed] = turns("new", 2)
    pass_through(ledger, resumed, config=str(config))
    assert [it["name"] for it in resumed.request.json()["tools"]] == ["a"]


@pytest.mark.parametrize(("name", "value"), [("config", "missing.yaml"), ("hosts", ["two words"])])
def test_a_bad_option_is_named(name, value):
    options = Options()
    with taddons.context(options) as context, pytest.raises(exceptions.OptionsError, match=f"cacheprof_{name}"):
        context.configure(options, **{f"cacheprof_{name}": value})


@pytest.mark.parametrize(
    ("peer", "listen_host", "mode", "refused"),
    [
        ("127.0.0.1", "", "regular", False),
        ("::ffff:127.0.0.1", "", "regular", False),
        ("192.0.2.7", "", "regular", True),
        ("192.0.2.7", "0.0.0.0", "regular", False),
        ("192.0.2.7", "", "regular@192.0.2.1:8080", False),
    ],
)
def test_other_machines_are_refused_unless_an_address_is_named(peer, listen_host, mode, refused):
    guard, client = Guard(Options()), tflow.tclient_conn()
    client.peername, client.proxy_mode = (peer, 1), ProxyMode.parse(mode)
    with taddons.context(guard) as context:
        context.options.listen_host = listen_host
        guard.client_connected(client)
    assert bool(client.error) == refused


def test_a_silent_provider_is_not_cut_off_after_ten_minutes():
    guard = Guard(Options())
    with taddons.context(guard) as context:
        guard.running()
        assert context.options.tcp_timeout == 24 * 3600


def test_the_tap_returns_each_chunk_and_keeps_a_bounded_copy(monkeypatch):
    monkeypatch.setattr(tap, "MAX_BODY", 5)
    flow, addon = flow_of(MARKED), tap.Tap()
    flow.response = http.Response.make(200)
    addon.responseheaders(flow)
    assert [flow.response.stream(chunk) for chunk in (b"abc", b"defg", b"")] == [b"abc", b"defg", b""]
    addon.response(flow)
    assert (flow.response.raw_content, bool(flows.exchange_of(flow).dropped)) == (b"abc", True)


def test_a_long_socket_keeps_only_its_last_messages():
    flow, addon = tflow.twebsocketflow(messages=False), tap.Tap()
    flow.live = True
    for _ in range(100):
        flow.websocket.messages.append(WebSocketMessage(1, True, bytes(2**20)))
        addon.websocket_message(flow)
    assert len(flow.websocket.messages) == 16


def test_a_raw_tunnel_keeps_only_its_last_messages():
    flow, addon = tflow.ttcpflow(), tap.Tap()
    for _ in range(100):
        flow.messages.append(flow.messages[0])
        addon.tcp_message(flow)
    assert len(flow.messages) == 16


def test_the_plan_of_auto_follows_the_ledger_while_the_proxy_runs(lab, monkeypatch):
    async def first_turns():
        options = Options()
        addon, requests = Levers(options), [turn(0, {"x-claude-code-session-id": name}) for name in "ab"]
        with taddons.context(options, addon) as context:
            context.options.update(cacheprof_ledger=str(lab.ledger), cacheprof_ttl="auto")
            await addon.request(requests[0])
            agent = lab.agent(think_seconds=900)
            for number in range(30):
                agent.ask(f"Question {number}")
            monkeypatch.setattr(levers, "PLAN_SECONDS", 0)
            await addon.request(turn(1))
            await asyncio.get_running_loop().shutdown_default_executor()
            addon.apply(requests[1])
        return [flows.rewrite_of(flow).levers for flow in requests]

    assert asyncio.run(first_turns()) == [(), ("ttl=1h",)]


def test_a_lasting_fault_is_logged_again_after_a_while(monkeypatch, caplog):
    log = faults.Faults()
    for now in (0, 599, 600):
        monkeypatch.setattr(faults.time, "monotonic", lambda now=now: now)
        log.note("could not write", "the disk is full")
    assert caplog.text.count("the disk is full") == 2


def test_a_row_keeps_what_the_agent_sent_beside_what_left(lab, tmp_path):
    (tmp_path / "config.yaml").write_text("shape: {drop_tools: [complete_task]}")
    headers = {"user-agent": "GeminiCLI/1"}
    main, subagent = turn(0, headers), turn(0, headers)
    subagent.request.content = json.dumps(main.request.json() | {"tools": [tool("a"), tool("complete_task")]}).encode()
    pass_through(lab.ledger, main, subagent, ttl="1h", config=str(tmp_path / "config.yaml"))
    row = lab.recorder.record(flows.exchange_of(subagent))
    assert (row.kind, row.rewrites, row.breakpoints_1h) == ("subagent", "drop_tools,ttl=1h", 0)


def test_a_replay_is_a_call_of_its_own():
    flow = tflow.tflow(resp=True)
    first = flows.exchange_of(flow)
    flow.is_replay, flow.request.timestamp_start = "request", flow.request.timestamp_start + 5
    assert (first.turn, flows.exchange_of(flow).turn > 0) == (0, True)
