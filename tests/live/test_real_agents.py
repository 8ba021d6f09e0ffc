"""The real CLIs, with fake keys, against the simulator."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.lab import cli, query
from tests.support.live import BIN, ROOT
from tests.support.real_agents import install, run_agent

KEYS = dict.fromkeys(("ANTHROPIC_API_KEY", "CODEX_API_KEY", "GEMINI_API_KEY"), "sk-fake")
TOTAL = "SELECT round(sum(cost_usd), 9), count(*) FROM requests"
PARENTS = """SELECT DISTINCT parent.kind, parent.user_prompt_id = child.user_prompt_id, child.agent_id IS NOT NULL
             FROM requests child LEFT JOIN requests parent ON parent.id = child.parent_request_id
             WHERE child.kind = 'subagent'"""


def test_claude_code_costs_what_it_says_it_costs(ledger, tmp_path, agents):
    output = run_agent(
        ledger, agents, "claude", "-p", "PARENT", "--output-format", "json", DISABLE_AUTOUPDATER="1", **KEYS
    )
    live = query(ledger, TOTAL)
    assert live[0][0] == pytest.approx(json.loads(output)["total_cost_usd"])
    assert query(ledger, "SELECT DISTINCT harness, kind, agent_type FROM requests ORDER BY 2") == [
        ("claude-code", "main", None),
        ("claude-code", "subagent", "Explore"),
    ]
    assert query(ledger, "SELECT count(DISTINCT conversation_id), sum(wasted_usd) FROM requests") == [(2, 0)]
    for target in (ledger, tmp_path / "transcripts.duckdb"):  # its transcripts tell the same story, once
        cli("import", "--ledger", target)
        assert query(target, TOTAL) == live
        assert query(target, PARENTS) == [("main", True, True)]
        [session] = json.loads(cli("profile", "--json", "--ledger", target).stdout)
        prompt = next(it for it in session["children"] if it["level"] == "prompt")
        agents_in_it = [it["name"] for it in prompt["children"] if it["level"] == "agent"]
        assert (prompt["name"], agents_in_it) == ('"PARENT"', ['Explore: "Read it."'])
        files = json.loads(cli("profile", "--by", "file", "--json", "--ledger", target).stdout)
        assert [(it["name"], it["uses"]) for it in files if it["id"]] == [("notes.txt", 2)]


def test_parallel_subagents_land_under_the_calls_that_started_them(ledger, tmp_path, agents):
    run_agent(ledger, agents, "claude", "-p", "PARENT TWICE", DISABLE_AUTOUPDATER="1", **KEYS)
    cli("import", "--ledger", tmp_path / "transcripts.duckdb")
    families = """SELECT DISTINCT child.agent_id, parent.response_id, child.user_prompt_id
                  FROM requests child JOIN requests parent ON parent.id = child.parent_request_id ORDER BY 2"""
    live = query(ledger, families)
    assert [len(set(column)) for column in zip(*live, strict=True)] == [2, 2, 1]
    assert query(tmp_path / "transcripts.duckdb", families) == live


def test_claude_code_asks_the_mcp_server_about_the_ledger_that_is_recording_it(lab, agents):
    lab.warm_agent(model="claude-opus-4-1")
    lab.recorder.save()
    server = {"command": str(BIN / "cacheprof"), "args": ["mcp", "--ledger", str(lab.ledger)]}
    flags = ["--mcp-config", json.dumps({"mcpServers": {"cacheprof": server}}), "--allowedTools", "mcp__cacheprof"]
    variables = {"DISABLE_AUTOUPDATER": "1", "ENABLE_TOOL_SEARCH": "false"} | KEYS
    output = run_agent(lab.ledger, agents, "claude", "-p", "Why so EXPENSIVE?", *flags, **variables)
    assert all(words in output for words in ("Spent $", "claude-opus-4-1"))


OTHERS = {
    "codex": ("@openai/codex", "codex exec --skip-git-repo-check -s danger-full-access PARENT", {"prewarm", "main"}),
    "opencode": ("opencode-ai", "opencode run -m anthropic/claude-sonnet-5-5 PARENT", {"title", "main"}),
    "pi": ("@earendil-works/pi-coding-agent", "pi --model anthropic/claude-sonnet-5-5 -p PARENT", {"main"}),
    "gemini-cli": ("@google/gemini-cli", "gemini -y -p PARENT", {"router", "main"}),
}
OFFLINE = {
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "npm_config_offline": "true",
    "PI_OFFLINE": "1",
    "GEMINI_CLI_TRUST_WORKSPACE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}


def assert_profiled(ledger, harness, kinds):
    rows = query(ledger, "SELECT harness, kind, outcome, cost_usd IS NOT NULL, coalesce(wasted_usd, 0) FROM requests")
    assert set(rows) == {(harness, kind, "ok", True, 0) for kind in kinds}
    assert query(ledger, "SELECT count(DISTINCT session_id) FROM requests") == [(1,)]


@pytest.mark.agents
@pytest.mark.parametrize("harness", OTHERS)
def test_other_agents_run_a_tool_loop(ledger, tmp_path, install_environment, harness):
    package, command, kinds = OTHERS[harness]
    programs = install(tmp_path / "agent", install_environment, package, "node@22")
    (Path.home() / ".gemini").mkdir()
    (Path.home() / ".gemini/settings.json").write_text('{"security": {"auth": {"selectedType": "gemini-api-key"}}}')
    run_agent(ledger, programs, *command.split(), **KEYS, **OFFLINE)
    assert_profiled(ledger, harness, kinds)
    assert query(ledger, "SELECT max(cache_read_tokens) > 1000 FROM requests WHERE previous_id IS NOT NULL") == [
        (True,)
    ]
    if harness == "codex":
        assert query(ledger, "SELECT count(DISTINCT flow_id) FROM requests") == [(1,)]  # one WebSocket
    live, turns = query(ledger, TOTAL), query(ledger, f"{TOTAL} WHERE kind = 'main'")  # no log has the side calls
    for target, expected in ((ledger, live), (tmp_path / "logs.duckdb", turns)):
        cli("import", "--ledger", target)
        assert query(target, TOTAL) == expected
        assert query(target, "SELECT sum(cost_usd) > 0 FROM carry WHERE part = 'tool_result' AND file NOT NULL") == [
            (True,)
        ]


@pytest.mark.agents
def test_aider(ledger, tmp_path, install_environment):
    uv, folder = shutil.which("uv") or ROOT / ".tools/bin/uv", tmp_path / "aider"
    subprocess.run([uv, "venv", "--python", sys.executable, folder], env=install_environment, check=True)
    packages = ["aider-chat>=0.86", "audioop-lts; python_version >= '3.13'"]
    subprocess.run(
        [uv, "pip", "install", "--python", folder / "bin/python", *packages],
        env=install_environment,
        cwd=tmp_path,
        check=True,
    )
    flags = "--yes-always --no-git --no-check-update --no-analytics --model sonnet --cache-prompts notes.txt -m Hello"
    run_agent(ledger, folder / "bin", "aider", *flags.split(), **KEYS, **OFFLINE)
    assert_profiled(ledger, "aider", {"main"})
