"""The real Claude Code, with its subagents and side calls routed."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.lab import cli, query
from tests.support.real_agents import run_agent

STAGE = {"stage": "tests.support.routed_claude", "DISABLE_AUTOUPDATER": "1", "ANTHROPIC_API_KEY": "sk-fake"}
SUBAGENT = """SELECT child.provider, parent.kind, child.session_id = parent.session_id
              FROM requests child JOIN requests parent ON parent.id = child.parent_request_id"""


@pytest.mark.parametrize("threads", ["0", pytest.param("1", marks=pytest.mark.agents)])
def test_an_explore_subagent_runs_its_tool_loop_on_a_strict_server(ledger, agents, threads):
    seen = json.loads(run_agent(ledger, agents, "strict", CLAUDE_CODE_TETHER_LIVE=threads, **STAGE))
    assert len(seen["sent"]) >= 2
    assert seen["received"] == seen["sent"]
    assert (seen["refused"], len(seen["local"])) == ([], 2)
    assert "A line of notes." in json.dumps(seen["local"][1])
    assert "sk-fake" not in json.dumps(seen["local"])
    assert not [host for host in seen["through_company"] if host.startswith("127.")]
    assert query(ledger, SUBAGENT) == [("local", "main", True)] * 2
    totals = "SELECT count(*), round(sum(cost_usd), 9), sum(wasted_usd) FROM requests"
    live = query(ledger, totals)
    cli("import", "--ledger", ledger)
    assert (query(ledger, totals), live[0][2]) == (live, 0)


@pytest.mark.llama
def test_a_real_llama_server_answers_reuses_its_cache_and_dies_without_losing_a_turn(
    ledger, agents, install_environment
):
    server = shutil.which(install_environment.get("LLAMA_SERVER", "llama-server"))
    model = install_environment.get("LLAMA_MODEL")
    assert server and model, "Set LLAMA_SERVER, and LLAMA_MODEL to a GGUF file."
    seen = json.loads(run_agent(ledger, agents, "llama", Path(server).resolve(), Path(model).resolve(), **STAGE))
    assert seen["doctor"][0]["context_tokens"] == 8192

    assert query(ledger, "SELECT provider, outcome FROM requests WHERE kind = 'web_fetch'") == [("local", "ok")]
    last_of_main = json.loads([body for body in seen["received"] if '"WebFetch"' in body][-1])
    results = [it for said in last_of_main["messages"] for it in said["content"] if "tool_use_id" in it]
    assert results and not any(it.get("is_error") for it in results)

    first, second, third = query(
        ledger,
        """SELECT provider, fallback_reason, outcome, uncached_tokens + cache_read_tokens, cache_read_tokens
           FROM requests WHERE kind = 'subagent' ORDER BY started_at""",
    )
    assert (first[:3], second[:3]) == (("local", None, "ok"),) * 2
    assert third[:3] in (("anthropic", "down", "ok"), ("anthropic", "cut", "ok"))  # cut, if it was still dying
    assert "routed_" not in "".join(seen["received"])  # the provider is never told of an id that it does not know
    assert second[4] >= 0.9 * first[3]
