"""Causes that only a reply, a model's name or a tool's name shows."""

import json

import pytest

from classifier.dialects import anthropic
from classifier.rewrites.ttl import with_ttl
from scripts.simulator.agent import prose, text
from tests.support.wire import MARK, MESSAGES, ask, message, usage

LONG = prose(10_000, 0)
TURNS = [{"role": role, "content": words} for role, words in (("user", LONG), ("assistant", "A"), ("user", "B"))]


def openai_reply(field, prompt, **fields):
    return {"usage": {f"{field}_tokens": prompt, f"{field}_tokens_details": {"cached_tokens": 0}}, **fields}


@pytest.mark.parametrize(
    ("tool", "seconds", "sort"),
    [
        ("AskUserQuestion", 900, "idle user"),
        ("ExitPlanMode", 900, "idle user"),
        ("Edit", 900, "idle user"),
        ("Bash", 500, "slow tool"),
        ("Bash", 9000, "idle user"),
    ],
)
def test_who_was_waited_for(lab, tool, seconds, sort):
    agent = lab.warm_agent()
    lab.wait(seconds)
    agent.use(tool, 10)
    assert (lab.last.miss_cause, lab.last.miss_sort) == ("ttl_expired", sort)


def test_an_edit_that_the_reply_reports(lab):
    edits = {"applied_edits": [{"type": "clear_tool_uses_20250919"}]}
    for count, fields in ((1, {}), (3, {"context_management": edits})):
        lab.record(MESSAGES, ask(messages=TURNS[:count]) | MARK, message(usage(write=10_000), **fields))
        lab.wait(5)
    assert (lab.last.miss_cause, lab.last.miss_sort) == ("history_changed", "server edit")


def test_a_router_that_changes_its_host(lab):
    for count, host in ((1, "Azure"), (3, "OpenAI")):
        body = {"model": "openai/gpt-5.4", "messages": TURNS[:count]}
        reply = openai_reply("prompt", 10_000, provider=host, choices=[{"message": {}}])
        lab.record("/api/v1/chat/completions", body, reply, host="openrouter.ai")
        lab.wait(5)
    assert (lab.last.miss_cause, lab.last.miss_detail) == (
        "account_changed",
        "the router moved it from Azure to OpenAI",
    )


@pytest.mark.parametrize("named", ["conv_1", {"id": "conv_1"}])
def test_a_conversation_that_openai_holds_is_followed_across_a_restart(lab, named):
    for instructions in ("Be brief.", "Be kind."):
        body = {"model": "gpt-5.5", "conversation": named, "instructions": instructions, "input": instructions + LONG}
        lab.record("/v1/responses", body, openai_reply("input", 10_000, output=[]), host="api.openai.com")
        lab.wait(5)
        lab.restart()
    assert (lab.last.miss_cause, lab.last.previous_id) == ("system_changed", lab.rows[0].id)


def test_search_results_are_no_lost_prompt(lab):
    reply = openai_reply("input", 9000, output=[{"type": "web_search_call"}])
    for _ in range(2):
        lab.record("/v1/responses", {"model": "gpt-5.5", "input": "Weather?"}, reply, host="api.openai.com")
        lab.wait(5)
    assert lab.wasted == 0


def test_a_bedrock_profile_needs_markers(lab):
    path = "/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aapplication-inference-profile%2Fa/converse"
    for count in (1, 3):
        messages = [{"role": it["role"], "content": [{"text": it["content"]}]} for it in TURNS[:count]]
        lab.record(path, {"messages": messages}, {"usage": {"inputTokens": 10_000, "cacheReadInputTokens": 0}})
        lab.wait(5)
    assert lab.last.miss_cause == "breakpoints_missing"


DOCUMENT = {"type": "document", "source": {"type": "content", "content": [text("d") | MARK]}}


@pytest.mark.parametrize(
    "block",
    [
        {"type": "tool_result", "content": [DOCUMENT]},
        {"type": "tool_result", "content": [{"type": "search_result", "content": [text("s") | MARK]}]},
        {"type": "web_fetch_tool_result", "content": {"type": "web_fetch_result", "content": DOCUMENT | MARK}},
        {"type": "tool_addition", "tool": {"definition": {"name": "a"} | MARK}},
    ],
)
def test_the_ttl_lever_reaches_nested_markers(block):
    rewritten = json.dumps(with_ttl(anthropic.read_request(ask([block, text("t") | MARK])), "1h"))
    assert rewritten.count('"ttl": "1h"') == rewritten.count("cache_control") > 1
