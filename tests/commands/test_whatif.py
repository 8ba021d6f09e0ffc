import pytest

from scripts.simulator.agent import prose, text
from tests.support.lab import squeezed
from tests.support.wire import MARK, MESSAGES, ask, message, usage


def published_example(lab, pause_before=None, timestamp=False, model="claude-sonnet-5-5"):
    """60 requests. Request i has a prompt of 30,000 + 2,500 i tokens, and 400 tokens of output."""
    messages = []
    for i in range(1, 61):
        lab.wait(1200 if i == pause_before else 30)
        prompt = 30_000 + 2500 * i
        read = 0 if timestamp or i in (1, pause_before) else prompt - 2500
        system = [text(f"It is 10:{i - 1:02}." if timestamp else "Be brief.") | MARK]
        body = ask(
            model=model, system=system, messages=[*messages, {"role": "user", "content": [text(f"Q{i}") | MARK]}]
        )
        lab.record(MESSAGES, body, message(usage(0, read, prompt - read, 400)))
        messages += [{"role": "user", "content": f"Q{i}"}, {"role": "assistant", "content": f"A{i}"}]
    return lab.json("whatif")


@pytest.mark.parametrize(
    ("case", "actual", "expected"),
    [
        ({}, 1.31, {"no_cache": 12.99, "5m": 1.31}),
        ({"timestamp": True}, 16.18, {"no_cache": 12.99, "5m": 16.18, "misses_fixed": 1.31}),
        ({"pause_before": 41}, 1.62, {"5m": 1.62, "1h": 1.58}),
        ({"pause_before": 20}, 1.50, {"5m": 1.50, "1h": 1.58}),
    ],
)
def test_the_published_example_to_the_cent(lab, case, actual, expected):
    result = published_example(lab, **case)
    assert round(result["actual_usd"], 2) == round(result["replayed_usd"], 2) == actual
    assert {name: round(result["policies"][name], 2) for name in expected} == expected


@pytest.mark.parametrize(
    ("model", "share"), [("claude-sonnet-5-5", 0.625), ("claude-fable-5-1", 0.612), ("claude-sonnet-5", 0.652)]
)
def test_break_even_comes_from_the_prices(lab, model, share):
    result = published_example(lab, pause_before=41, model=model)
    assert round(result["break_even_share"], 3) == share
    assert result["pause_share"] == pytest.approx(130_000 / 180_000)
    assert [gap["requests"] for gap in result["idle_gaps"]] == [58, 0, 0, 1, 0]


def test_the_recommendation_names_the_agents_own_setting(lab):
    agent = lab.warm_agent(think_seconds=2400)
    helper = agent.subagent("h")
    helper.think_seconds = 5
    helper.ask("Look.")
    helper.use("Read", 9000)
    result = lab.json("whatif")
    assert result["best_ttls"] == {"claude-code": {"main": "1h", "subagent": "5m"}}
    assert result["recommendation"]["policy"] == "1h_main"
    assert '"promptCacheTtl": "1h"' in squeezed(lab.cli("whatif").output)


def test_a_busy_session_is_told_to_keep_five_minutes(lab):
    lab.warm_agent()
    assert "Keep your cache policy" in lab.cli("whatif").output


def test_a_busy_session_on_1h_is_told_to_go_back_only_on_enough_evidence(lab):
    agent = lab.warm_agent(ttl="1h", think_seconds=120)
    assert lab.json("whatif")["recommendation"] is None
    for _ in range(30):
        agent.use("Read", 1000)
    assert lab.json("whatif")["recommendation"]["policy"] == "5m"


@pytest.mark.parametrize(("recorded", "replayed"), [("5m", "1h"), ("1h", "5m")])
def test_a_replay_matches_a_real_run_with_prefixes_shared_between_sessions(lab, recorded, replayed):
    def day(ttl, key):
        start = lab.provider.bill
        for number, pause in enumerate([0, 100, 1000, 5000, 200]):
            lab.wait(pause)
            agent = lab.agent(ttl=ttl, headers={"x-api-key": key})
            agent.ask(f"Task {number}")
            agent.use("Read", 3000)
            lab.wait(pause)
            agent.use("Read", 3000)
        return lab.provider.bill - start

    day(recorded, "first")
    predicted = lab.json("whatif")["policies"][replayed]
    assert predicted == pytest.approx(day(replayed, "second"), rel=0.002)


def test_an_edit_is_priced_as_reads_saved_against_the_tail_written_again(lab):
    lab.warm_agent(model="claude-sonnet-5-5")
    edit = lab.json("whatif", "--remove", 10_000, "--tail", 50_000, "--turns", 20)["edit"]
    assert (edit["reads_saved_usd"], edit["rewrite_usd"]) == pytest.approx((0.02, 0.12))
    assert edit["break_even_turns"] == 120
    assert "loses $0.10" in lab.cli("whatif", "--remove", 10_000, "--tail", 50_000).output


def test_compare_prices_in_a_head_start_from_another_run(lab):
    for tag in ("cold", "warm"):
        lab.restart(tag=tag)
        agent = lab.agent()
        for name in ("a", "b"):  # the second reads the first one's prefix, which is the arm's own doing
            agent.subagent(name).ask(f"{tag} {name}")
        agent.ask(f"Task {tag}")
        agent.use("Read", 3000)
    cold, warm = lab.json("compare", "cold", "warm").values()
    assert (cold["started_warm"], warm["started_warm"]) == (False, True)
    assert warm["cost_usd"] < 0.7 * cold["cost_usd"]
    assert warm["cold_cost_usd"] == pytest.approx(cold["cold_cost_usd"], rel=0.002)
    assert "another run had cached" in squeezed(lab.cli("compare", "cold", "warm").output)
    assert "No tag or session" in lab.cli("compare", "cold", "nope", status=2).stderr


def rewind(agent):
    del agent.messages[-4:]


def clear_a_result(agent):
    agent.messages[-3]["content"][0]["content"] = "[cleared]"


@pytest.mark.parametrize("then", [rewind, clear_a_result, lambda agent: agent.aside("[SUGGESTION MODE: go]")])
def test_a_replay_matches_a_real_run_when_a_pause_comes_with_a_change(lab, then):
    def session(ttl):
        start, agent = lab.provider.bill, lab.warm_agent(ttl=ttl, headers={"x-api-key": ttl})
        for _ in range(3):
            agent.use("Read", 4000)
        lab.wait(1200)
        then(agent)
        agent.ask("Back.")
        return lab.provider.bill - start

    session("5m")
    assert lab.last.miss_cause == "ttl_expired"
    assert lab.json("whatif")["policies"]["1h"] == pytest.approx(session("1h"), rel=0.005)


def test_whatif_shows_what_could_be_routed_and_how_much_of_it_would_fit(lab):
    parent = lab.warm_agent()
    for result_tokens in (1000, 1000, 1000, 40_000):
        explorer = parent.subagent("Explore")
        explorer.ask("Look.")
        explorer.use("Read", result_tokens)
    spent = sum(row.cost_usd for row in lab.rows if row.kind == "subagent")
    [found] = lab.json("whatif", "--context-tokens", 32_000, "--context-tokens", 64_000)["routable"]
    assert (found["agent_type"], found["conversations"], found["cost_usd"]) == ("Explore", 4, pytest.approx(spent))
    assert found["fits"] == {"32000": 0.75, "64000": 1}
    assert "subagent Explore" in lab.cli("whatif").output


def a_day_of_pauses(lab, marker):
    """Forty calls, each of which an hour's TTL would keep warm."""
    lab.now += 7200
    body = ask([text(prose(20_000, lab.now)) | marker], model="claude-sonnet-5")
    for turn in range(40):
        lab.send(MESSAGES, {"user-agent": "claude-cli/2", "x-claude-code-session-id": str(marker)}, body)
        body["messages"][-1]["content"][0].pop("cache_control")
        body["messages"] += [
            {"role": "assistant", "content": "Done."},
            {"role": "user", "content": [text(f"Step {turn}") | marker]},
        ]
        lab.wait(3000)


def test_a_ttl_that_the_user_has_moved_to_is_not_recommended(lab):
    a_day_of_pauses(lab, MARK)
    assert lab.json("whatif")["recommendation"]["setting"] == 'Set `"promptCacheTtl": "1h"` in settings.json.'
    a_day_of_pauses(lab, {"cache_control": {"type": "ephemeral", "ttl": "1h"}})
    result = lab.json("whatif")
    assert result["policies"]["1h"] < 0.5 * result["actual_usd"]
    assert (result["recommendation"], result["judged_since"][:10]) == (None, "2027-01-03")
    assert "ttl" not in [it["rule"] for it in lab.json("advise")["advice"]]


@pytest.mark.parametrize(("user_agent", "is_pinged"), [("claude-cli/2", True), ("pi/1", False)])
def test_keep_warm_is_priced_only_for_an_agent_that_it_would_ping(lab, user_agent, is_pinged):
    agent = lab.warm_agent(headers={"user-agent": user_agent})
    lab.wait(700)
    agent.ask("Back.")
    policies = lab.json("whatif")["policies"]
    assert (policies["keep_warm_5m"] != policies["5m"]) == is_pinged


@pytest.mark.parametrize(("options", "is_shaped"), [({}, True), ({"thinking": {"type": "adaptive"}}, False)])
def test_shaping_saves_nothing_in_a_session_that_it_must_leave_alone(lab, options, is_shaped):
    lab.warm_agent(options=options).use("Read", 9000)
    savings = lab.json("whatif")["shaping_savings"]
    assert (savings["cut_results"] > 0, savings["drop_tools"] > 0) == (is_shaped, is_shaped)
    assert lab.json("advise")["context"]["long_results_usd"] > 0


def test_tokens_that_an_automatic_cache_let_expire_were_at_stake(lab):
    lab.host, messages = "api.openai.com", [{"role": "user", "content": prose(9000, 1)}]
    for pause in (0, 4000):
        lab.wait(pause)
        lab.send("/v1/chat/completions", {}, {"model": "gpt-5.5", "messages": messages})
        messages += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "More."}]
    assert (lab.last.miss_cause, "may last only" in lab.last.miss_detail) == ("ttl_expired", True)
    assert lab.json("whatif")["idle_gaps"][-1]["tokens"] == lab.last.lost_tokens > 8000
