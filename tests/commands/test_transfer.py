import gzip
import json
import shutil
from pathlib import Path
from unittest.mock import ANY

import duckdb
import pytest
from mitmproxy import io
from mitmproxy.addons.savehar import SaveHar

from scripts.bench.commands import multiply
from scripts.simulator.story import afternoon
from tests.support.lab import cli, query
from tests.support.live import ROOT
from tests.support.wire import MESSAGES, ask, message, usage

CAPTURE = ROOT / "flows" / "misses.mitm"
TOTALS = "SELECT count(*), sum(cache_read_tokens), round(sum(cost_usd), 6), count(miss_cause) FROM requests"


def imported(ledger, *paths, status=0):
    return json.loads(cli("import", *paths, "--ledger", ledger, "--json", status=status).stdout)


def reply_line(reply_id, second, counts, **fields):
    reply = {"id": reply_id, "model": "claude-sonnet-5-5", "usage": counts, "content": [{"text": "half \ud83d"}]}
    moment = f"2027-01-02T09:{second // 60:02}:{second % 60:02}Z"
    return {
        "type": "assistant",
        "timestamp": moment,
        "sessionId": "s",
        "cwd": "/home/dev/shop",
        "message": reply,
    } | fields


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join((it if isinstance(it, str) else json.dumps(it)) + "\n" for it in lines))
    return path


@pytest.fixture
def transcripts():
    folder = Path.home() / ".claude" / "projects" / "shop"
    first = [reply_line("m1", 0, usage(0, 0, 9000, 1)), reply_line("m1", 1, usage(0, 0, 9000, 50))]
    write_lines(folder / "s.jsonl", [*first, '{"torn": ', "", reply_line("m2", 1200, usage(0, 0, 9500))])
    write_lines(folder / "t.jsonl", [*first, reply_line("m2", 1200, usage(0, 0, 0, 0))])
    write_lines(folder / "s/subagents/agent-a.jsonl", [reply_line("m3", 5, usage(), isSidechain=True, agentId="a")])
    return folder


def test_transcripts_are_found_and_each_reply_counts_once(ledger, transcripts):
    result = imported(ledger)
    assert (result["added"], result["problems"][0]["bad_lines"]) == (3, [3])
    assert query(
        ledger, "SELECT kind, output_tokens, miss_cause, project, source FROM requests ORDER BY started_at"
    ) == [
        ("main", 50, "cold_start", "shop", "transcript"),
        ("subagent", 5, None, "shop", "transcript"),
        ("main", 5, "ttl_expired", "shop", "transcript"),
    ]
    assert "Transcripts gave 3 calls" in cli("report", "--ledger", ledger).output
    policies = json.loads(cli("whatif", "--ledger", ledger, "--json").stdout)["policies"]
    assert policies["5m"] - policies["1h"] == pytest.approx(18_500 * 2.5e-6 - 9500 * 4e-6 - 9000 * 0.1e-6)


def test_counts_as_text_are_read_and_a_garbled_one_is_a_bad_line(ledger, tmp_path):
    lines = [
        reply_line("m1", 0, usage("12")),
        reply_line("m2", 1, usage("many")),
        reply_line("m3", 2, usage(), timestamp=None),
    ]
    assert imported(ledger, write_lines(tmp_path / "s.jsonl", lines))["problems"][0]["bad_lines"] == [2, 3]
    assert query(ledger, "SELECT uncached_tokens FROM requests") == [(12,)]


def test_only_changed_files_are_read_again(ledger, transcripts):
    imported(ledger)
    assert imported(ledger) == {"added": 0, "files": 0, "unchanged_files": 3, "problems": []}
    with (transcripts / "t.jsonl").open("a") as file:
        file.write(
            json.dumps(reply_line("m1", 2, usage(0, 0, 9000, 70))) + "\n" + json.dumps(reply_line("m4", 9, usage()))
        )
    assert imported(ledger) == {"added": 1, "files": 1, "unchanged_files": 2, "problems": []}
    assert query(ledger, "SELECT max(output_tokens) FROM requests") == [(70,)]


def test_large_imports_run_in_parallel_to_the_same_result(ledger, transcripts, monkeypatch, tmp_path):
    imported(ledger, "--tag", "t")
    monkeypatch.setattr("scripts.importing.transcripts._PARALLEL_BYTES", 0)
    assert imported(tmp_path / "parallel.duckdb", "--tag", "t")["added"] == 3
    assert query(tmp_path / "parallel.duckdb", "FROM requests ORDER BY id") == query(
        ledger, "FROM requests ORDER BY id"
    )


@pytest.mark.parametrize("live_first", [True, False])
def test_the_live_row_wins_in_either_order(lab, transcripts, live_first):
    side_call = {"type": "attachment", "timestamp": "2027-01-02T09:30:00Z", "sessionId": "s", "uuid": "u"}
    write_lines(
        transcripts / "calls.jsonl.record",
        [side_call | {"attachment": {"source": "compact", "came": {"usage": usage(77)}}}],
    )

    def live():
        lab.record(MESSAGES, ask(), message(usage(0, 0, 9000, 50), id="m1"), {"x-claude-code-session-id": "s"})
        lab.record(MESSAGES, ask(), message(usage(77), id="m9"), {"x-claude-code-session-id": "s"})

    for step in (live, lambda: imported(lab.ledger))[:: 1 if live_first else -1]:
        step()
    assert query(lab.ledger, "SELECT source, count(*) FROM requests GROUP BY 1 ORDER BY 1") == [
        ("proxy", 2),
        ("transcript", 2),
    ]


def test_a_forked_codex_rollout_does_not_repeat_its_parent(ledger):
    def line(kind, **payload):
        return {"payload": payload | {"padding": "x" * 300}, "timestamp": "2027-01-02T09:00:00Z", "type": kind}

    def counted(total, last):
        counts = {"input_tokens": last, "cached_input_tokens": 100, "output_tokens": 7}
        return line(
            "event_msg",
            type="token_count",
            info={"total_token_usage": {"input_tokens": total}, "last_token_usage": counts},
        )

    parent = [line("session_meta", id="p"), line("turn_context", model="gpt-5.5"), counted(500, 500), counted(500, 500)]
    record = line("token_usage_record", response_id="resp_1", usage={"input_tokens": 700, "output_tokens": 7})
    folder = Path.home() / ".codex" / "sessions"
    write_lines(folder / "p.jsonl", parent)
    write_lines(
        folder / "q.jsonl", [line("session_meta", id="f", forked_from_id="p"), *parent, record, counted(1200, 700)]
    )
    assert imported(ledger)["added"] == 2
    assert query(ledger, "SELECT session_id, model, uncached_tokens FROM requests ORDER BY 3") == [
        ("p", "gpt-5.5", 400),
        ("f", "gpt-5.5", 700),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_har_gives_the_same_rows_as_its_capture_and_yields_to_it(tmp_path, ledger, encoding):
    with CAPTURE.open("rb") as file:
        archive = SaveHar().make_har(list(io.FlowReader(file).stream()))
    archive["log"]["entries"].append({"request": "broken"})
    har = tmp_path / "traffic.har"
    har.write_text(json.dumps(archive), encoding)
    assert imported(ledger, har)["problems"][0]["bad_lines"] == [5]
    from_har = query(ledger, TOTALS)
    assert imported(ledger, CAPTURE)["added"] == 0
    assert query(ledger, f"{TOTALS} WHERE source = 'capture'") == from_har


def test_globs_compression_and_a_second_import(tmp_path, ledger):
    (tmp_path / "a.mitm.gz").write_bytes(gzip.compress(CAPTURE.read_bytes()))
    shutil.copy(CAPTURE, tmp_path / "b.mitm")
    assert imported(ledger, tmp_path / "*.mitm*")["added"] == 4
    assert imported(ledger, CAPTURE, "--again")["added"] == 0


def test_bad_files_are_named_and_the_rest_still_loads(tmp_path, ledger):
    bad = {
        "cut.mitm": CAPTURE.read_bytes()[:-100],
        "a.har": b"{",
        "b.parquet": b"PAR1...",
        "notes.jsonl": b"Dear diary",
    }
    for name, content in bad.items():
        (tmp_path / name).write_bytes(content)
    result = imported(ledger, tmp_path, status=2)
    assert (result["added"], {Path(it["path"]).name for it in result["problems"]}) == (3, set(bad))
    assert "No file or folder matches" in cli("import", tmp_path / "none", "--ledger", ledger, status=2).stderr


def test_export_then_import_is_exact_and_has_no_fingerprints(lab, tmp_path):
    afternoon(lab)
    lab.wait(86_400)
    lab.record(MESSAGES, ask(), message(usage(iterations=[usage(type="compaction")])))
    folder, team = tmp_path / "export", tmp_path / "team.duckdb"
    assert [lab.json("export", folder, "--user", "ann")["exported"] for _ in range(2)] == [len(lab.rows), 0]
    assert sorted(path.name for path in folder.iterdir()) == ["day=2027-01-02", "day=2027-01-03"]
    assert not {"account", "cache_key", "blocks"} & set(duckdb.read_parquet(f"{folder}/*/*.parquet").columns)
    assert [imported(team, folder, "--again")["added"] for _ in range(2)] == [len(lab.rows), 0]
    everything = "SELECT * EXCLUDE (user_label) FROM requests ORDER BY id"
    assert query(team, everything) == query(lab.ledger, everything)
    [group] = json.loads(cli("report", "--by", "user", "--json", "--ledger", team).stdout)["groups"]
    assert group["user"] == "ann"


def test_another_ledger_comes_whole_with_its_waiting_rows(lab, tmp_path):
    afternoon(lab)
    query(lab.ledger, TOTALS)
    lab.warm_agent()
    merged = tmp_path / "merged.duckdb"
    assert imported(merged, lab.ledger)["added"] == len(lab.rows)
    for table in ("requests", "prompts"):
        assert query(merged, f"FROM {table} ORDER BY 1") == query(lab.ledger, f"FROM {table} ORDER BY 1")


def test_an_export_never_holds_one_call_from_two_sources(lab, tmp_path, transcripts):
    imported(lab.ledger)
    lab.cli("export", tmp_path / "export")
    lab.record(MESSAGES, ask(), message(usage(0, 0, 9000, 50), id="m1"))
    assert lab.json("export", tmp_path / "export")["exported"] == 0


def test_importing_pruned_calls_again_stores_their_blocks_once(ledger):
    imported(ledger, CAPTURE)
    [(last,)] = query(ledger, "SELECT max(started_at) FROM requests")
    cli("prune", "--until", last.isoformat(), "--yes", "--ledger", ledger)
    assert imported(ledger, CAPTURE, "--again")["added"] == 3
    assert query(ledger, "SELECT count(*) FROM prompts") == [(4,)]


def test_another_ledger_brings_the_blocks_of_pruned_calls_that_later_ones_build_on(lab, tmp_path):
    lab.warm_agent()
    lab.cli("prune", "--until", f"{lab.last.started_at}+00:00", "--yes")
    copy = tmp_path / "copy.duckdb"
    assert [imported(copy, lab.ledger)["added"] for _ in range(2)] == [1, 0]
    blocks = json.loads(cli("why", lab.last.id, "--json", "--ledger", copy).stdout)["blocks"]
    assert blocks == lab.json("why", lab.last.id)["blocks"] != []


def test_pruned_calls_stay_away_when_their_transcript_grows(lab, tmp_path):
    lines = [reply_line(f"m{number}", number, usage(number + 1)) for number in range(5)]
    del lines[2]["message"]["id"]
    session = {"x-claude-code-session-id": "s"}
    lab.record(MESSAGES, ask(), message(usage(2), id="m1"), session)
    lab.record(MESSAGES, ask(), message(usage(3), id="not logged"), session)
    transcript = write_lines(tmp_path / "s.jsonl", lines[:4])
    assert imported(lab.ledger, transcript)["added"] == 2
    assert lab.json("prune", "--until", "2027-01-02T09:00:03Z", "--yes")["deleted"] == 3

    assert imported(lab.ledger, write_lines(transcript, lines))["added"] == 1
    assert query(lab.ledger, "SELECT response_id FROM requests ORDER BY 1") == [("m3",), ("m4",)]
    assert imported(lab.ledger, transcript, "--again")["added"] == 3


def test_nothing_of_a_pruned_session_returns_and_again_concerns_only_the_files_named(ledger, tmp_path):
    gone, back = (
        write_lines(tmp_path / f"{name}.jsonl", [reply_line(name, 0, usage(9), sessionId=name)]) for name in "ab"
    )
    imported(ledger, gone, back)
    cli("prune", "--harness", "claude-code", "--yes", "--ledger", ledger)
    assert imported(ledger, back, "--again")["added"] == 1
    pieces = query(ledger, "FROM pieces")
    gone.write_text(gone.read_text() + "\n")
    assert imported(ledger, gone) == {"added": 0, "files": 1, "unchanged_files": 0, "problems": []}
    assert query(ledger, "FROM pieces") == pieces != []


@pytest.mark.parametrize(("seconds_later", "added"), [(0, 0), (599, 0), (1900, 1)])
def test_a_pruned_live_call_is_known_by_its_counts_and_time_alone(lab, tmp_path, seconds_later, added):
    lab.record(
        MESSAGES, ask(), message(usage(7)), {"x-claude-code-session-id": "another", "user-agent": "claude-cli/2"}
    )
    lab.cli("prune", "--session", "another", "--yes")
    line = reply_line(None, seconds_later, usage(7))
    assert imported(lab.ledger, write_lines(tmp_path / "s.jsonl", [line]))["added"] == added


def test_a_transcript_shows_long_results_but_neither_noise_nor_what_a_miss_changed(ledger, tmp_path):
    lines, held = [], 0
    for turn in range(14):
        result = {"type": "tool_result", "tool_use_id": str(turn), "content": "word " * 7000}
        lines.append(reply_line(f"m{turn}", 2 * turn, usage(0, held if turn < 13 else 0, 10_000 + held * (turn == 13))))
        lines.append(reply_line(None, 2 * turn + 1, None, type="user", message={"content": [result]}))
        held += 10_000
    imported(ledger, write_lines(tmp_path / "s.jsonl", lines))
    found = json.loads(cli("advise", "--json", "--ledger", ledger).stdout)
    assert "large_results" in [it["rule"] for it in found["advice"]]
    assert found["context"]["shaping_savings"]["strip_noise"] is None
    assert "1 miss not verified" in cli("check", "--forbid", "tools_changed", "--ledger", ledger, status=1).output
    cli("check", "--forbid", "ttl_expired", "--ledger", ledger)


def test_an_empty_variable_hides_no_transcript(ledger, transcripts, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", "")
    assert imported(ledger)["added"] == 3


def test_an_export_restores_pruned_calls(ledger, transcripts, tmp_path):
    imported(ledger)
    cli("export", tmp_path / "out", "--ledger", ledger)
    cli("prune", "--session", "s", "--yes", "--ledger", ledger)
    assert imported(ledger, tmp_path / "out")["added"] == 3


def test_a_transcript_is_not_taken_for_a_har_by_its_name(ledger, tmp_path):
    assert imported(ledger, write_lines(tmp_path / "my.harness.jsonl", [reply_line("m1", 0, usage())]))["added"] == 1


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (2, 0, 3, 1)])
def test_the_order_of_files_and_entries_changes_no_answer(tmp_path, ledger, order):
    with CAPTURE.open("rb") as file:
        entries = SaveHar().make_har(list(io.FlowReader(file).stream()))["log"]["entries"]
    for name, numbers in (("a.har", order[::2]), ("b.har", order[1::2]), ("whole", range(4))):
        (tmp_path / name).write_text(json.dumps({"log": {"entries": [entries[it] for it in numbers]}}))
    imported(ledger, tmp_path / "*.har")
    imported(tmp_path / "whole.duckdb", tmp_path / "whole")
    findings = "SELECT id, previous_id, miss_cause, wasted_usd FROM requests ORDER BY id"
    assert query(ledger, findings) == query(tmp_path / "whole.duckdb", findings)
    assert query(ledger, "SELECT count(previous_id) > 1 FROM requests") == [(True,)]


def test_small_batches_move_the_same_rows(lab, tmp_path, monkeypatch):
    monkeypatch.setattr("ledger.transfer.parquet._BATCH_ROWS", 4)
    for _ in range(3):
        lab.warm_agent()
        lab.wait(86_400)
    lab.cli("export", tmp_path / "out")
    cli("import", tmp_path / "out", "--ledger", tmp_path / "exported.duckdb")
    cli("import", lab.ledger, "--ledger", tmp_path / "copied.duckdb")
    calls, carry = "SELECT id, cost_usd FROM requests ORDER BY id", "SELECT part, tokens FROM carry ORDER BY ALL"
    assert query(tmp_path / "exported.duckdb", calls) == query(lab.ledger, calls) != []
    assert [query(tmp_path / "copied.duckdb", it) for it in (calls, carry)] == [
        query(lab.ledger, it) for it in (calls, carry)
    ]


def test_a_ledger_of_many_batches_comes_whole(lab, tmp_path, monkeypatch):
    for name in ("_BATCH_ROWS", "_BATCH_PIECES"):
        monkeypatch.setattr(f"ledger.transfer.parquet.{name}", 2048)  # the least that DuckDB writes at once
    afternoon(lab)
    multiply(lab.ledger, 5000)
    imported(tmp_path / "copy.duckdb", lab.ledger)
    for table in ("requests", "prompts", "pieces"):
        content = f"SELECT count(*) > 4096, sum(hash(it)) FROM {table} it"
        assert query(tmp_path / "copy.duckdb", content) == query(lab.ledger, content) == [(True, ANY)]


def test_an_import_that_found_nothing_new_is_not_trusted_once_the_ledger_is_gone(lab, tmp_path):
    lab.warm_agent()
    lab.cli("export", tmp_path / "out")
    target = tmp_path / "team.duckdb"

    def added():
        return json.loads(cli("import", tmp_path / "out", "--ledger", target, "--json").stdout)["added"]

    assert (added(), added()) == (3, 0)
    target.unlink()
    assert added() == 3
