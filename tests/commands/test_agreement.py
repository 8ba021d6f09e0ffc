"""Every screen tells the same story."""

import json
import os
import subprocess
import time

import pytest

from ledger.ledger import Ledger
from ledger.queries.timeline import alive_before
from ledger.storage import inbox
from ledger.storage.state import state_file
from ledger.storage.version import version_of
from scripts.simulator.story import afternoon
from tests.support.live import BIN, ROOT
from tests.support.wire import MESSAGES, ask, message


def assert_status_is_the_report(lab, session):
    status, report = lab.json("status"), lab.json("report", "--session", session)
    assert (status["session_id"], status["cost_usd"]) == (session, pytest.approx(report["cost_usd"]))
    assert status["hit_rate"] == pytest.approx(report["hit_rate"])


def test_status_follows_the_ledger_through_every_change(lab, tmp_path):
    lab.now = time.time() - 30
    agent = lab.warm_agent(session="live")
    assert_status_is_the_report(lab, "live")
    agent.use("Edit", 100)
    assert_status_is_the_report(lab, "live")

    (tmp_path / "prices.yaml").write_text("prices: {'claude-*': {input: 100, output: 100}}")
    lab.cli("reprice", "--config", tmp_path / "prices.yaml")
    assert_status_is_the_report(lab, "live")
    lab.cli("prune", "--until", f"{lab.rows[1].started_at}+00:00", "--yes")
    assert_status_is_the_report(lab, "live")
    lab.record(MESSAGES, ask(), message(), source="capture", started_at=lab.now - 9e6, ended_at=lab.now - 9e6)
    lab.cli("import", ROOT / "flows/misses.mitm")
    assert_status_is_the_report(lab, "live")
    lab.recorder.close()
    state_file(lab.ledger).unlink()
    lab.recorder = type(lab)(lab.ledger).recorder
    assert_status_is_the_report(lab, "live")


def test_a_call_that_status_took_from_the_inbox_is_not_added_again(lab):
    lab.now = time.time() - 30
    lab.warm_agent(session="live")
    subprocess.run([BIN / "cacheprof", "status", "--ledger", lab.ledger], check=True)  # before the proxy has saved
    assert_status_is_the_report(lab, "live")


def test_why_misses_and_advise_give_one_fix_for_a_compaction(lab):
    agent = lab.warm_agent()
    agent.tools = []
    agent.aside("CRITICAL: Respond with TEXT ONLY.")
    [finding], [advice] = lab.json("misses")["findings"], lab.json("advise")["advice"]
    assert lab.json("why", lab.last.id)["fix"] == finding["fix"] == advice["fix"]
    assert "summary instruction" in finding["fix"]


@pytest.mark.parametrize(("model", "is_renewed"), [("claude-opus-5-5", True), ("claude-sonnet-5-5", False)])
def test_a_recap_renews_the_entry_only_if_it_read_it(lab, model, is_renewed):
    lab.now = time.time() - 400
    agent = lab.warm_agent()
    lab.wait(200)
    type(agent)(lab, agent.session, model, messages=agent.messages).aside("The user stepped away and is coming back.")
    assert (lab.json("status")["seconds_until_cold"] > 0) == lab.last.renewed_entry == is_renewed
    lab.wait(200)
    agent.ask("Back.")
    with Ledger(lab.ledger).calls() as calls:
        alive = alive_before(calls, [lab.last])[lab.last.id]
    assert (bool(alive), lab.last.miss_cause is None) == (is_renewed, is_renewed)


def test_advise_keeps_to_its_limit_in_json_too(lab):
    afternoon(lab)
    assert len(lab.json("advise", "-n", 1)["advice"]) == 1


@pytest.mark.parametrize("command", ["advise", "report --json", "status"])
def test_a_reader_that_leaves_early_gets_no_error(lab, command):
    afternoon(lab)
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [BIN / "cacheprof", *command.split(), "--ledger", lab.ledger]
    assert subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE).stderr == b""


@pytest.mark.parametrize("zone", ["XXX10", "<+14>-14", "EST5EDT,M3.2.0,M11.1.0", "Asia/Kathmandu"])
def test_days_and_since_agree_about_midnight(lab, zone):
    for _ in range(48):
        lab.record(MESSAGES, ask(), message())
        lab.wait(1800)

    def report(*arguments):
        command = [BIN / "cacheprof", "report", *arguments, "--json", "--ledger", lab.ledger]
        return json.loads(subprocess.check_output(command, env=os.environ | {"TZ": zone}))

    last_day = report("--by", "day")["groups"][-1]
    assert 0 < last_day["requests"] == report("--since", last_day["day"])["requests"] < 48


def test_status_counts_waiting_calls_once_and_writes_nothing(lab):
    agent = lab.warm_agent()
    lab.recorder.save()
    repeated = b"".join(path.read_bytes() for path in inbox.waiting(lab.ledger))
    lab.cli("report")
    agent.ask("More.")
    lab.recorder.inbox.append(repeated + b'{"torn')
    before = version_of(lab.ledger)
    status = lab.json("status")
    assert version_of(lab.ledger) == before
    assert status["cost_usd"] == pytest.approx(lab.provider.bill)
