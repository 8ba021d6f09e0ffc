"""`cacheprof mcp`. Most answers are made in this process, since each one that the server makes starts another."""

import asyncio
import io
import json
import signal
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from ledger.errors import UserError
from ledger.queries import sql
from scripts.mcp_server import answers, asking
from scripts.mcp_server.tools import TOOLS, command_line
from scripts.simulator.story import afternoon
from tests.support.lab import cli
from tests.support.live import BIN, plain_client

BYTES_PER_TOKEN = 3  # JSON takes more tokens than prose
SECRET = "the-secret-plan"


@pytest.fixture
def answer(lab, capsys, monkeypatch):
    monkeypatch.setattr(signal, "alarm", lambda seconds: None)  # it is pytest's own timeout here

    def answer(tool, with_names=False, **arguments):
        lab.recorder.save()
        words = [f"--ledger={lab.ledger}", *command_line(tool, arguments)]
        question = {"tool": tool, "words": words, "with_names": with_names}
        monkeypatch.setattr(sys, "stdin", io.StringIO(json.dumps(question)))
        answers.main()
        return capsys.readouterr().out

    return answer


def test_a_client_gets_brief_tools_fresh_answers_and_errors_and_the_ledger_stays_free(lab, tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/__init__.py").write_text("raise SystemExit('the project has a package of this name')")
    server = StdioServerParameters(
        command=str(BIN / "cacheprof"),
        args=["mcp", "--ledger", str(lab.ledger)],
        env={"FORCE_COLOR": "1", "COLUMNS": "20"},
        cwd=tmp_path,
    )

    async def converse():
        async with Client(server) as client:
            tools = (await client.list_tools()).tools
            sent = [
                {"name": f"mcp__cacheprof__{it.name}", "description": it.description, "input_schema": it.input_schema}
                for it in tools
            ]
            assert len(json.dumps(sent, separators=(",", ":"))) / BYTES_PER_TOKEN < 600
            assert [it.annotations.read_only_hint for it in tools] == [True] * 6

            refused = await client.call_tool("report", {"since": "lately"})
            assert (refused.is_error, "is not like 2027-01-31" in refused.content[0].text) == (True, True)
            afternoon(lab)
            lab.recorder.save()
            report = await client.call_tool("report", {})
            assert plain_client(lab.ledger, "SELECT count(*) FROM requests") == [(len(lab.rows),)]
            lab.cli("reprice")  # which has to write
            assert report.content[0].text == cli("report", env={"CACHEPROF_LEDGER": str(lab.ledger)}).output.rstrip()
            long = await client.call_tool("sql", {"query": "SELECT repeat('x', 150) FROM range(90)"})
            assert len(long.content[0].text) < asking.MOST_CHARACTERS + 100
            assert long.content[0].text.endswith("x\n[Cut at 6,000 characters, before 51 more lines. Ask for less.]")

    asyncio.run(converse())


def test_each_tool_answers_as_its_command_does(lab, answer):
    afternoon(lab)
    miss = lab.json("misses")["findings"][0]["id"]
    for command in ("misses", "advise"):
        assert answer(command) == cli(command, "-n", 5, env={"CACHEPROF_LEDGER": str(lab.ledger)}).output
    assert answer("profile", by="tool") == lab.cli("profile", "--by", "tool", "-n", 15).output
    assert lab.cli("why", miss).output.startswith(explained := answer("why", id=miss[:8]))
    assert explained.startswith("MISS")
    assert answer("report", project="none", since=None, until="").startswith("No calls match these filters.")


@pytest.mark.parametrize("tool", ["report", "profile", "misses", "advise", "sql"])
def test_an_empty_ledger_is_no_all_clear(answer, tool):
    assert "No calls are recorded yet" in answer(tool, **({"query": "FROM misses"} if tool == "sql" else {}))


def test_words_from_transcripts_need_the_users_leave(lab, answer):
    transcript = Path.home() / ".claude/projects/shop/session.jsonl"
    transcript.parent.mkdir(parents=True)
    common = {"sessionId": "session", "timestamp": "2027-01-02T09:00:00Z", "promptId": "p1"}
    reply = {"id": "m1", "model": "claude-opus-5-5", "content": [], "usage": {"input_tokens": 900, "output_tokens": 9}}
    lines = [
        common | {"type": "user", "uuid": "u1", "message": {"role": "user", "content": SECRET}},
        common | {"type": "assistant", "uuid": "u2", "parentUuid": "u1", "message": reply},
    ]
    transcript.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    lab.cli("import")
    assert SECRET in answer("profile", with_names=True, by="prompt")
    unnamed = answer("profile") + answer("profile", by="prompt") + answer("report", by="session") + answer("advise")
    assert (SECRET in unnamed, "cacheprof mcp --names" in unnamed) == (False, True)


def test_kept_payloads_never_reach_the_model(lab, answer):
    lab.restart(payloads=20)
    agent = lab.warm_agent()
    agent.system[0] = SECRET
    agent.ask("Go on.")
    assert SECRET in lab.cli("why", lab.last.id).output
    explained = answer("why", with_names=True, id=lab.last.id)
    assert ("system_changed" in explained, SECRET in explained) == (True, False)


@pytest.mark.parametrize(
    ("tool", "arguments", "error"),
    [
        ("prune", {}, "There is no tool 'prune'"),
        ("report", {"html": "a.html"}, "has no argument 'html'. It takes by, since"),
        ("report", {"since": 7}, "since must be a string"),
        ("profile", {"by": "--speedscope=a.json"}, "is not one of 'prompt'"),
        ("why", {}, "needs the argument id"),
        ("why", {"id": "--help"}, "No request has the id --help"),
        ("sql", {"query": "SELEC 1"}, "syntax error"),
        ("sql", {"query": "DELETE FROM requests"}, "read-only"),
        ("sql", {"query": f"FROM read_text('{__file__}')"}, "disabled"),
    ],
)
def test_a_bad_call_is_told_what_is_wrong(answer, tool, arguments, error):
    with pytest.raises((UserError, SystemExit), match=error):
        answer(tool, **arguments)


def test_every_value_that_a_description_names_is_accepted(lab, answer):
    lab.warm_agent()
    for tool in ("report", "profile"):
        values = TOOLS[tool].description.partition("by: ")[2].partition(".")[0].split("|")
        assert len(values) > 1
        for by in values:
            assert "$" in answer(tool, by=by)


def test_a_query_is_cut_by_rows_and_by_cell_and_its_text_stays_text(answer, lab):
    lab.warm_agent()
    rows = answer("sql", query="SELECT chr(27) || chr(9) || repeat('x', 300) AS a, NULL AS b FROM range(1e9::INT)")
    heading, *cells, note = rows.splitlines()
    assert (heading, len(cells), note) == ("a\tb", 100, "[Cut at 100 rows. There are more.]")
    assert cells[0] == f"\\x1b\\t{'x' * 198}…[cut]\tNULL"


def test_a_query_is_stopped_by_time_and_by_memory(answer, monkeypatch):
    monkeypatch.setattr(sql, "_BOUNDED_MEMORY", "20MB")
    with pytest.raises(SystemExit, match="needs more than 20MB"):
        answer("sql", query="SELECT list(range) FROM range(100_000_000)")
    monkeypatch.setattr(answers, "QUERY_SECONDS", 0.2)
    with pytest.raises(SystemExit, match=r"stopped after 0\.2 s"):
        answer("sql", query="SELECT sum(hash(range)) FROM range(1_000_000_000_000)")


def test_a_query_that_cannot_be_interrupted_is_ended(ledger, monkeypatch):
    hurried = "from scripts.mcp_server import answers as it; it.QUERY_SECONDS, it._GRACE_SECONDS = 0, 1; it.main()"
    deaf = "import threading; threading.Timer.run = lambda self: None"
    monkeypatch.setattr(asking, "_ANSWERER", ["-c", f"{deaf}; {hurried}"])
    with pytest.raises(UserError, match="took too long"):
        asking.ask(ledger, False, "sql", {"query": "SELECT sum(hash(range)) FROM range(1_000_000_000_000)"})


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.delitem(sys.modules, "scripts.mcp_server.server", raising=False)
    assert "'.[mcp]'" in cli("mcp", status=2).stderr
