import pytest

from ledger.ledger import Ledger
from scripts.simulator.agent import prose, text, tool
from tests.support.wire import MARK, MESSAGES, ask, message, usage


def advice(lab):
    return {it["rule"]: it for it in lab.json("advise")["advice"]}


def test_it_is_quiet_on_a_healthy_session(lab):
    agent = lab.warm_agent()
    for name in ("Edit", "Agent", "Bash") * 6:
        agent.use(name, 900)
    agent.aside("[SUGGESTION MODE: go]")
    agent.compact()
    assert lab.cli("advise").output == "Nothing to fix.\n"
    assert lab.cli("misses").output == "No cache miss was found.\n"


def test_volatile_text_and_unstable_tools_are_ranked_by_dollars(lab):
    agent = lab.warm_agent()
    agent.tools.reverse()
    agent.use("Edit", 10)
    for minute in range(10, 15):
        agent.system[0] = f"It is 14:{minute}."
        agent.use("Edit", 10)
    first, *rest = lab.json("advise")["advice"]
    assert (first["title"], first["evidence"][:8]) == ("Volatile text sits above a breakpoint", "5 misses")
    assert "Sort the tools" in {it["rule"]: it for it in rest}["tools_changed"]["fix"]
    assert sum(it["usd"] for it in [first, *rest]) == pytest.approx(lab.wasted)


@pytest.mark.parametrize(("harness", "setting"), [("Aider", "--cache-prompts"), ("Other", "top level")])
def test_the_fix_is_in_the_agents_own_terms(lab, harness, setting):
    lab.warm_agent(ttl=None, session=None, headers={"x-title": harness})
    assert setting in advice(lab)["breakpoints_missing"]["fix"]


@pytest.mark.parametrize(
    ("marked", "ttl", "fault"), [(3, "5m", "more than four markers"), (1, "1h", "a 1h marker after a 5m marker")]
)
def test_markers_that_the_api_refuses(lab, marked, ttl, fault):
    agent = lab.agent(ttl=ttl)
    for definition in agent.tools[:marked]:
        definition.update(MARK)
    agent.ask("Go.")
    assert advice(lab)["markers"]["evidence"] == f"1 request had {fault}; 1 failed"


def test_a_beta_header_that_disappears(lab):
    agent = lab.warm_agent(headers={"anthropic-beta": "extended-cache-ttl-2025-04-11"})
    agent.headers = {}
    agent.use("Edit", 10)
    assert "extended-cache-ttl-2025-04-11 vanished" in advice(lab)["dropped"]["evidence"]


def test_frequent_polls_on_a_large_prefix(lab):
    agent = lab.warm_agent(think_seconds=90)
    for _ in range(10):
        agent.ask("Anything new?")
    assert advice(lab)["polling"]["evidence"].startswith("10 calls, one every 1.5m")


def test_a_compaction_that_does_not_reuse_the_prefix(lab):
    agent = lab.warm_agent()
    agent.tools = []
    agent.aside("CRITICAL: Respond with TEXT ONLY.")
    assert list(advice(lab)) == ["compaction"]


@pytest.mark.parametrize(("volatile", "rule"), [(True, "system_changed"), (False, "breakpoints_missing")])
def test_sessions_that_never_share_their_prefix(lab, volatile, rule):
    for number in range(4):
        system = [f"Request 2027-01-02 10:0{number * volatile}", prose(5000, "rules")]
        lab.agent(system=system, ttl="5m" if volatile else None, session=None).ask(f"Question {number}")
    found = advice(lab)[rule]
    assert (found["evidence"][:8], found["usd"]) == ("3 misses", pytest.approx(lab.wasted))


def test_waste_with_no_known_cause_is_still_advice(lab):
    agent = lab.warm_agent()
    lab.provider.cache.clear()
    agent.use("Edit", 10)
    assert advice(lab)["unexplained"]["usd"] == lab.wasted > 0


@pytest.mark.parametrize(("prefix", "remedy"), [("mcp__a__", "/mcp"), ("", "--disallowedTools")])
def test_idle_tools_are_removed_in_their_own_way_and_between_sessions(lab, prefix, remedy):
    agent = lab.agent(tools=[tool("Read", 10), *(tool(f"{prefix}T{number}", 3000) for number in range(9))])
    agent.ask("Go.")
    for _ in range(12):
        agent.use("Read", 10)
    fix = advice(lab)["unused_servers" if prefix else "unused_tools"]["fix"]
    assert (remedy in fix, "mcp" in fix, "next session" in fix) == (True, bool(prefix), True)


def test_one_outlying_count_does_not_inflate_a_tool(lab):
    for tokens in (1500, 120_000):
        lab.record(MESSAGES, ask(str(tokens), tools=[tool("Idle", 1400)]), message(usage(tokens)))
    assert lab.json("advise")["context"]["unused_tools"][0]["tokens"] < 6000


def test_what_fills_the_context_adds_up_to_the_prompt_bill(lab):
    agent = lab.agent(tools=[tool("Read"), tool("Bash"), tool("mcp__idle__a", 40_000)], system=["Be brief."])
    agent.messages = [{"role": "user", "content": [text("Go.")]}]
    for name, size in [("Read", 30_000), ("Bash", 100)] * 6:
        agent.use(name, size)
    result = lab.json("advise")
    assert {"large_results", "unused_servers"} <= {it["rule"] for it in result["advice"]}
    assert [it["name"] for it in result["context"]["unused_tools"]] == ["mcp__idle__a"]
    assert result["context"]["parts"][0]["name"] == "Read"
    prompt_bill = lab.provider.bill - 12 * 400 * 20e-6
    assert sum(part["cost_usd"] for part in result["context"]["parts"]) == pytest.approx(prompt_bill, rel=0.002)


def test_each_agent_is_told_what_its_own_setting_would_save(lab):
    for _ in range(2):
        agent = lab.warm_agent()
        for size in [60_000] * 5 + [10] * 60:
            agent.use("Read", size)
        lab.wait(7200)
    lab.recorder.save()
    with Ledger(lab.ledger).writing() as db:
        db.execute("UPDATE requests SET harness = 'codex' WHERE session_id = ?", [lab.last.session_id])

    def compacting(*filters):
        return {(it["fix"], it["usd"]) for it in lab.json("advise", *filters)["advice"] if it["rule"] == "compact_at"}

    assert len(compacting()) == 2
    assert compacting() == compacting("--harness", "codex") | compacting("--harness", "claude-code")
