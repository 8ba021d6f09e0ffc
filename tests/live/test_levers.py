"""Each lever's predicted saving against what the simulator bills when the lever is on."""

import json
import time
from dataclasses import replace

import pytest

from scripts.simulator.agent import Agent, prose, text, tool
from scripts.simulator.provider import Provider, Response
from scripts.simulator.story import simulated
from scripts.simulator.turn import Answer
from tests.support.lab import query
from tests.support.live import lend_authority

TEST_LOG = "\n".join(f"tests/test_a.py::test_{n} \x1b[32mPASSED\x1b[0m" for n in range(150)) + "\n1 failed"
PINGS = "SELECT count(*) FROM requests WHERE kind = 'keepalive'"


def script(line):
    agent = Agent(line, tools=[tool(name) for name in ("Agent", "Edit", "Read", "Bash")] + [tool("Idle", 5000)])
    agent.ask("Fix the cart.")
    helper = agent.subagent("helper")
    helper.ask("Look around.")
    for _ in range(30):
        replace(helper, think_seconds=1).use("Read", 40)
    agent.use("Agent", 100)
    for pause in (100, 700, 1000, 20, 1300, 500, 900, 400):
        agent.use("Read", 3000)
        agent.use("Bash", TEST_LOG)
        agent.use("Edit", 50)
        line.wait(pause)
        agent.ask("Go on.")
    line.wait(2000)


def play(folder, ledger, story, provider=None, config="", **options):
    provider = provider or Provider()
    lend_authority(folder)
    (folder / "config.yaml").write_text(config)
    settings = {f"cacheprof_{name}": value for name, value in options.items()}
    with simulated(folder, ledger, provider, cacheprof_config=str(folder / "config.yaml"), **settings) as line:
        story(line)
    return provider.bill


@pytest.mark.parametrize(
    ("lever", "options", "prediction"),
    [
        ("ttl", {"ttl": "1h"}, "1h"),
        ("ttl", {"ttl": "auto"}, "best_per_kind"),
        ("keepwarm", {"keepwarm": True}, "keep_warm_5m"),
        ("shape", {"config": "shape: {drop_tools: [Idle]}"}, "drop_tools"),
        ("shape", {"config": "shape: {cut_results: 8000}"}, "cut_results"),
        ("shape", {"config": "shape: {strip_noise: true}"}, "strip_noise"),
    ],
)
def test_the_predicted_saving_is_the_real_one(tmp_path, lab, lever, options, prediction):
    lab.now = time.time() - 86_400
    script(lab)
    ledger, plain, whatif = lab.ledger, lab.provider.bill, lab.json("whatif")
    predicted = whatif["shaping_savings"][prediction] if lever == "shape" else plain - whatif["policies"][prediction]
    levered = play(tmp_path, ledger, script, tag="on", **options)
    assert plain - levered > 0.1
    assert predicted == pytest.approx(plain - levered, rel=0.01)
    report = lab.json("report", "--tag", "on")
    assert report["cost_usd"] == pytest.approx(levered)
    assert {it["lever"]: it["saved_usd"] for it in report["levers"]} == {
        lever: pytest.approx(plain - levered, rel=0.01)
    }
    assert query(ledger, "SELECT max(breakpoints_1h) FROM requests") == [(0,)]  # as the agent sent them


class Failing(Provider):
    def respond(self, path, headers, body):
        return Response(529, [b"{}"]) if self.served else super().respond(path, headers, body)


class Forgetful(Provider):
    def respond(self, path, headers, body):
        self.cache.clear()
        return super().respond(path, headers, body)


@pytest.mark.parametrize(
    ("setup", "agent", "pings"),
    [
        ({}, {}, 6),
        ({"config": "keep_warm: {max_pings: 2}"}, {}, 2),
        ({"config": "keep_warm: {max_usd: 0.0065}"}, {}, 3),
        ({"config": "keep_warm: {max_pings: 99}"}, {"model": "claude-sonnet-5"}, 11),
        ({}, {"options": {"thinking": {"type": "enabled", "budget_tokens": 7000}}}, 0),
        ({"provider": Failing}, {}, 1),
        ({"provider": Forgetful}, {}, 1),
        ({}, {"headers": {"authorization": "AWS4-HMAC-SHA256 Credential=x/"}}, 0),
        ({}, {"headers": {"user-agent": "pi/1"}}, 0),
        ({}, {"system": ["You are a file search specialist.", prose(9000, 1)]}, 0),
    ],
    ids=["default", "count", "dollars", "break-even", "budget", "error", "wrote", "signed", "pings itself", "subagent"],
)
def test_keep_warm_stops(tmp_path, ledger, setup, agent, pings):
    def one_turn(line):
        Agent(line, **{"tools": [], "system": [prose(10_000, 1)]} | agent).ask("Go.")
        line.wait(9000)

    play(tmp_path, ledger, one_turn, setup.get("provider", Provider)(), setup.get("config", ""), keepwarm=True)
    assert query(ledger, PINGS) == [(pings,)]


def test_the_dollar_cap_of_keep_warm_starts_afresh_after_a_day(tmp_path, ledger):
    def three_pauses(line):
        for pause in (3000, 86_400, 3000):
            Agent(line, tools=[], system=[prose(10_000, pause)]).ask("Go.")
            line.wait(pause)

    play(tmp_path, ledger, three_pauses, config="keep_warm: {max_usd: 0.0065}", keepwarm=True)
    pings_of_each = (
        "SELECT count(*) FILTER (kind = 'keepalive') FROM requests GROUP BY session_id ORDER BY min(started_at)"
    )
    assert query(ledger, pings_of_each) == [(3,), (0,), (3,)]


def test_keep_warm_forgets_a_conversation_that_was_cleared(tmp_path, ledger):
    def clear_three_times(line):
        for number in range(4):
            Agent(line, session=f"session-{number}", tools=[], system=[prose(10_000, 1)]).ask(f"Task {number}.")
        line.wait(3000)

    play(tmp_path, ledger, clear_three_times, keepwarm=True)
    assert query(ledger, "SELECT session_id FROM requests WHERE kind = 'keepalive'") == [("session-3",)] * 6


@pytest.mark.parametrize(("options", "is_shaped"), [({}, True), ({"thinking": {"type": "adaptive"}}, False)])
def test_shaping_never_breaks_a_turn_a_fork_or_a_resume_whose_thinking_is_bound(tmp_path, ledger, options, is_shaped):
    provider = Provider(lambda body: Answer(thinks=True))
    agent = Agent(None, options=options | {"stream": False})

    def converse(line, speaker):
        speaker.line = line
        speaker.messages.append({"role": "user", "content": [text("Go on.")]})
        speaker.messages.append({"role": "assistant", "content": json.loads(speaker.send())["content"]})

    def with_a_fork(line):
        converse(line, agent)
        converse(line, replace(agent, session="fork", messages=list(agent.messages)))

    play(tmp_path, ledger, with_a_fork, provider, "shape: {drop_tools: [Edit]}")
    play(tmp_path, ledger, lambda line: converse(line, agent), provider)  # with shaping switched off
    assert query(ledger, "SELECT status, rewrites IS NOT NULL FROM requests") == [(200, is_shaped)] * 3
    unshaped = {"model": agent.model, "max_tokens": 1, "messages": agent.messages}
    assert provider.respond("/v1/messages", {}, json.dumps(unshaped).encode()).status == 400
