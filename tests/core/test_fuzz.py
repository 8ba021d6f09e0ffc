"""Seeded fuzzing: whatever arrives, a call gets a row that the ledger accepts, and nothing raises.

Set FUZZ_ROUNDS for a longer run.
"""

import json
import os
import random
from copy import deepcopy

import pytest

from classifier.dialects import find_endpoint
from classifier.rewrites.ttl import with_ttl
from classifier.sockets import Frame, Opened
from classifier.values import Exchange, Unreadable
from scripts.simulator.agent import text, tool
from scripts.simulator.provider import Provider
from scripts.simulator.turn import Answer
from tests.support.lab import query
from tests.support.wire import MARK, ask, aws_chunks, aws_frame, sse, stream_events, usage

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 250))
ODD = [None, True, -1, 0, 2**70, 1e308, "", "x" * 300, "\x00\x1b[2J", "system", "tool_use", [], [[]], [None], {}, MARK]

CALL = {"id": "c", "type": "function", "function": {"name": "a", "arguments": "{}"}}
SAMPLES = {
    "/v1/messages": ask(
        [text("u") | MARK, {"type": "tool_result", "tool_use_id": "t", "content": [text("r")]}],
        tools=[tool("a", 5)],
        system=[text("x-anthropic-billing-header: a"), text("s") | MARK],
        tool_choice={"type": "any"},
        thread={"type": "create"},
        stream=True,
    ),
    "/v1/responses": {
        "model": "gpt-5.6-sol",
        "input": [
            {
                "type": "additional_tools",
                "role": "developer",
                "tools": [{"type": "namespace", "tools": [{"name": "a"}]}],
            },
            {"role": "user", "content": [{"type": "input_text", "text": "u"}]},
            {"type": "function_call_output", "call_id": "c", "output": "o"},
        ],
        "previous_response_id": "resp_sim000000",
        "prompt_cache_options": {"ttl": "12h"},
        "stream": True,
    },
    "/v1/chat/completions": {
        "model": "gpt-5.5",
        "tools": [CALL],
        "messages": [
            {"role": "assistant", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c", "content": "r"},
        ],
    },
    "/v1/models/gemini-2.5-pro:streamGenerateContent": {
        "tools": [{"functionDeclarations": [{"name": "a"}]}],
        "contents": [{"role": "model", "parts": [{"text": "t"}, {"functionCall": {"name": "a"}}]}],
    },
    "/model/amazon.nova-lite-v1:0/converse": {
        "toolConfig": {"tools": [{"toolSpec": {"name": "a"}}, {"cachePoint": {"type": "default"}}]},
        "messages": [{"role": "user", "content": [{"text": "u"}, {"toolResult": {"toolUseId": "t"}}]}],
    },
}
CONVERSE_REPLY = {"output": {"message": {"content": [{"toolUse": {"name": "a"}}]}}, "usage": {"inputTokens": 9000}}


def mutated(value, rng):
    root = [deepcopy(value)]
    for _ in range(rng.randint(0, 3)):
        holder, key = root, 0
        while isinstance(holder[key], dict | list) and holder[key] and (holder is root or rng.random() < 0.75):
            holder = holder[key]
            key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        holder[key] = deepcopy(rng.choice(ODD))
    return root[0]


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(0, 3)):
        start = rng.randrange(len(data) + 1)
        data[start : start + rng.randint(0, 8)] = rng.randbytes(rng.randint(0, 3))
    return bytes(data)


def reply_events(path):
    if path.endswith("converse"):
        return [CONVERSE_REPLY]
    if path.endswith("messages"):
        return stream_events(usage(9000), usage(9000, iterations=[usage(type="compaction"), usage(type="message")]))
    served = Provider(lambda body: Answer(tool="a")).serve(path, {}, SAMPLES[path])
    return served.events or [served.whole]


@pytest.mark.parametrize("path", SAMPLES)
def test_values_of_the_wrong_type(lab, path):
    rng, events = random.Random(path), reply_events(path)
    for _ in range(ROUNDS):
        reply = [event if isinstance(event, dict) else {} for event in mutated(events, rng)]
        body = b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in reply)
        assert lab.record(path, mutated(SAMPLES[path], rng), body)
        lab.wait(rng.choice([0, 1, 1000, -50]))
    assert query(
        lab.ledger, "SELECT count(*), count(request_id) FROM requests LEFT JOIN prompts ON id = request_id"
    ) == [(ROUNDS,) * 2]
    for command in ("report", "turns", "misses", "advise", "whatif", "top"):
        assert "\x1b" not in lab.cli(command).output


@pytest.mark.parametrize("frame", [sse, aws_chunks, lambda events: aws_frame("metadata", events[0])])
def test_damaged_bytes(lab, frame):
    rng, request = random.Random(7), json.dumps(SAMPLES["/v1/messages"]).encode()
    for _ in range(ROUNDS):
        headers = {"content-encoding": rng.choice(["", "", "", "gzip", "br", "zstd", "deflate"])}
        reply = damaged(frame(stream_events(usage())), rng)
        assert lab.record("/model/m/invoke", damaged(request, rng), reply, response_headers=headers)


def test_a_socket_of_nonsense(lab):
    rng, path = random.Random(3), "/v1/responses"
    lab.record_event(Opened(Exchange(flow_id="f", host="h", path=path, started_at=1e9, ended_at=1e9)))
    frames = [(True, SAMPLES[path] | {"type": "response.create"}), *((False, event) for event in reply_events(path))]
    rows = []
    for from_client, event in rng.choices(frames, k=ROUNDS):
        content = json.dumps(mutated(event, rng)).encode()
        rows += lab.record_event(Frame("f", from_client, 1e9, damaged(content, rng) if rng.random() < 0.2 else content))
    assert len({row.id for row in rows}) == len(rows) > 0
    assert not lab.recorder.faults.counts


@pytest.mark.parametrize("path", ["/v1/messages", "/model/amazon.nova-lite-v1:0/converse"])
def test_the_ttl_rewrite_changes_every_marker_or_refuses(path):
    rng, dialect, markers = random.Random(5), find_endpoint("POST", path).dialect, 0
    for _ in range(ROUNDS):
        body = mutated(SAMPLES[path], rng)
        try:
            rewritten = dialect.read_request(with_ttl(dialect.read_request(body), "1h"))
        except Unreadable:
            continue
        original = dialect.read_request(body)
        assert [it.ttl for it in rewritten.markers] == ["1h"] * len(original.markers)
        assert rewritten.parts == original.parts
        markers += len(original.markers)
    assert markers > ROUNDS / 2
