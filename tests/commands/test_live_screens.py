"""Quota in `status` and `quota`, and who is who in `top`."""

import json
import os
import subprocess
import time

import pytest

from ledger.storage.state import state_file
from scripts.proxy.runs import Run
from scripts.simulator.turn import Answer
from tests.support.lab import cli, squeezed
from tests.support.wire import MESSAGES, ask, message

HOUR, DAY = 3600, 86_400


def reading(lab, ago, session="a", **windows):
    """A call of `ago` seconds back. Each window is (used, seconds from now to its reset), as in `_5h=(0.1, 60)`."""
    lab.now, headers = time.time() - ago, {}
    for name, (used, reset) in windows.items():
        prefix = f"anthropic-ratelimit-unified-{name.lstrip('_')}"
        headers |= {f"{prefix}-utilization": str(used), f"{prefix}-reset": str(int(time.time() + reset))}
    lab.record(MESSAGES, ask(), message(), {"x-claude-code-session-id": session}, response_headers=headers)


def test_status_shows_each_open_window_also_after_its_totals_are_rebuilt(lab):
    reading(lab, 60, _5h=(0.42, HOUR), _7d=(0.91, 2 * DAY), _7d_old=(0.5, -10))
    expected = "| 5h 42%, 7d 91% (resets in 2d) |"
    assert expected in lab.cli("status").output
    reading(lab, 90, _5h=(0.40, HOUR))  # a slow reply, recorded late
    assert expected in lab.cli("status").output
    state_file(lab.ledger).unlink()
    assert expected in cli("status", "--ledger", lab.ledger).output


def test_status_takes_the_use_from_another_terminal_but_not_from_another_account(lab):
    reading(lab, 900, "idle", _5h=(0.9, -300), _7d=(0.2, DAY))
    reading(lab, 60, "busy", _5h=(0.05, 4 * HOUR), _7d=(0.3, DAY))
    reading(lab, 30, "other account", _5h=(0.7, 4 * HOUR), _7d=(0.7, 3 * DAY))
    assert "| 5h 5%, 7d 30% |" in lab.cli("status", "--session", "idle").output


@pytest.mark.parametrize(
    ("headers", "shown"),
    [
        ({"x-codex-primary-used-percent": "40", "x-codex-primary-window-minutes": "300"}, ["5h 40%"]),
        ({"x-codex-primary-used-percent": "40", "x-codex-primary-window-minutes": "1"}, []),
        ({"x-ratelimit-limit-tokens": "1000", "x-ratelimit-remaining-tokens": "750"}, []),
        ({"anthropic-ratelimit-unified-5h-utilization": "nan"}, []),
    ],
)
def test_status_shows_only_a_subscriptions_window_that_can_still_be_open(lab, headers, shown):
    lab.now = time.time() - 100
    lab.record(MESSAGES, ask(), message(), response_headers=headers)
    assert lab.cli("status").output.split(" | ")[3:-1] == shown


def test_quota_says_when_a_window_runs_out_at_the_last_hours_rate(lab):
    for ago, used in ((2 * HOUR, 0.05), (1800, 0.4), (900, 0.5), (10, 0.6)):
        reading(lab, ago, _5h=(used, 2 * HOUR))
    [window] = lab.json("quota")["windows"]
    assert window["forecast"]["used_per_hour"] == pytest.approx(0.4, rel=0.02)
    assert "at this rate runs out in ~" in squeezed(lab.cli("quota").output)
    assert lab.json("quota", "--until", "5m")["windows"][0]["forecast"] is None


def test_a_week_is_judged_on_a_days_use_and_may_last(lab):
    for ago, used in ((20 * HOUR, 0.1), (1800, 0.15), (10, 0.2)):
        reading(lab, ago, _7d=(used, 40 * HOUR))
    assert "lasts, with ~40% used at the reset (0.5% an hour for 20h)" in squeezed(lab.cli("quota").output)


@pytest.mark.parametrize(
    ("readings", "outlook"),
    [
        pytest.param([(60, 0.1, HOUR), (10, 0.2, HOUR)], "unknown", id="too brief"),
        pytest.param([(900, 0.1, HOUR), (10, 0.11, HOUR)], "unknown", id="mere rounding"),
        pytest.param([(3 * HOUR, 0.1, HOUR), (2 * HOUR, 0.8, HOUR)], "unknown", id="idle"),
        pytest.param([(900, 0.1, -600), (10, 0.2, 4 * HOUR)], "unknown", id="across a reset"),
        pytest.param([(900, 0.5, HOUR), (10, 1.0, HOUR)], "used up", id="used up"),
        pytest.param([(900, 0.5, -60), (100, 0.9, -60)], "has reset", id="reset since"),
    ],
)
def test_quota_forecasts_nothing_without_a_rate(lab, readings, outlook):
    for ago, used, reset in readings:
        reading(lab, ago, _5h=(used, reset))
    assert lab.json("quota")["windows"][0]["forecast"] is None
    assert outlook in lab.cli("quota").output


def top_rows(lab):
    return [squeezed(row) for row in lab.cli("top").output.split("\n\n")[0].splitlines()[1:]]


def start_subagent(parent, name):
    subagent = parent.subagent(name)
    subagent.headers["x-claude-code-agent-type"] = "Explore"
    subagent.ask(f"Look at {name}.")
    return subagent


def test_top_tells_terminals_and_subagents_apart_and_stops_counting_for_one_that_has_answered(lab):
    lab.now = time.time() - 100
    lab.restart(project="shop")
    lab.provider.decide = lambda body: Answer(tool="Read")
    parent = lab.warm_agent(session="019a0000-1")
    lab.agent(session="019a0000-2").ask("Another terminal.")
    subagents = [start_subagent(parent, name) for name in ("a111", "a222", "a333")]
    lab.provider.decide = lambda body: Answer("Found it.")
    subagents[0].use("Read", 100)
    rows = top_rows(lab)
    assert [row.partition(" opus")[0] for row in rows] == [
        "019a0000-1 shop",
        "└ a222 Explore",
        "└ a333 Explore",
        "└ a111 Explore",
        "019a0000-2 shop",
    ]
    assert ["done" in row for row in rows] == [False, False, False, True, False]
    lab.provider.decide = lambda body: Answer(tool="Read")
    subagents[0].ask("One more thing.")
    assert "done" not in lab.cli("top").output


def test_top_stops_counting_for_an_agent_that_has_exited_and_not_for_one_that_awaits_its_user(lab):
    lab.now = time.time() - 100
    with subprocess.Popen(["true"]) as exited:
        exited.wait()
    for name, pid in (("exited", exited.pid), ("waiting", os.getpid()), ("unknown", None)):
        if pid:
            Run(name, pid, pid, None, None, None).save()
        lab.restart(run_id=name)
        lab.agent(session=name).ask("Hello.")
    finished = {it["session_id"]: it["is_finished"] for it in lab.json("top")["conversations"]}
    assert finished == {"exited": True, "waiting": False, "unknown": False}


def test_finished_subagents_do_not_crowd_out_a_live_terminal(lab):
    lab.now = time.time() - 200
    lab.agent(session="quiet").ask("Hello.")
    parent = lab.warm_agent(session="busy")
    for number in range(12):
        start_subagent(parent, f"a{number:03}")
    shown = json.loads(lab.cli("top", "--json").stdout)["conversations"]
    assert [it["session_id"] for it in shown if not it["is_finished"]] == ["busy", "quiet"]


def test_top_goes_on_beside_a_damaged_ledger(lab):
    lab.now = time.time() - 100
    parent = lab.warm_agent()
    lab.cli("top")
    start_subagent(parent, "a111")
    lab.ledger.write_bytes(b"not a ledger" * 1000)
    assert "└ a111 Explore" in lab.cli("top").output


@pytest.mark.parametrize("session", ["same", "new"])
def test_status_shows_the_refusal_that_says_the_quota_is_used_up(lab, session):
    reading(lab, 60, "same", _5h=(0.9, HOUR))
    lab.cli("status")
    window = "anthropic-ratelimit-unified-5h"
    used_up = lab.last.rate_limits | {f"{window}-utilization": "1.0"}
    lab.wait(20)
    sent = {"user-agent": "claude-cli/2", "x-claude-code-session-id": session}
    lab.record(MESSAGES, ask(), {"type": "error", "error": {}}, sent, status=429, response_headers=used_up)
    assert "5h 100%" in lab.cli("status").output
