import csv
import io
import json
import os
import re
import subprocess
import time

import pytest

from classifier.values import Rewrite, Routing
from scripts.cli import COMMANDS, main
from scripts.simulator.agent import tool
from scripts.simulator.story import afternoon
from tests.support.lab import cli, query, squeezed
from tests.support.live import BIN, holding
from tests.support.wire import MESSAGES, ask, message, usage

HOSTILE = "=cmd|[bold]\x1b]0;owned\x07\x1b[2J\u202e</script><img src=x onerror=alert(1)>"
SCREENS = ["report", "turns", "misses", "advise", "whatif", "quota", "top", "status"]


def test_the_hit_rate_is_weighted_by_tokens_and_leaves_out_the_unreported(lab):
    lab.record(MESSAGES, ask("a"), message(usage(100, 850, 0)))
    lab.record(MESSAGES, ask("b"), message(usage(0, 0, 50)))
    lab.record("/v1/chat/completions", {"model": "gpt-5.5"}, {"usage": {"prompt_tokens": 9000}})
    assert lab.json("report")["hit_rate"] == 0.85


def test_the_report_leads_with_the_waste_and_equals_the_providers_bill(lab):
    afternoon(lab)
    report = lab.json("report")
    assert (report["cost_usd"], report["wasted_usd"]) == pytest.approx((lab.provider.bill, lab.wasted))
    assert report["unasked_usd"] == pytest.approx(sum(row.cost_usd for row in lab.rows if row.kind != "main"))
    assert lab.cli("report").output.startswith(f"Wasted ${lab.wasted:.2f}")
    for by in ("session", "model", "day", "project", "harness", "tag", "user"):
        groups = lab.json("report", "--by", by)["groups"]
        assert sum(group["cost_usd"] for group in groups) == pytest.approx(lab.provider.bill)


def test_repeats_of_one_cause_and_place_are_one_finding(lab):
    afternoon(lab)
    found = lab.json("misses")["findings"]
    assert {(it["cause"], it["requests"]) for it in found} == {
        ("ttl_expired", 2),
        ("system_changed", 2),
        ("tools_changed", 1),
    }
    assert [it["wasted_usd"] for it in found] == sorted((it["wasted_usd"] for it in found), reverse=True)
    assert "MISS tools_changed" in lab.cli("turns").output


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        ("--session alp", 3),
        ("--project shop", 3),
        ("--tag x'y", 3),
        ("--harness pi", 1),
        ("--since 2027-01-03", 1),
        ("--until 2027-01-02", 3),
        ("--since 2027-01-02T10:00:10+01:00 --until 2027-01-02T09:01", 1),
        ("--tag none", 0),
    ],
)
def test_filters(lab, arguments, count):
    lab.restart(project="shop", tag="x'y")
    lab.warm_agent(session="alpha")
    lab.restart()
    lab.wait(86_400)
    lab.record(MESSAGES, ask(), message(), {"user-agent": "pi/1"})
    assert len(lab.json("turns", *arguments.split())) == lab.json("report", *arguments.split())["requests"] == count


def test_days_are_the_users_own(lab):
    lab.record(MESSAGES, ask(), message())
    lab.recorder.save()
    command = [BIN / "cacheprof", "report", "--by", "day", "--json", "--ledger", lab.ledger]
    report = json.loads(subprocess.check_output(command, env=os.environ | {"TZ": "Pacific/Honolulu"}))
    assert report["groups"][0]["day"] == "2027-01-01"


@pytest.mark.parametrize("screen", SCREENS)
def test_an_empty_ledger_says_so(ledger, screen):
    assert "yet" in cli(screen, "--ledger", ledger).output
    json.loads(cli(screen, "--json", "--ledger", ledger).stdout)


def test_every_screen_fits_80_columns_and_hostile_text_stays_text(lab):
    lab.restart(payloads=5, project=HOSTILE, tag=HOSTILE)
    afternoon(lab)
    agent = lab.warm_agent(session=HOSTILE, model="claude-" + HOSTILE * 3)
    agent.tools.insert(0, tool(HOSTILE))
    agent.use(HOSTILE, HOSTILE)
    agent.tools[0]["description"] += HOSTILE
    agent.use(HOSTILE, 10)
    more = [["report", "--by", by] for by in ("session", "model", "project")]
    more += [["why", lab.last.id], ["compare", HOSTILE, lab.rows[0].session_id]]
    for arguments in [[screen] for screen in SCREENS] + more:
        output = lab.cli(*arguments).output
        assert max(map(len, output.splitlines())) <= 80, arguments
        assert output.replace("\n", "").isprintable(), arguments
    assert "[bold]\\x1b]0;owned" in lab.cli("sql", "SELECT model FROM requests").output
    sessions = [
        row["session"] for row in csv.DictReader(io.StringIO(lab.cli("report", "--by", "session", "--csv").stdout))
    ]
    assert any(session.startswith("'=cmd") and session.isprintable() for session in sessions)
    assert lab.json("turns")[-1]["session_id"] == HOSTILE


@pytest.mark.parametrize(("environment", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_no_color_is_honoured(lab, environment, coloured):
    lab.warm_agent()
    assert ("\x1b[32m" in lab.cli("turns", env={"FORCE_COLOR": "1", "TERM": "xterm"} | environment).output) == coloured


@pytest.mark.parametrize("payloads", [0, 2])
def test_why_shows_the_text_only_when_payloads_were_kept(lab, payloads):
    lab.restart(payloads=payloads)
    agent = lab.warm_agent()
    agent.tools[3]["description"] += " \n"
    agent.use("Edit", 10)
    missed = lab.last.id[:8]
    output = lab.cli("why", missed).output
    assert "tools[3].description (Bash) edited" in output
    assert ("·↵" in output, "--payloads" in output) == (bool(payloads), not payloads)
    agent.use("Edit", 10)
    assert lab.json("why", missed)["diffs"] == []  # the ring has moved on


def test_bad_input_is_exit_2_with_the_cause(lab):
    lab.warm_agent()
    assert "No request has the id zzz" in lab.cli("why", "zzz", status=2).stderr
    assert "matches several" in lab.cli("why", "", status=2).stderr
    assert "nope" in lab.cli("sql", "SELECT nope FROM requests", status=2).stderr
    assert "read-only" in lab.cli("sql", "DELETE FROM requests", status=2).stderr
    assert "--since" in lab.cli("report", "--since", "01/02/2027", status=2).stderr
    assert "--min-hit-rate" in lab.cli("check", "--min-hit-rate", "nan", status=2).stderr


def test_sql_gives_an_array_of_objects(ledger):
    output = cli("sql", "SELECT 1.5 AS a, 2 AS a, 'nan'::DOUBLE AS b, now() IS NULL AS c", "--json", "--ledger", ledger)
    assert json.loads(output.stdout) == [{"a": 1.5, "a_1": 2, "b": None, "c": False}]


def test_status_and_top_answer_while_the_ledger_is_held(lab):
    lab.now = time.time() - 100
    lab.warm_agent(session="mine", ttl="1h")
    mine = lab.last
    lab.agent().ask("A later session.")
    query(lab.ledger, "SELECT 1")
    command = [BIN / "cacheprof", "status", "--json", "--ledger", lab.ledger]
    lab.recorder.save()
    with holding(lab.ledger):
        status = json.loads(subprocess.check_output(command, input=b'{"session_id": "mine", "cwd": "$(x)"}'))
        assert len(lab.json("top")["conversations"]) == 2
    assert (status["context_tokens"], status["cold_send_usd"]) == (mine.prompt_tokens, mine.prompt_tokens * 8 / 1e6)
    assert 3400 < status["seconds_until_cold"] < 3520
    assert "cold in" in lab.cli("status").output


def test_quota_shares_out_each_rise_and_leaves_the_rest_unattributed(lab):
    def call(session, used, pause=10, reset=1_798_900_000):
        lab.wait(pause)
        limits = {
            "anthropic-ratelimit-unified-7d_new-utilization": used,
            "anthropic-ratelimit-unified-7d_new-reset": str(reset),
        }
        lab.record(MESSAGES, ask(), message(), {"x-claude-code-session-id": session}, response_headers=limits)

    call("old", "0.9", reset=1_798_880_500)
    call("a", "0.10")
    call("a", "0.10")
    call("b", "0.14")
    call("b", "0.30", pause=7200)
    call("a", "0.31")
    call("a", "nonsense")
    [window] = lab.json("quota")["windows"]
    assert (window["window"], window["used"], window["unattributed"]) == ("7d_new", 0.31, pytest.approx(0.26))
    assert window["sessions"] == pytest.approx({"a": 0.03, "b": 0.02})


def test_quota_reads_openai_and_codex_headers_and_stores_no_others(lab):
    limits = {
        "x-ratelimit-limit-tokens": "1000",
        "x-ratelimit-remaining-tokens": "750",
        "x-ratelimit-reset-tokens": "1m30s",
        "x-codex-primary-used-percent": "40",
        "x-codex-primary-window-minutes": "300",
    }
    row = lab.record(
        MESSAGES, ask(), message(), response_headers=limits | {"x-codex-turn-state": "x", "set-cookie": "y"}
    )
    assert row.rate_limits == limits
    windows = {it["window"]: (it["used"], it["resets_at"]) for it in lab.json("quota")["windows"]}
    assert windows == {"codex-primary": (0.4, None), "tokens": (0.25, "2027-01-02T09:01:30.500000+00:00")}


@pytest.mark.parametrize(
    ("limits", "status"),
    [
        ("", 0),
        ("--min-hit-rate 0.3 --max-cost-usd 1 --max-wasted-usd 1 --forbid ttl_expired", 0),
        ("--min-hit-rate 0.9", 1),
        ("--max-cost-usd 0.1", 1),
        ("--max-wasted-usd 0", 1),
        ("--forbid tools_changed", 1),
        ("--stable-prefix", 1),
    ],
)
def test_check_applies_only_the_limits_given_and_names_the_culprit(lab, limits, status):
    agent = lab.warm_agent()
    agent.tools.pop()
    agent.use("Edit", 10)
    assert (lab.last.id in lab.cli("check", *limits.split(), status=status).output) == bool(status)


def test_check_fails_on_what_it_cannot_verify(lab):
    assert "no calls match" in lab.cli("check", status=1).output
    lab.agent(model="unpriced").ask("Go.")
    assert "without a price" in lab.cli("check", "--max-cost-usd", 5, status=1).output
    assert "no request follows another" in lab.cli("check", "--stable-prefix", status=1).output


def test_prefix_stability_needs_no_usage_and_no_markers(lab):
    history = []
    for turn, system in enumerate(["Be brief.", "Be brief.", "Be long."]):
        history += [{"role": "assistant", "content": "ok"}] * bool(turn) + [{"role": "user", "content": f"Q{turn}"}]
        lab.record(MESSAGES, ask(system=system, messages=history), {"type": "message", "content": []})
        if turn:
            result = lab.cli("check", "--stable-prefix", status=turn - 1)
    assert "system edited at line 1, offset 3" in result.output


def test_prune_says_what_it_will_delete_and_asks(lab):
    agent = lab.warm_agent(session="keep")
    lab.warm_agent(session="drop")
    lab.wait(86_400)
    agent.ask("Next day.")
    lab.cli("prune", status=2)
    assert "deletes 3 calls in 1 session" in squeezed(
        lab.cli("prune", "--session", "drop", input="n\n", status=1).output
    )
    assert lab.json("report")["requests"] == 7
    lab.cli("prune", "--until", "2027-01-02", input="y\n")
    assert query(
        lab.ledger, "SELECT (SELECT count(*) FROM requests), count(DISTINCT conversation_id) FROM prompts"
    ) == [(1, 1)]
    assert len(lab.json("why", lab.last.id)["blocks"]) == 13


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    assert squeezed(main.get_command(None, command).help) in squeezed(cli(command, "--help").output) != ""


def test_calls_without_usage_cannot_pass_a_dollar_limit(lab):
    lab.record(MESSAGES, ask(), {"type": "message", "content": []})
    lab.record(MESSAGES, ask(), message())
    assert "without usage" in squeezed(lab.cli("check", "--max-cost-usd", 5, status=1).output)


def test_waste_without_a_price_is_unknown_and_not_zero(lab):
    lab.warm_agent(model="unpriced", think_seconds=900)
    assert (lab.json("report")["misses"], lab.json("report")["wasted_usd"]) == (2, None)
    assert lab.cli("report").output.startswith("Wasted an unknown amount on 2 cache misses")


def test_a_pruned_session_can_be_resumed(lab):
    agent = lab.warm_agent()
    lab.cli("prune", "--session", agent.session, "--yes")
    lab.restart()
    agent.ask("Back.")
    assert (lab.last.previous_id, len(lab.json("why", lab.last.id)["blocks"])) == (None, 13)


@pytest.mark.parametrize("screen", ["report", "turns", "whatif", "top"])
def test_a_narrow_screen_drops_columns_and_keeps_labels_and_figures_whole(lab, screen):
    afternoon(lab)
    printed = lab.cli(screen, env={"COLUMNS": "45"}).output
    assert max(map(len, printed.splitlines())) <= 45
    assert "$" in printed
    assert not re.search(r"^…|\s[-+$\d.k]+…", printed, re.MULTILINE)


@pytest.mark.parametrize("screen", ["misses", "advise", "report"])
def test_calls_without_usage_get_no_clean_bill(lab, screen):
    lab.record(MESSAGES, ask("a"), {"type": "message", "content": []})
    assert lab.cli(screen).output.startswith("No usage")


@pytest.mark.parametrize("arguments", ["report --json --csv", "whatif --turns 3", "report --until 9999-12-31"])
def test_an_option_that_cannot_apply_is_refused(lab, arguments):
    assert "Error" in lab.cli(*arguments.split(), status=2).output


def test_a_manual_compaction_was_asked_for(lab):
    agent = lab.warm_agent()
    for trigger in ("manual", "auto"):
        agent.headers["x-claude-code-compaction"] = trigger
        agent.aside("CRITICAL: Respond with TEXT ONLY.")
    assert lab.json("report")["unasked_usd"] == pytest.approx(lab.last.cost_usd)


def test_a_route_avoids_quota_at_the_rate_at_which_other_calls_use_it(lab):
    agent = lab.warm_agent(headers={"authorization": "Bearer sk-ant-oat-fake", "x-api-key": ""})
    for _ in range(12):
        agent.use("Read", 30_000)
    routed = Rewrite(("route",), routing=Routing("127.0.0.1", "small", 4))
    reply = message(usage={"input_tokens": 100_000, "output_tokens": 0})
    lab.record(MESSAGES, ask(), reply, {"authorization": "Bearer sk-ant-oat-fake"}, rewrite=routed)
    found = lab.json("report")["routing"]
    assert found["avoided_quota"]["5h"] == pytest.approx(found["avoided_usd"] / 15, rel=0.15)  # the simulator's $15
    assert found["added_seconds"] == 4 - lab.reply_seconds


@pytest.mark.parametrize(
    "command", [["report"], ["turns"], ["misses"], ["profile", "--by", "tool"], ["sql", "FROM requests WHERE {}"]]
)
def test_csv_without_rows_has_the_same_header(lab, command):
    afternoon(lab)
    none = [] if "sql" in command else ["--tag", "none"]
    empty = lab.cli(*(it.format("false") for it in command), *none, "--csv").stdout
    full = lab.cli(*(it.format("true") for it in command), "--csv").stdout
    assert empty.splitlines() == full.splitlines()[:1]
    assert {len(row) for row in csv.reader(full.splitlines())} == {empty.count(",") + 1}


def test_an_age_in_m_is_refused_where_it_could_delete_too_much(lab):
    lab.warm_agent()
    assert "could be minutes or months" in squeezed(lab.cli("prune", "--until", "3m", "--yes", status=2).stderr)
    assert "later than" in lab.cli("report", "--since", "2d", "--until", "3d", status=2).stderr
    assert lab.json("report", "--harness", "claude")["requests"] == 3


def test_a_list_that_is_cut_says_so_and_its_hints_work_as_printed(lab):
    afternoon(lab)
    for command in ("misses", "advise"):
        printed = lab.cli(command, "-n", 2).output
        assert re.search(r"\d more; -n shows them", printed)
        assert f"--ledger{lab.ledger}" in "".join(printed.split())
    assert "is a session" in lab.cli("why", lab.last.session_id[:8], status=2).stderr
