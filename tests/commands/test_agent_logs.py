"""Each agent's own log, as a bare `cacheprof import` finds it."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from classifier.compression import zstd
from ledger.ledger import Ledger
from tests.support.lab import START, cli, query
from tests.support.wire import MESSAGES, ask, message, usage

AT = "2027-01-02T09:00:00Z"
ROWS = """SELECT harness, provider, kind, uncached_tokens, cache_read_tokens, cache_write_tokens, output_tokens
          FROM requests ORDER BY kind, uncached_tokens"""
MODEL = "claude-sonnet-5-5"


def write(name, *lines):
    path = Path.home() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    content = "\n".join(map(json.dumps, lines)).encode()
    path.write_bytes(zstd.compress(content) if name.endswith(".zst") else content)
    return path


def imported(ledger, sql=ROWS):
    assert not json.loads(cli("import", "--json", "--ledger", ledger).stdout)["problems"]
    return query(ledger, sql)


def pi_session(provider="anthropic"):
    counts = {"input": 1, "cacheRead": 2, "cacheWrite": 3, "output": 4}
    reply = {"role": "assistant", "provider": provider, "model": MODEL, "usage": counts, "responseId": "msg_1"}
    return {"type": "session", "id": "s", "timestamp": AT}, {"type": "message", "timestamp": AT, "message": reply}


@pytest.mark.parametrize(("logged", "provider"), [("anthropic", "anthropic"), ("ollama", "local")])
def test_pi_and_a_fork_of_it(ledger, logged, provider):
    for name in ("first", "fork"):
        write(f".pi/agent/sessions/shop/{name}.jsonl", *pi_session(logged))
    assert imported(ledger) == [("pi", provider, "main", 1, 2, 3, 4)]


@pytest.mark.parametrize("is_one_document", [True, False])
def test_gemini_cli(ledger, is_one_document):
    header, counts = {"sessionId": "s", "projectHash": "h"}, {"input": 10, "cached": 6, "output": 1, "thoughts": 2}
    reply = {"id": "a", "timestamp": AT, "type": "gemini", "model": "gemini-3.8-flash", "tokens": counts}
    if is_one_document:
        write(".gemini/tmp/h/chats/session-1.json").write_text(json.dumps(header | {"messages": [reply]}, indent=2))
    else:
        write(".gemini/tmp/h/chats/session-1.jsonl", header, reply, {"$set": {}}, reply | {"toolCalls": []})
    (Path.home() / ".gemini/tmp/h/.project_root").write_text("/home/a/shop")
    assert imported(ledger) == [("gemini-cli", "google", "main", 4, 6, 0, 3)]
    assert query(ledger, "SELECT project FROM requests") == [("shop",)]


def opencode_reply(uncached):
    counts = {"input": uncached, "output": 4, "reasoning": 1, "cache": {"read": 2, "write": 3}}
    return {"time": {"created": START * 1000}, "modelID": MODEL, "providerID": "github-copilot", "tokens": counts}


def test_opencodes_database_while_it_is_being_written(ledger):
    with closing(sqlite3.connect(write(".local/share/opencode/opencode.db"), isolation_level=None)) as db:
        db.executescript(
            """PRAGMA journal_mode = WAL;
               CREATE TABLE session (id, parent_id, directory); CREATE TABLE part (id, message_id, session_id, data);
               CREATE TABLE message (id, session_id, time_created, data);
               INSERT INTO session VALUES ('a', NULL, '/shop'), ('b', 'a', '/shop')"""
        )
        for number, session in enumerate("ab", 1):
            db.execute(
                "INSERT INTO message VALUES (?, ?, 0, ?)", [session, session, json.dumps(opencode_reply(number))]
            )
            assert len(imported(ledger)) == number
    assert query(ledger, "SELECT kind, session_id, output_tokens FROM requests ORDER BY 1") == [
        ("main", "a", 5),
        ("subagent", "a", 5),
    ]


def test_opencodes_older_files(ledger):
    write(".local/share/opencode/storage/session/p/a.json", {"id": "a"})
    write(".local/share/opencode/storage/message/a/m.json", opencode_reply(1) | {"id": "m"})
    assert imported(ledger) == [("opencode", "github-copilot", "main", 1, 2, 3, 5)]


def line(kind, **payload):
    return {"timestamp": AT, "type": kind, "payload": payload}


def call(tokens):
    return line("token_usage_record", response_id=str(tokens), usage={"input_tokens": tokens})


def test_codexs_results_belong_to_their_server_and_leave_at_a_compaction(ledger):
    def step(call_id, tokens):
        called = line("response_item", type="function_call", call_id=call_id, name="find", namespace="mcp__wiki__")
        return (
            called,
            call(tokens),
            line("response_item", type="function_call_output", call_id=call_id, output="x" * 4000),
        )

    write(
        ".codex/sessions/a.jsonl",
        line("session_meta"),
        *step("a", 1000),
        *step("b", 2000),
        line("compacted"),
        call(1500),
    )
    assert imported(ledger, "SELECT call_id, server, calls FROM carry WHERE part = 'tool_result'") == [("a", "wiki", 1)]


def test_a_time_out_of_range_is_a_bad_line(ledger):
    header, reply = pi_session()
    write(".pi/agent/sessions/shop/a.jsonl", header, reply | {"timestamp": "9999-12-31T23:59:59-05:00"}, reply)
    result = json.loads(cli("import", "--json", "--ledger", ledger).stdout)
    assert (result["added"], result["problems"][0]["bad_lines"]) == (1, [2])


def test_a_compressed_codex_rollout_on_the_fast_tier_that_opens_with_a_compaction(ledger):
    fast = line(
        "event_msg", type="thread_settings_applied", thread_settings={"model": "gpt-5.4", "service_tier": "fast"}
    )
    write(".codex/sessions/a.jsonl.zst", line("session_meta", id="s"), call(1), fast, call(2))
    assert imported(ledger, "SELECT input_rate FROM requests ORDER BY uncached_tokens") == [(2.5,), (5,)]


@pytest.mark.parametrize("has_own_file", [True, False])
def test_a_subagents_calls_in_progress_lines_count_once(ledger, has_own_file):
    def reply(key, output, **fields):
        return {"type": "assistant", "timestamp": AT, "message": message(usage(output=output), id=key, **fields)}

    task = {"type": "tool_use", "id": "t", "name": "Task", "input": {"subagent_type": "Explore"}}
    progress = {"type": "progress", "parentToolUseID": "t", "data": {"agentId": "a", "message": reply("child", 1)}}
    write(".claude/projects/p/s.jsonl", reply("parent", 5, content=[task]), progress, progress)
    if has_own_file:
        own = {"isSidechain": True, "agentId": "a", "attributionAgent": "Explore"}
        write(".claude/projects/p/s/subagents/agent-a.jsonl", reply("child", 90) | own)
    sql = """SELECT agent_type, output_tokens, lower_bound, parent_request_id IS NOT NULL
             FROM requests WHERE kind = 'subagent'"""
    assert imported(ledger, sql) == [("Explore", 90 if has_own_file else 1, not has_own_file, True)]


def test_a_pruned_call_that_returns_as_a_transcript_is_not_exported_again(lab, tmp_path):
    lab.record(MESSAGES, ask(), message(id="msg_1"))
    lab.cli("export", tmp_path / "team")
    lab.cli("prune", "--harness", "unknown", "--yes")
    write(".pi/agent/sessions/shop/a.jsonl", *pi_session())
    assert lab.json("import", "--again")["added"] == 1
    lab.cli("export", tmp_path / "team")
    assert len(list((tmp_path / "team").rglob("*.parquet"))) == 1


def test_what_an_earlier_release_imported_is_read_anew_and_keeps_its_tag(ledger):
    write(".pi/agent/sessions/shop/a.jsonl", *pi_session())
    imported(ledger)
    with Ledger(ledger).writing() as db:
        db.execute("UPDATE requests SET provider = 'old', tag = 'a'; DELETE FROM imported_files; DELETE FROM prompts")
    assert imported(ledger, "SELECT provider, tag FROM requests") == [("anthropic", "a")]
