"""The request that a route gets, and the reply that the agent gets back."""

import copy
import json
import random
from contextlib import nullcontext

import pytest

from classifier.dialects import anthropic
from classifier.framing import events
from classifier.routing.normalise import as_chat, normalised, wanted_schema
from classifier.routing.replies import accepted, as_stream
from classifier.routing.routes import Fallback, Route, route_for
from classifier.values import Identity, Rewrite, Routing
from ledger.config import load_config
from ledger.errors import UserError
from scripts.simulator.agent import text
from tests.support.lab import cli
from tests.support.local_server import faults_in, write_routes
from tests.support.wire import MARK, MESSAGES, ask, message, usage

ROUTE = Route(when={"kind": "subagent"}, url="http://127.0.0.1:1", model="small", context_tokens=8000)
TITLE = {"type": "object", "required": ["title"]}


def tool(name, **more):
    return {"name": name, "description": name, "input_schema": {"type": "object", "required": ["path"]}} | more


def said(role, *blocks):
    return {"role": role, "content": list(blocks)}


def use(name="Read", call_id="a", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def result(*blocks, call_id="a"):
    return {"type": "tool_result", "tool_use_id": call_id, "content": list(blocks)}


def request(*messages, turn=0, **fields):
    return {
        "model": "claude-opus-5-5",
        "max_tokens": 128_000,
        "system": [text(f"x-anthropic-billing-header: cch={turn}"), text("Search.") | MARK],
        "tools": [tool("Read") | MARK, tool("Later", defer_loading=True), tool("Never", defer_loading=True)],
        "messages": [{"role": "user", "content": "Look."}, *messages],
        "metadata": {"user_id": "account-1"},
        "thinking": {"type": "adaptive"},
        "diagnostics": {"previous_message_id": f"msg_{turn}"},
        "thread": {"type": "create"},
    } | fields


def test_all_that_a_server_would_drop_becomes_plain_text_and_plain_tools():
    addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("New") | MARK}}
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "Read"}}
    body = request(
        said("system", text("Be brief."), addition),
        said("assistant", {"type": "thinking", "thinking": "Hm.", "signature": "s"}, use()),
        said("user", result({"type": "tool_reference", "tool_name": "Later"}), text("Loaded.") | MARK),
        said("system", removal),
    )
    before = copy.deepcopy(body)
    loaded = "The tool Later is now available.\n\nLoaded.\n\nThe tool Read is no longer available."
    assert normalised(body, ROUTE) == {
        "model": "small",
        "max_tokens": 2000,
        "system": "Search.",
        "tools": [tool("New"), tool("Later")],
        "messages": [
            said("user", text("Look.\n\nBe brief.\n\nThe tool New is now available.")),
            said("assistant", use()),
            said("user", {"type": "tool_result", "tool_use_id": "a", "content": loaded}),
        ],
    }
    assert body == before


@pytest.mark.parametrize("seed", range(20))
def test_each_turn_starts_with_the_bytes_of_the_last(seed):
    rng, history, last = random.Random(seed), [], ""
    for turn in range(8):
        marked = copy.deepcopy(history)
        if marked:
            marked[-1]["content"][-1] |= MARK
        local = normalised(request(*marked, turn=turn), ROUTE)
        assert not list(faults_in(local))
        assert json.dumps(local).startswith(last)
        last = json.dumps(local).removesuffix("]}")
        calls = [f"{turn}-{it}" for it in range(rng.randrange(3))]
        history += [
            said("assistant", text("On it."), *(use(call_id=it) for it in calls)),
            said("user", *(result(text("x" * rng.randrange(50)), call_id=it) for it in calls), text("Go on.")),
            *[said("system", text("A reminder."))] * rng.randrange(2),
        ]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (request(tools=[{"type": "web_search_20250305", "name": "web_search"}]), "server_tool"),
        (request(mcp_servers=[{"name": "a"}]), "server_tool"),
        (request(said("assistant", {"type": "server_tool_use"})), "server_tool"),
        (request(said("user", {"type": "document"})), "media"),
        (request(said("assistant", use()), said("user", result({"type": "image"}))), "media"),
        (request(said("user", text("word " * 4000))), "too_long"),
        (request(thread={"type": "continue", "previous_message_id": "msg_1"}), "thread"),
    ],
)
def test_a_call_that_needs_more_stays_with_the_provider(body, reason):
    with pytest.raises(Fallback) as caught:
        normalised(body, ROUTE)
    assert caught.value.reason == reason


def test_a_schema_is_asked_for_in_a_way_that_servers_enforce():
    body = request(tools=[], output_config={"format": {"type": "json_schema", "schema": TITLE}})
    chat = as_chat(normalised(body, ROUTE), wanted_schema(body))
    assert chat["response_format"]["json_schema"]["schema"] == TITLE
    assert [it["role"] for it in chat["messages"]] == ["system", "user"]


def judged(*blocks, schema=None, history=(), **fields):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 90, "output_tokens": 7}
    message = {"id": "msg_1", "content": list(blocks), "stop_reason": "end_turn", "usage": usage} | fields
    return accepted(anthropic.read_reply([message]), normalised(request(*history), ROUTE), schema, "u")


def test_the_agent_gets_a_reply_that_the_provider_will_accept_as_history():
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": ""}
    calls = [use(call_id=it, path="x") for it in ("a", "functions.Read:0", "b", "b")]
    message = judged(thinking, text("\n"), *calls, history=[said("assistant", use()), said("user", result())])
    assert [it["id"] for it in message["content"]] == ["toolu_u_0", "toolu_u_1", "b", "toolu_u_3"]
    assert (message["id"], message["model"], message["stop_reason"]) == ("routed_u", "small", "tool_use")
    streamed = anthropic.read_reply(events(as_stream(message)))
    assert (streamed.complete, streamed.usage.read, streamed.usage.output) == (True, 90, 7)
    assert [(it.name, it.text) for it in streamed.passages()] == [("Read", '{"path":"x"}')] * 4
    assert judged(text('```json\n{"title": "A"}\n```'), schema=TITLE)["content"] == [text('{"title": "A"}')]


@pytest.mark.parametrize(
    ("blocks", "fields", "reason"),
    [
        ([text("Half")], {"stop_reason": "max_tokens"}, "cut"),
        ([], {"error": {"message": "No."}}, "error"),
        ([text(" ")], {}, "unusable"),
        ([text("I cannot.")], {"stop_reason": "refusal"}, "unusable"),
        ([text("<tool_call>")], {"stop_reason": "tool_use"}, "unusable"),
        ([use("Never", path="x")], {}, "unusable"),
        ([use(wrong="x")], {}, "unusable"),
        ([use() | {"input": '{"path": '}], {}, "unusable"),
        ([use(path="x"), use(None, "b", path="x")], {}, "unusable"),
        ([text("A title")], {"schema": TITLE}, "unusable"),
        ([text('{"name": "A"}')], {"schema": TITLE}, "unusable"),
    ],
)
def test_a_reply_that_the_agent_could_not_use_is_refused(blocks, fields, reason):
    with pytest.raises(Fallback) as caught:
        judged(*blocks, **fields)
    assert caught.value.reason == reason


@pytest.mark.parametrize(
    ("when", "why"),
    [
        ({"kind": "main"}, "main cannot be routed: the main conversation would lose its cache"),
        ({"kind": "permission_check"}, "it decides what the agent is allowed to do"),
        ({"kind": "compaction"}, "it carries the main conversation"),
        ({"agent_type": "fork"}, "a fork cannot be routed"),
        ({"harness": "claude-code"}, "needs a kind"),
        ({"kind": "title", "agent_type": "Explore"}, "only a subagent"),
    ],
)
def test_the_config_refuses_what_is_unsafe_and_says_why(tmp_path, when, why):
    with pytest.raises(UserError, match=f"line 1: routes.0.when: .*{why}"):
        load_config(write_routes(tmp_path / "config.yaml", "127.0.0.1:8080", when))


@pytest.mark.parametrize("url", ["localhost:8080", "http://localhost:8080/", " http://localhost:8080/v1/messages"])
def test_the_first_route_that_matches_wins_however_its_url_is_typed(tmp_path, url):
    whens = {"agent_type": "explore", "harness": "claude-code"}, {"kind": "subagent"}
    routes = load_config(write_routes(tmp_path / "config.yaml", url, *whens)).routes
    assert routes[0].url == "http://localhost:8080"
    calls = [("claude-code", "subagent", "Explore"), ("pi", "subagent", "Explore"), ("claude-code", "subagent", "fork")]
    found = [route_for(Identity(harness, kind, "", agent_type), routes) for harness, kind, agent_type in calls]
    assert found == [routes[0], routes[1], None]


@pytest.mark.parametrize(
    ("counted", "is_cut"), [(4096, True), (2050, True), (2500, True), (5000, False), (9000, False)]
)
def test_a_prompt_that_the_server_cut_in_silence_is_noticed(counted, is_cut):
    local = normalised(request(said("user", text("word " * 8000))), ROUTE.model_copy(update={"context_tokens": 60_000}))
    reply = anthropic.read_reply([{"content": [text("Done.")], "usage": {"input_tokens": counted}}])
    with pytest.raises(Fallback, match=f"only {counted:,} tokens") if is_cut else nullcontext():
        assert accepted(reply, local, None, "u")["content"] == [text("Done.")]


def test_a_harness_that_could_never_match_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"'claude' is not one of .*claude-code"):
        load_config(write_routes(tmp_path / "config.yaml", "localhost:1", {"kind": "title", "harness": "claude"}))


@pytest.mark.parametrize(
    ("host", "model", "cost", "is_avoided_known"),
    [("127.0.0.1", "small", 0, True), ("127.0.0.1", "claude-haiku-4-5", 1, True), ("llm.example", "odd", None, False)],
)
def test_a_route_that_charges_is_not_taken_for_free(lab, host, model, cost, is_avoided_known):
    routed = Rewrite(("route",), routing=Routing(host, model, 1))
    row = lab.record(MESSAGES, ask(), message(usage(uncached=1_000_000, output=0)), rewrite=routed)
    assert (row.cost_usd, lab.json("report")["routing"]["avoided_usd"] is not None) == (cost, is_avoided_known)


def test_a_route_is_read_as_people_type_it_and_a_pasted_key_is_never_repeated(tmp_path):
    path = tmp_path / "config.yaml"
    [route] = load_config(write_routes(path, "localhost:1", context_tokens="60k", api_key_env="${MY_KEY}")).routes
    assert (route.context_tokens, route.api_key_env) == (60_000, "MY_KEY")
    for mistake in ({"api_key": "gsk_SECRET"}, {"api_key_env": "sk-SECRET"}, {"api_key_env": "gsk_SECRET"}):
        said = cli("doctor", "--config", write_routes(path, "localhost:1", **mistake), status=1).output
        assert ("api_key_env" in said, "SECRET" in said) == (True, False)
