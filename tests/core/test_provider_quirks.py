"""Misses that depend on a provider's or a model's own rules."""

import json

import pytest

from scripts.simulator.agent import prose, text
from tests.support.wire import MARK, MESSAGES, THOUGHT, ask, message, usage


def two_turns(lab, first=None, second=None, counts=None, path=MESSAGES, headers=({}, {}), reply=None):
    """For provider quirks that the simulator lacks: the second turn reads nothing."""
    opening = ask([text("Go.") | MARK], system=[text(prose(5000, "s")) | MARK]) | (first or {})
    later = [{"role": "assistant", "content": "Done."}, {"role": "user", "content": [text("Next.") | MARK]}]
    lab.record(path, opening, message(counts or usage(write=5000)), headers[0])
    lab.wait(10)
    following = opening | {"messages": opening["messages"] + later}
    following = second(following) if second else following
    return lab.record(path, following, message(counts or usage(write=5010), **reply or {}), headers[1])


@pytest.mark.parametrize(("host", "cause"), [("gateway.test", "system_changed"), ("api.anthropic.com", "unexplained")])
def test_the_billing_block_counts_only_where_it_is_not_stripped(lab, host, cause):
    def billed(hash_):
        return {"system": [text(f"x-anthropic-billing-header: cch={hash_};"), text("s") | MARK]}

    lab.host = host
    assert two_turns(lab, billed(1), lambda body: body | billed(2)).miss_cause == cause


def test_top_level_key_order_counts_on_vertex(lab):
    lab.host, path = "aiplatform.googleapis.com", "/v1/publishers/anthropic/models/claude-sonnet-5-5:rawPredict"
    row = two_turns(lab, second=lambda body: dict(reversed(body.items())), path=path)
    assert (row.miss_cause, row.miss_sort) == ("params_changed", "key order")


def test_a_prompt_below_the_models_minimum(lab):
    row = two_turns(lab, {"model": "claude-haiku-4-5"}, counts=usage(3000))
    assert (row.miss_cause, row.miss_detail) == ("below_minimum", "3,000 tokens; this model caches from 4,096")


@pytest.mark.parametrize(
    ("model", "cause"), [("claude-fable-5-1", "history_changed"), ("claude-opus-5-5", "unexplained")]
)
def test_a_marked_system_message_respelled_as_a_string(lab, model, cause):
    def respell(body):
        return body | {"messages": [body["messages"][0], {"role": "system", "content": "Note."}, *body["messages"][2:]]}

    messages = [{"role": "user", "content": "Go."}, {"role": "system", "content": [text("Note.") | MARK]}]
    row = two_turns(lab, {"model": model, "messages": messages}, respell)
    assert row.miss_cause == cause
    assert "system message" in row.miss_detail or "string and block" in row.miss_detail


def test_old_thinking_may_be_left_out_where_the_model_strips_it(lab):
    def forget(body):
        return body | {
            "messages": [body["messages"][0], {"role": "assistant", "content": "Hm."}, *body["messages"][2:]]
        }

    turns = [("user", "Go."), ("assistant", [THOUGHT, text("Hm.")]), ("user", [text("Well?") | MARK])]
    first = {"model": "claude-sonnet-4-5", "messages": [{"role": role, "content": it} for role, it in turns]}
    assert two_turns(lab, first, forget).prefix_change is None


def test_effort_is_part_of_the_identity_only_on_some_models(lab):
    row = two_turns(lab, {"model": "claude-fable-5-1"}, lambda body: body | {"output_config": {"effort": "low"}})
    assert row.miss_cause == "unexplained"


@pytest.mark.parametrize(
    ("headers", "second", "sort"),
    [
        (({"anthropic-beta": "prompt-caching-scope-2026-01-05,other"}, {}), None, "beta"),
        (({}, {}), lambda body: json.loads(json.dumps(body).replace('"ephemeral"', '"ephemeral", "ttl": "1h"')), "ttl"),
        (({}, {}), lambda body: body | {"speed": "fast"}, "speed"),
    ],
)
def test_other_changes_of_parameters(lab, headers, second, sort):
    row = two_turns(lab, second=second, headers=headers)
    assert (row.miss_cause, row.miss_sort) == ("params_changed", sort)


def test_a_renewed_token_does_not_hide_the_real_cause(lab):
    tokens = [{"authorization": f"Bearer sk-ant-oat{n}"} for n in (1, 2)]
    row = two_turns(lab, second=lambda body: body | {"system": [text("Changed.") | MARK]}, headers=tokens)
    assert (row.miss_cause, row.miss_also) == ("system_changed", None)


@pytest.mark.parametrize(
    ("reason", "agrees"), [("model_changed", True), ("tools_changed", False), ("unavailable", None)]
)
def test_the_providers_own_diagnosis_is_set_against_ours(lab, reason, agrees):
    reply = {"diagnostics": {"cache_miss_reason": {"type": reason}}}
    row = two_turns(lab, second=lambda body: body | {"model": "claude-opus-5-5"}, reply=reply)
    assert (row.provider_miss_reason, row.provider_agrees) == (reason, agrees)
