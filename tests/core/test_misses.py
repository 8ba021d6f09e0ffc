"""What counts as a miss, and which cause decides, against a provider that obeys the cache rules."""

import json

import pytest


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
