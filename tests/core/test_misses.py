"""Causes seen in the field, one test each, against a provider that obeys the cache rules."""

import json

import pytest

from classifier.vocabulary import MISS_CAUSES
from scripts.simulator.agent import prose, text, tool
from tests.support.wire import MARK, MESSAGES, ask, message, usage

THOUGHT = {"type": "thinking", "thinking": "Hmm.", "signature": "c2ln"}


def blocks(agent, index):
    return agent.messages[index]["content"]


def append(holder, key, more):
    holder[key] += more


def replace_in(holder, key, old, new):
    holder[key] = holder[key].replace(old, new)


def unmark_tail(body):
    body["messages"][-1]["content"][-1].pop("cache_control", None)


def reverse_keys(holder, key):
    holder[key] = dict(reversed(holder[key].items()))


def rich_agent(lab, **options):
    agent = lab.agent(**options)
    agent.system.append(
        "Date: 2027-01-02\nFolder: /work/shop\nScratch: 0b9d6a1e-4c1f-4b7a-9e55-3d2f8c7a6b10"
        "\nFiles changed: 4\nVersion: old"
    )
    agent.tools[0]["description"] += "\n- planner\n- reviewer\nEnd."
    agent.messages = [{"role": "user", "content": [text("<skills>a, b</skills>"), text("Fix the cart.")]}]
    agent.send()
    agent.use("Read", prose(4000, 1) + "\ncch=1a2b3 end")
    blocks(agent, 1).insert(0, THOUGHT)
    blocks(agent, 2).extend([text("<hook>lint passed</hook>\n"), {"type": "image", "source": {"data": "AAAA"}}])
    agent.use("Bash", 4000)
    agent.use("Read", 4000)
    assert lab.last.miss_cause is None
    return agent


def hoist_system_message(agent):
    agent.system.append(blocks(agent, 2).pop(1)["text"])


def move_hook_context(agent):
    agent.messages.insert(3, {"role": "system", "content": [blocks(agent, 2).pop(1)]})


TOOLS, SYSTEM, HISTORY = "tools_changed", "system_changed", "history_changed"
CHANGES = {
    "tool appears": (lambda a: a.tools.insert(1, tool("LSP")), TOOLS, "tools[1]", "(LSP) added"),
    "tool vanishes": (lambda a: a.tools.pop(1), TOOLS, "tools[1]", "(Edit) removed"),
    "last tool vanishes": (lambda a: a.tools.pop(), TOOLS, "tools[3]", "(Bash) removed"),
    "tool order": (lambda a: a.tools.reverse(), TOOLS, "tools[0]", "reordered"),
    "description grows": (
        lambda a: append(a.tools[3], "description", " More."),
        TOOLS,
        "tools[3].description",
        "(Bash) edited",
    ),
    "description relists": (
        lambda a: replace_in(a.tools[0], "description", "planner\n- reviewer", "reviewer\n- planner"),
        TOOLS,
        "tools[0].description",
        "line order",
    ),
    "schema key order": (
        lambda a: reverse_keys(a.tools[2], "input_schema"),
        TOOLS,
        "tools[2].input_schema",
        "key order",
    ),
    "git status": (
        lambda a: replace_in(a.system, 2, "changed: 4", "changed: 12"),
        SYSTEM,
        "system[2]",
        "line 4, offset 15: counter",
    ),
    "date": (lambda a: replace_in(a.system, 2, "01-02", "01-03"), SYSTEM, "system[2]", "line 1, offset 15: timestamp"),
    "date appended": (lambda a: append(a.system, 2, "\nIt is now 14:05."), SYSTEM, "system[2]", "timestamp"),
    "a cd that persists": (lambda a: replace_in(a.system, 2, "/shop", "/shop/web"), SYSTEM, "system[2]", "path"),
    "client upgraded": (
        lambda a: replace_in(a.system, 2, ": old", ": new"),
        SYSTEM,
        "system[2]",
        "line 5, offset 9: text",
    ),
    "identity line": (lambda a: replace_in(a.system, 0, "scripted", "embedded"), SYSTEM, "system[0]", "edited"),
    "session id in prompt": (lambda a: replace_in(a.system, 2, "0b9d6a1e", "77aa01fe"), SYSTEM, "system[2]", ": id"),
    "gateway hoists a message": (hoist_system_message, SYSTEM, "system[3]", "added"),
    "reminder moves": (
        lambda a: blocks(a, -1).append(blocks(a, 0).pop(0)),
        HISTORY,
        "messages[0].content[0]",
        "moved to messages[6]",
    ),
    "hook context reshaped": (move_hook_context, HISTORY, "messages[2].content[1]", "removed"),
    "trailing newline": (
        lambda a: replace_in(blocks(a, 2)[1], "text", "\n", ""),
        HISTORY,
        "messages[2].content[1]",
        "whitespace",
    ),
    "insert into history": (
        lambda a: a.messages.insert(3, {"role": "system", "content": "A nudge."}),
        HISTORY,
        "messages[3].content",
        "added",
    ),
    "reminder not persisted": (lambda a: blocks(a, 2).pop(1), HISTORY, "messages[2].content[1]", "removed"),
    "old image dropped": (
        lambda a: blocks(a, 2).pop(),
        HISTORY,
        "messages[3].content[0]",
        "messages[2].content[2] removed",
    ),
    "old output cleared": (
        lambda a: blocks(a, 2)[0].update(content="[cleared]"),
        HISTORY,
        "messages[2].content[0]",
        "(Read) edited",
    ),
    "proxy edits history": (
        lambda a: replace_in(blocks(a, 4)[0], "content", "cache ", ""),
        HISTORY,
        "messages[4].content[0]",
        "(Bash)",
    ),
    "thinking dropped": (lambda a: blocks(a, 1).pop(0), HISTORY, "messages[1].content[0]", "removed"),
    "hash restamped in content": (
        lambda a: replace_in(blocks(a, 2)[0], "content", "1a2b3", "9f8e7"),
        HISTORY,
        "messages[2]",
        ": id",
    ),
    "effort": (
        lambda a: a.options.update(output_config={"effort": "low"}),
        "params_changed",
        "output_config.effort",
        "high to low",
    ),
    "tool choice": (
        lambda a: a.options.update(tool_choice={"type": "any"}),
        "params_changed",
        "tool_choice",
        "auto to any",
    ),
    "thinking mode": (
        lambda a: a.options.update(thinking={"type": "adaptive"}),
        "params_changed",
        "thinking.type",
        "adaptive",
    ),
    "model": (lambda a: setattr(a, "model", "claude-sonnet-5-5"), "model_changed", "model", "to claude-sonnet-5-5"),
    "account": (lambda a: a.headers.update({"x-api-key": "other"}), "account_changed", None, "key"),
    "markers absent": (lambda a: setattr(a, "ttl", None), "breakpoints_missing", None, "no cache marker"),
    "marker stuck": (lambda a: setattr(a, "tamper", unmark_tail), "breakpoint_stuck", "system[2]", "stays at"),
    "lookback": (
        lambda a: blocks(a, -1).extend(text(f"Note {n}") for n in range(25)),
        "lookback_overflow",
        "messages[8].content[0]",
        "27 blocks behind",
    ),
    "idle": (lambda a: a.line.wait(600), "ttl_expired", None, "unused for 10.1m, and it lasts 5m"),
    "provider side": (lambda a: a.line.provider.cache.clear(), "unexplained", None, "probably the provider"),
}


@pytest.mark.parametrize("session", ["with ids", None])
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_named_placed_and_priced(lab, name, session):
    change, cause, location, detail = CHANGES[name]
    agent = rich_agent(lab, session=session)
    before = lab.last
    change(agent)
    agent.use("Edit", 100)
    row = lab.last
    assert (row.miss_cause, row.previous_id) == (cause, before.id)
    assert row.miss_also == (HISTORY if change is hoist_system_message else None)
    assert (row.miss_location or "").startswith(location or "")
    assert detail in row.miss_detail
    assert row.lost_tokens == min(before.prompt_tokens, row.prompt_tokens) - row.cache_read_tokens
    paid = row.write_rate if row.cache_write_tokens else row.input_rate
    assert row.wasted_usd == pytest.approx(row.lost_tokens * (paid - row.read_rate) / 1e6)
    assert cause in MISS_CAUSES


def spell_as_strings(body):
    for turn in body["messages"][:-1]:
        if [block["type"] for block in turn["content"]] == ["text"]:
            turn["content"] = turn["content"][0]["text"]


def billing_block(body):
    body["system"].insert(0, text(f"x-anthropic-billing-header: cch={len(body['messages'])};"))


def reorder_fields(body):
    body["tools"] = body.pop("tools")
    body["messages"][2]["content"][0] = dict(reversed(body["messages"][2]["content"][0].items()))


HARMLESS = {
    "billing block": billing_block,
    "marker moved": lambda body: body["tools"][-1].update(MARK),
    "string for a block": spell_as_strings,
    "deferred tool": lambda body: body["tools"].insert(1, tool("Late") | {"defer_loading": True}),
    "key order outside values": reorder_fields,
    "defaults made explicit": lambda body: body.update(tool_choice={"type": "auto"}, output_config={"effort": "high"}),
    "effort in a system message": lambda body: body["messages"].append(
        {"role": "system", "content": [], "output_config": {}}
    ),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_difference_is_never_blamed_for_an_eviction(lab, name):
    agent = lab.warm_agent()
    agent.ask("And then?")
    agent.tamper = HARMLESS[name]
    lab.provider.cache.clear()
    agent.use("Edit", 100)
    assert (lab.last.miss_cause, lab.last.prefix_change) == ("unexplained", None)


def test_a_change_that_still_hits_is_no_miss(lab):
    agent = lab.warm_agent()
    agent.ttl, agent.options = "1h", {"speed": "fast"}
    agent.use("Edit", 100)
    assert (lab.last.miss_cause, lab.last.lost_tokens, lab.last.wasted_usd) == (None, None, None)


def test_a_return_to_an_earlier_prefix_is_no_miss(lab):
    agent = lab.warm_agent()
    for model in ("claude-sonnet-5-5", agent.model):
        agent.model = model
        agent.use("Edit", 100)
    assert [row.miss_cause for row in lab.rows[-2:]] == ["model_changed", None]


@pytest.mark.parametrize(("sort", "generation"), [("idle user", 1), ("slow tool", 1), ("slow generation", 380)])
def test_expiry_counts_from_the_start_of_the_last_request(lab, sort, generation):
    lab.reply_seconds = generation
    agent = lab.agent(think_seconds=400)
    agent.ask("Go.")
    agent.use("Bash", 10) if sort == "slow tool" else agent.ask("Back.")
    assert (lab.last.miss_cause, lab.last.miss_sort) == ("ttl_expired", sort)


def test_a_fork_that_reads_the_entry_renews_it(lab):
    agent = lab.warm_agent(think_seconds=200)
    agent.aside("The user stepped away and is coming back.")
    lab.provider.cache.clear()
    agent.ask("Back.")
    assert (lab.last.miss_cause, lab.last.idle_seconds) == ("unexplained", 200)


@pytest.mark.parametrize("session", ["with ids", None])
def test_a_dropped_ttl_is_noticed_before_and_when_it_costs(lab, session):
    agent = lab.warm_agent(ttl="1h", session=session)
    agent.ttl = "5m"
    agent.use("Read", 5000)
    assert (lab.last.miss_cause, lab.last.dropped_features) == (None, "the 1h TTL")
    lab.wait(900)
    agent.ask("Back.")
    assert lab.last.miss_cause == "ttl_expired"


def test_the_cause_that_loses_most_decides_and_the_rest_are_listed(lab):
    agent = lab.warm_agent()
    agent.options, agent.system[0] = {"tool_choice": {"type": "any"}}, "Another identity."
    agent.use("Edit", 10)
    assert (lab.last.miss_cause, lab.last.miss_also) == ("system_changed", "params_changed")
    agent.tools.pop()
    lab.wait(900)
    agent.use("Edit", 10)
    assert (lab.last.miss_cause, lab.last.miss_also) == ("ttl_expired", "tools_changed")


def test_a_request_sent_before_the_reply_began_is_too_early(lab):
    lab.first_byte_seconds = lab.reply_seconds = 5
    agent = lab.agent(think_seconds=1)
    agent.ask("Go.")
    lab.provider.cache.clear()
    agent.send()
    assert lab.last.miss_cause == "too_early"


def test_a_compaction_with_its_own_prompt_loses_the_prefix(lab):
    agent = lab.warm_agent(headers={"user-agent": "opencode/1"})
    flattened = json.dumps(agent.messages)
    agent.tools, agent.system, agent.messages = [], ["You are a context summarization agent."], []
    agent.ask(flattened)
    assert (lab.last.kind, lab.last.miss_cause, lab.last.wasted_usd > 0) == ("compaction", "tools_changed", True)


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
