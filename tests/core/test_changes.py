"""Changes to a request seen in the field, harmful and harmless, one case each."""

import pytest

from classifier.vocabulary import MISS_CAUSES
from scripts.simulator.agent import prose, text, tool
from tests.support.wire import MARK, THOUGHT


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
        "medium to low",
    ),
    "tool choice": (
        lambda a: a.options.update(tool_choice={"type": "any"}),
        "params_changed",
        "tool_choice",
        "auto to any",
    ),
    "thinking mode": (
        lambda a: a.options.update(thinking={"type": "disabled"}),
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
    assert row.miss_location.startswith(location) if location else row.miss_location is None
    assert detail in row.miss_detail
    assert row.lost_tokens == min(before.prompt_tokens, row.prompt_tokens) - row.cache_read_tokens
    paid = row.write_rate if row.cache_write_tokens else row.input_rate
    assert row.wasted_usd == pytest.approx(row.lost_tokens * (paid - row.read_rate) / 1e6, rel=0.02)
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
    "defaults made explicit": lambda body: body.update(
        tool_choice={"type": "auto"}, output_config={"effort": "medium"}, thinking={"type": "adaptive"}
    ),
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
