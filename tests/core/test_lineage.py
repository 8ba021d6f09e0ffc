import json
import random
from copy import deepcopy
from dataclasses import replace

import pytest

from classifier.cache import memory
from scripts.simulator.agent import prose, text, tool
from tests.support.lab import query
from tests.support.wire import MARK, MESSAGES, message, sse, stream_events, usage

with_and_without_ids = pytest.mark.parametrize("session", ["s", None])


@with_and_without_ids
def test_parallel_subagents_with_one_system_prompt_keep_apart(lab, session):
    agent = lab.warm_agent(session=session)
    parent = lab.last
    helpers, ends = [agent.subagent(f"h{n}") for n in range(12)], {}
    for step in range(3):
        for number, helper in enumerate(helpers):
            helper.use("Read", 3000) if step else helper.ask(f"Task {number}")
            assert lab.last.previous_id == (ends[number].id if step else None)
            ends[number] = lab.last
    agent.use("Agent", 100)
    assert len({row.conversation_id for row in ends.values()}) == 12
    assert (lab.last.previous_id, lab.wasted) == (parent.id, 0)


@with_and_without_ids
@pytest.mark.parametrize("instruction", ["[SUGGESTION MODE: go]", "A fork that no rule knows."])
def test_the_turn_after_a_fork_continues_the_turn_before_it(lab, session, instruction):
    agent = lab.warm_agent(session=session)
    parent = lab.last
    agent.aside(instruction)
    assert lab.last.previous_id == parent.id
    agent.ask("Next.")
    assert (lab.last.previous_id, lab.last.conversation_id) == (parent.id, parent.conversation_id)


@pytest.mark.parametrize("turns", [1, 3])
def test_no_ids_and_the_first_message_changed(lab, turns):
    agent = lab.agent(session=None)
    agent.ask("It is 14:05.\n" + prose(4000, "first"))
    for _ in range(turns - 1):
        agent.use("Read", 500)
    before = lab.last
    agent.messages[0]["content"][0]["text"] = agent.messages[0]["content"][0]["text"].replace("14:05", "14:06")
    agent.use("Read", 500)
    assert (lab.last.previous_id, lab.last.miss_cause, lab.last.miss_sort) == (
        before.id,
        "history_changed",
        "timestamp",
    )


@with_and_without_ids
def test_a_rewind_and_a_compaction_waste_nothing(lab, session):
    agent = lab.warm_agent(session=session, think_seconds=100)
    for _ in range(9):
        agent.use("Read", 3000)
    del agent.messages[5:]
    agent.ask("Try another way. " + prose(3000, "again"))
    assert lab.last.miss_cause == "rewound"
    agent.compact()
    assert (lab.last.miss_cause, lab.wasted) == ("compacted", 0)
    assert len({row.conversation_id for row in lab.rows}) == 1


def test_a_retry_continues_the_attempt_that_reached_the_cache(lab):
    agent = lab.warm_agent()
    sent = []
    agent.tamper = sent.append
    agent.use("Read", 3000)
    headers, good = {"x-claude-code-session-id": agent.session, "x-api-key": "none"}, lab.last
    refused = lab.record(MESSAGES, sent[0], b"{}", headers, status=529)
    cut = lab.record(MESSAGES, sent[0], sse(stream_events(usage(0, good.prompt_tokens))[:1]), headers)
    agent.send()
    assert [row.previous_id for row in (refused, cut, lab.last)] == [good.id, good.id, cut.id]
    assert lab.wasted == 0


def test_a_forked_session_starts_a_conversation_from_its_parent(lab):
    agent = lab.warm_agent()
    parent = lab.last
    replace(agent, session="fork", messages=deepcopy(agent.messages)).ask("Branch.")
    assert (lab.last.previous_id, lab.last.conversation_id) == (parent.id, lab.last.id)


@with_and_without_ids
def test_the_same_script_run_again_later_is_a_cold_start(lab, session):
    lab.warm_agent(session=session)
    lab.wait(86_400)
    lab.warm_agent(session=session and "another")
    assert [row.miss_cause for row in lab.rows] == ["cold_start", None, None] * 2


def test_thread_deltas_are_rebuilt_into_the_whole_prompt(lab):
    agent = lab.agent(options={"thread": {"type": "create"}})
    agent.ask("Go.")

    def delta():
        thread = {"type": "continue", "previous_message_id": lab.last.response_id}
        messages = [{"role": "user", "content": [text(prose(3000, len(lab.rows))) | MARK]}]
        body = {"model": agent.model, "max_tokens": 9, "thread": thread, "messages": messages}
        lab.send(MESSAGES, agent.headers | {"x-claude-code-session-id": agent.session}, body)

    delta()
    lab.restart()
    lab.wait(900)
    delta()
    assert [(row.previous_id, row.miss_cause) for row in lab.rows[1:]] == [
        (lab.rows[0].id, None),
        (lab.rows[1].id, "ttl_expired"),
    ]
    assert sum(pair["change"] == "same" for pair in lab.json("why", lab.last.id)["blocks"]) == 8


@with_and_without_ids
def test_a_resume_in_a_new_proxy_is_explained_to_the_line(lab, session):
    agent = lab.agent(session=session)
    agent.system.append("Folder: shop\nToday is 2027-01-02")
    agent.ask("Go.")
    agent.use("Read", 3000)
    before = lab.last
    lab.restart()
    agent.system[2] = "Folder: shop\nToday is 2027-01-03"
    agent.ask("Resume.")
    assert (lab.last.previous_id, lab.last.session_id) == (before.id, before.session_id)
    assert lab.last.miss_detail == "system[2] edited at line 2: timestamp"


def test_memory_is_bounded_and_idle_conversations_outlive_old_turns(lab, monkeypatch):
    monkeypatch.setattr(memory, "MAX_TRACES", 12)
    idle = lab.warm_agent()
    end = lab.last
    for _ in range(8):
        lab.warm_agent()
    idle.ask("Back.")
    assert lab.last.previous_id == end.id
    assert len(lab.recorder._analyst._lineage.memory._traces) == 12


def test_storage_grows_with_new_content_even_when_the_prefix_keeps_changing(lab):
    agent = lab.agent()
    agent.ask("Go.")
    for step in range(40):
        agent.system[0] = f"Step {step}"
        agent.use("Read", 20)
    assert query(lab.ledger, "SELECT sum(len(blocks)) FROM prompts") == [(7 + 40 * 3,)]
    paths = [pair["after"]["path"] for pair in lab.json("why", lab.last.id)["blocks"]]
    assert paths[6:] == [f"messages[{n}].content[0]" for n in range(81)]


def test_server_tools_do_not_make_the_next_turn_look_like_a_miss(lab):
    agent, sent = lab.agent(), []
    agent.tamper = sent.append
    agent.ask("Search.")
    size, headers = lab.last.prompt_tokens, {"x-claude-code-session-id": "other"}
    searched = usage(40_000, size, server_tool_use={"web_search_requests": 3})
    lab.record(MESSAGES, sent[0], message(searched), headers)
    longer = json.loads(json.dumps(sent[0]))
    longer["messages"] += [
        {"role": "assistant", "content": prose(20_000, "found")},
        {"role": "user", "content": "More."},
    ]
    assert lab.record(MESSAGES, longer, message(usage(0, size, 20_000)), headers).miss_cause is None


def edit_history(agent, rng):
    agent.messages[2]["content"][0]["content"] += f" {rng.random()}"


FAULTS = {
    "ttl_expired": lambda agent, rng: agent.line.wait(rng.randint(400, 4000)),
    "model_changed": lambda agent, rng: setattr(agent, "model", f"claude-opus-5-5-{rng.randint(10**7, 10**8)}"),
    "account_changed": lambda agent, rng: setattr(agent, "headers", agent.headers | {"x-api-key": str(rng.random())}),
    "tools_changed": lambda agent, rng: agent.tools.insert(rng.randrange(4), tool(f"t{rng.random()}", 20)),
    "system_changed": lambda agent, rng: agent.system.insert(rng.randrange(2), str(rng.random())),
    "params_changed": lambda agent, rng: agent.options.update(tool_choice={"type": "tool", "name": str(rng.random())}),
    "history_changed": edit_history,
}


@with_and_without_ids
@pytest.mark.parametrize("seed", range(8))
def test_random_faults_in_interleaved_conversations_are_each_found(lab, seed, session):
    rng, ends = random.Random(seed), {}
    agents = [lab.agent(session=session and f"s{n % 2}", think_seconds=1) for n in range(5)]
    for number, agent in enumerate(agents):
        agent.ask(f"Task {number}")
        agent.use("Read", 2500)
        agent.use("Read", 2500)
        ends[number] = lab.last
    for _ in range(40):
        number = rng.randrange(len(agents))
        injected = set(rng.sample(sorted(FAULTS), rng.choice([0, 0, 1, 2])))
        for fault in sorted(injected):
            FAULTS[fault](agents[number], rng)
        if lab.now - ends[number].started > 300:  # one conversation's pause is a pause for all
            injected.add("ttl_expired")
        agents[number].use("Bash", 200)
        row = lab.last
        assert row.previous_id == ends[number].id
        assert {row.miss_cause, *(row.miss_also or "").split(", ")} - {None, ""} == injected
        assert row.miss_cause == next((fault for fault in FAULTS if fault in injected), None)
        ends[number] = row


def test_a_sliding_window_is_an_edit_and_not_a_compaction(lab):
    agent = lab.warm_agent()
    for _ in range(6):
        agent.use("Read", 3000)
    del agent.messages[:-5]
    agent.use("Read", 100)
    assert (lab.last.miss_cause, lab.last.miss_sort, lab.wasted > 0) == ("history_changed", "removed", True)


@pytest.mark.parametrize("first", ["stable", "stamped"])
@pytest.mark.parametrize("second", ["stable", "stamped", "other prompt", "other model", "other key"])
def test_two_runs_of_one_script_with_canned_replies_keep_apart(lab, first, second):
    for variant in (first, second):
        messages, previous = [], None
        for turn in range(5):
            messages.append({"role": "user", "content": f"Question {turn}. {prose(2000, 'question')}"})
            tail = {"stamped": f"Now: 12:0{turn}", "other prompt": "Be brief."}.get(variant, "")
            body = {
                "model": "claude-opus-5-5" if variant == "other model" else "claude-sonnet-5-5",
                "max_tokens": 10,
                "system": prose(20_000, "system") + tail,
                "messages": messages,
                "cache_control": {"type": "ephemeral"},
            }
            lab.send(MESSAGES, {"x-api-key": "b" if variant == "other key" else "a"}, body)
            assert lab.last.previous_id == previous
            previous = lab.last.id
            messages.append({"role": "assistant", "content": "ok"})
            lab.wait(5)
