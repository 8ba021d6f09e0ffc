"""A ledger, its inbox, its working state and an export, all written by the first release."""

import json
import tarfile
from pathlib import Path

import pytest

from scripts.simulator.agent import Agent
from tests.support.lab import Lab, cli

ARCHIVE = Path(__file__).with_name("released") / "version-1.tar.xz"
LAST_CALL_AT = 1_798_879_954

# See the changelog.
REDEFINED = ("could_have_shared", "misses_fixed", "shaping_savings", "fix", "unasked_usd", "unasked_share")


@pytest.fixture
def old(tmp_path):
    """`expected.json` has each table, and each command's JSON, as that release printed them."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path / "old", filter="data")
    return tmp_path / "old/ledger.duckdb", json.loads((tmp_path / "old/expected.json").read_text())


def printed(ledger, *arguments):
    return json.loads(cli(*arguments, "--json", "--ledger", ledger).stdout)


def without_redefined(value):
    if isinstance(value, dict):
        return {key: without_redefined(it) for key, it in value.items() if key not in REDEFINED}
    return [without_redefined(it) for it in value] if isinstance(value, list) else value


def only_keys_of(expected, found):
    if isinstance(expected, dict):
        return {key: only_keys_of(value, found[key]) for key, value in expected.items()}
    if isinstance(expected, list):
        return [only_keys_of(*pair) for pair in zip(expected, found, strict=True)]
    return pytest.approx(found) if isinstance(found, float) else found


def test_every_value_of_the_ledger_and_its_inbox_is_kept(old):
    ledger, expected = old
    for table in ("requests", "prompts"):
        assert expected[table] == only_keys_of(expected[table], printed(ledger, "sql", f"FROM {table} ORDER BY 1"))
    assert printed(ledger, "sql", "SELECT count(host) AS n, count(*) > 0 AS any FROM misses") == [{"n": 0, "any": True}]


def test_each_command_prints_the_same_json(old):
    ledger, expected = old
    for command, before in without_redefined(expected["commands"]).items():
        if command not in ("top", "status", "advise"):  # the first two count down, and advice is prose
            assert before == only_keys_of(before, printed(ledger, *command.split())), command
    status = expected["commands"]["status"] | {"seconds_until_cold": 0}
    assert status == only_keys_of(status, printed(ledger, "status") | {"seconds_until_cold": 0})


def test_its_export_imports_whole(old, ledger):
    cli("import", old[0].with_name("export"), "--ledger", ledger)
    expected = [row | {"user_label": "ann"} for row in old[1]["requests"] if row["session_id"] != "waiting"]
    assert expected == only_keys_of(expected, printed(ledger, "sql", "FROM requests ORDER BY 1"))


def test_a_conversation_that_it_saved_is_resumed(old, tmp_path):
    ledger, expected = old
    agent = Lab(tmp_path / "elsewhere.duckdb").warm_agent(session="waiting")
    lab = Lab(ledger)
    lab.now = LAST_CALL_AT + 900
    Agent(lab, session="waiting", messages=agent.messages).ask("Back.")
    last = max((row for row in expected["requests"] if row["session_id"] == "waiting"), key=lambda it: it["started_at"])
    assert (lab.last.previous_id, lab.last.miss_cause) == (last["id"], "ttl_expired")
