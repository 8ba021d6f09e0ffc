"""Prompts, subagents and their parents: from headers where agents send them, and from content otherwise."""

import json
from dataclasses import replace

from scripts.simulator.turn import Answer
from tests.commands.test_transfer import reply_line, write_lines
from tests.support.lab import cli, query
from tests.support.wire import MESSAGES, ask, message, usage


def delegate(lab, agent, task):
    lab.provider.decide = lambda body: Answer(tool="Agent", arguments={"description": "Look", "prompt": task})
    agent.use("Read", 100)
    lab.provider.decide = lambda body: Answer()
    return lab.last


def test_a_prompt_covers_its_tool_loop_its_retries_and_its_side_calls(lab):
    agent = lab.warm_agent()
    agent.send()
    agent.aside("[SUGGESTION MODE: go]")
    agent.compact()
    agent.ask("[SYSTEM NOTIFICATION - NOT USER INPUT] A task ended.")
    first = list(lab.rows)
    agent.ask("Now the checkout.")
    agent.send()
    assert {row.user_prompt_id for row in first} == {first[0].id}
    assert [row.user_prompt_id for row in lab.rows[-2:]] == [lab.rows[-2].id] * 2


def test_subagents_find_the_call_that_worded_their_task_whatever_the_order(lab):
    agent = lab.warm_agent(session=None)
    parents = [delegate(lab, agent, task) for task in ("Find the cart.", "Find the coupon.")]
    agent.ask("Meanwhile, something else.")
    for name, parent in zip(("cart", "coupon"), parents, strict=True):
        helper = agent.subagent(name)
        helper.ask(f"Find the {name}.")
        helper.use("Read", 100)
        places = {(it.parent_request_id, it.user_prompt_id, it.agent_id) for it in lab.rows[-2:]}
        assert places == {(parent.id, lab.rows[0].id, lab.rows[-2].id)}


def test_headers_come_first(lab):
    agent = lab.agent()
    agent.headers |= {"x-claude-code-prompt-id": "p1"}
    agent.ask("Go.")
    parent = delegate(lab, agent, "Reworded by the agent.")
    agent.subagent("a7").ask("Look.")
    assert [(it.user_prompt_id, it.agent_id, it.parent_request_id) for it in lab.rows] == [
        *[("p1", None, None)] * 2,
        ("p1", "a7", parent.id),
    ]
    replace(agent, session="other").subagent("a8").ask("Look.")
    assert lab.last.parent_request_id is None


def test_the_host_the_requested_model_and_each_blocks_call_are_kept(lab):
    lab.record(MESSAGES, ask(model="sonnet"), message(model="claude-sonnet-5-5"), host="gateway.test")
    assert (lab.last.host, lab.last.requested_model, lab.last.model) == ("gateway.test", "sonnet", "claude-sonnet-5-5")
    agent = lab.warm_agent()
    calls = "SELECT it.type, it.call_id FROM (SELECT unnest(blocks) AS it FROM prompts) WHERE it.call_id IS NOT NULL"
    last_call = agent.messages[-1]["content"][0]["tool_use_id"]
    assert query(lab.ledger, calls)[-2:] == [("tool_use", last_call), ("tool_result", last_call)]


def test_a_transcripts_subagent_finds_its_parent_in_either_order(tmp_path):
    def user(second, **fields):
        return {"type": "user", "timestamp": f"2027-01-02T09:00:0{second}Z", "sessionId": "s"} | fields

    result = user(5, sourceToolAssistantUUID="u1", toolUseResult={"agentId": "a", "content": ["x"]})
    main = [user(0, uuid="typed"), reply_line("m1", 1, usage(), uuid="u1"), result, reply_line("m2", 6, usage())]
    files = [
        write_lines(tmp_path / "s.jsonl", main),
        write_lines(tmp_path / "agent-a.jsonl", [reply_line("m3", 3, usage(), isSidechain=True, agentId="a")]),
    ]
    for order in (1, -1):
        ledger = tmp_path / f"{order}.duckdb"
        for file in files[::order]:
            assert not json.loads(cli("import", file, "--json", "--ledger", ledger).stdout)["problems"]
        rows = query(ledger, "SELECT id, user_prompt_id, agent_id, parent_request_id FROM requests ORDER BY started_at")
        assert [row[1:] for row in rows] == [("typed", None, None), ("typed", "a", rows[0][0]), ("typed", None, None)]
