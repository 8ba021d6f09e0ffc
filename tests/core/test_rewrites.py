import json
import random

import pytest

from classifier.cache.blocks import Fingerprinter
from classifier.dialects import Endpoint, anthropic, chat, converse
from classifier.histories import Histories
from classifier.rewrites.ping import ping_body
from classifier.rewrites.pipeline import Outgoing, rewrite, steps_for
from classifier.rewrites.shaping import Shaping
from classifier.rewrites.trimming import cut, strip_noise
from classifier.tables import Tables
from classifier.values import Unreadable
from scripts.simulator.agent import prose, text, tool
from tests.support.wire import MARK, MESSAGES, ask

BODY = rb"""{ "messages" : [{"role": "assistant", "content": [
    {"type": "thinking", "thinking": "caf\u00e9 \"cache_control\": {}", "signature": "a\/b=="},
    {"type": "tool_use", "input": {"cache_control": {"type": "ephemeral"}, "n": 1.50, "big": 123456789012345678901}}]},
  {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "cache_control" : @}]}]}],
  "system": [{"type": "text", "text": "s", "cache_control": #}],
  "tools": [{"name": "t", "input_schema": {"properties": {"cache_control": {"type": "string"}}}, "cache_control": @}],
  "cache_control": @ }"""


def rewritten(body, dialect, shape=None, ttl=None, histories=None):
    outgoing = Outgoing(Endpoint(dialect), MESSAGES, {}, body, Tables(), histories or Histories())
    result = rewrite(outgoing, steps_for(shape, ttl))
    return result[0] if result else body


def filled(plain, scoped):
    return BODY.replace(b"@", plain).replace(b"#", scoped)


def test_every_marker_changes_and_no_other_byte():
    original = filled(b'{ "type" : "ephemeral" }', b'{"scope": "global", "ttl": "5m", "type": "ephemeral"}')
    long = rewritten(original, anthropic, ttl="1h")
    assert long == filled(b'{"type":"ephemeral","ttl":"1h"}', b'{"scope": "global", "ttl": "1h", "type": "ephemeral"}')
    assert rewritten(long, anthropic, ttl="5m") == long.replace(b'"1h"', b'"5m"')
    assert rewritten(original, anthropic, ttl="5m") == original


@pytest.mark.parametrize("seed", range(10))
def test_each_turn_of_a_conversation_is_rewritten_in_place_however_it_is_spaced(seed):
    rng, histories, words = random.Random(seed), Histories(), []
    layout = rng.choice([{"separators": (",", ":")}, {}, {"indent": "\t", "separators": (" \r\n, ", " : ")}])
    for turn in range(12):
        words.append(rng.choice(["]", ", ", '"}', f"Turn {turn} "]))
        marked = {rng.randrange(len(words)), turn}
        marker = [{"cache_control": "@"} if index in marked else {} for index in range(len(words))]
        messages = [{"role": "user", "content": [text(it) | marker[at], text("")]} for at, it in enumerate(words)]
        template = json.dumps(ask(messages=messages), **layout).encode()
        sent = rewritten(template.replace(b'"@"', b'{"type":"ephemeral"}'), anthropic, ttl="1h", histories=histories)
        assert sent == template.replace(b'"@"', b'{"type":"ephemeral","ttl":"1h"}')


def test_a_body_that_repeats_a_key_is_left_alone():
    with pytest.raises(Unreadable, match="repeats a key"):
        rewritten(b'{"cache_control": 1, "a": 2, "cache_control": {"type": "ephemeral"}}', anthropic, ttl="1h")


def test_shaping_and_the_ttl_together_change_nothing_else():
    body = rb"""{"tools": [{"name": "a"}, {"name": "b", "cache_control": {"type": "x"}}], "n": 1.50,
        "messages": [{"role": "user", "content": "half \ud83d"}]}"""
    expected = body.replace(
        b'{"name": "a"}, {"name": "b", "cache_control": {"type": "x"}}',
        b'{"cache_control":{"type":"x","ttl":"1h"},"name":"a"}',
    )
    assert rewritten(body, anthropic, Shaping(drop_tools=("b",)), "1h") == expected


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        (converse, {"system": [{"text": "s"}, {"cachePoint": {"type": "default"}}], "messages": []}),
        (chat, {"messages": [{"role": "tool", "content": [text("r") | MARK]} | MARK]} | MARK),
    ],
)
def test_markers_in_other_dialects(dialect, body):
    after = dialect.read_request(json.loads(rewritten(json.dumps(body).encode(), dialect, ttl="1h")))
    assert [it.ttl for it in after.markers] == ["1h"] * len(dialect.read_request(body).markers) != []


def test_a_cut_keeps_the_head_and_the_tail_and_says_so():
    assert cut("a" * 500 + "z" * 500, 300) == "a" * 200 + "\n[cacheprof cut 700 characters here]\n" + "z" * 100
    assert cut("short", 300) == "short"


def test_noise_goes_and_failures_stay():
    log = "t.py::a \x1b[32mPASSED\x1b[0m\nok 2 - b\nnot ok 3 - c\n--- PASS: D\n  ✓ e\nt.py::f FAILED\n1 failed"
    assert strip_noise(log) == "not ok 3 - c\nt.py::f FAILED\n1 failed\n[cacheprof removed 4 passing tests]"
    assert strip_noise("ok 1 - prose that only looks like a test") == "ok 1 - prose that only looks like a test"


def shaped(body, shape):
    return json.loads(rewritten(json.dumps(body).encode(), anthropic, shape))


def test_a_dropped_tool_hands_on_its_marker_and_a_needed_one_stays():
    body = ask(tools=[tool("a"), tool("b"), tool("c") | MARK], tool_choice={"type": "tool", "name": "b"})
    assert shaped(body, Shaping(drop_tools=("b", "c")))["tools"] == [tool("a"), tool("b") | MARK]
    assert shaped(ask(tools=[tool("a")]), Shaping(drop_tools=("a",)))["tools"] == [tool("a")]


def test_images_and_the_users_own_words_are_never_cut():
    image = {"type": "image", "source": {"type": "base64", "data": "A" * 5000}}
    body = ask([{"type": "tool_result", "tool_use_id": "t", "content": [image]}, text("B" * 5000)])
    assert shaped(body, Shaping(cut_results=300)) == body


@pytest.mark.parametrize("seed", range(20))
def test_a_shaped_turn_is_a_prefix_of_the_next(seed):
    rng, hasher, earlier = random.Random(seed), Fingerprinter(b"key"), []
    shape = Shaping(drop_tools=tuple(rng.sample("abc", 2)), cut_results=rng.randint(300, 2000), strip_noise=True)
    body = ask(tools=[tool(name, 20) for name in "abc"])
    for turn in range(8):
        lines = rng.choices([prose(rng.randint(1, 300), turn), "\x1b[1mx\x1b[0m", "ok 1 - é", "t::a PASSED", ""], k=30)
        content = rng.choice([str, lambda it: [text(it)]])("\n".join(lines))
        result = {"type": "tool_result", "tool_use_id": str(turn), "content": content}
        body["messages"] += [{"role": "assistant", "content": "On it."}, {"role": "user", "content": [result | MARK]}]
        digests = [block.digest for block in hasher.blocks(anthropic.read_request(shaped(body, shape)).parts)]
        assert digests[: len(earlier)] == earlier
        assert len(json.dumps(shaped(body, shape))) < len(json.dumps(body))
        body["messages"][-1]["content"], earlier = [result], digests


@pytest.mark.parametrize(
    ("fields", "max_tokens"),
    [
        ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}, 0),
        ({"tool_choice": {"type": "any"}}, 1),
        ({"output_config": {"format": {}}}, 1),
        ({"thinking": {"type": "enabled", "budget_tokens": 2000}}, 2001),
    ],
)
def test_a_ping_is_the_cheapest_form_that_the_api_accepts(fields, max_tokens):
    body = ask(stream=True, **MARK, **fields)
    ping = ping_body(anthropic.read_request(body), MESSAGES)
    assert ping | {"stream": True} == body | {"max_tokens": max_tokens}
    assert ("stream" in ping) == bool(max_tokens)


def test_a_delta_cannot_be_pinged():
    assert ping_body(anthropic.read_request(ask(thread={"type": "continue"}, **MARK)), MESSAGES) is None


def test_a_result_in_the_providers_own_turn_is_never_cut():
    result = {"type": "mcp_tool_result", "tool_use_id": "a", "content": "x" * 1000}
    body = json.dumps({"messages": [{"role": "assistant", "content": [result]}]}).encode()
    assert rewritten(body, anthropic, Shaping(cut_results=300)) == body
