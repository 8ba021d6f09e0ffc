"""A piece costs what the bill would lose without it, and every grouping adds up to the bill."""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from ledger.ledger import Ledger
from ledger.queries import calls
from ledger.queries.profile import GROUPINGS
from scripts.simulator.agent import prose, text, tool
from scripts.simulator.turn import Answer
from tests.support.lab import START, Lab, cli, query, squeezed
from tests.support.wire import MARK, MESSAGES, message, usage

TOOLS = ["Read", "Bash", "mcp__wiki__search", "mcp__wiki__fetch"]


def cost_by(lab, by):
    return {it["name"]: it["cost_usd"] for it in lab.json("profile", "--by", by)}


def random_session(lab, seed, without=None):
    """With pauses, recaps, an edit of the system prompt and a compaction. Each step has a tool of its own."""
    rng = random.Random(seed)
    agent = lab.agent(tools=[tool(name, 2000) for name in TOOLS if without != "wiki" or "wiki" not in name])
    agent.ask("Begin.")
    for step in range(25):
        size, event = rng.randint(1500, 6000), rng.random()
        agent.use(f"step{step}", 0 if without == f"step{step}" else size)
        if event < 0.1:
            lab.wait(600)
        elif event < 0.2:
            agent.aside("The user stepped away and is coming back.")
        elif event < 0.25:
            agent.system = [f"It is step {step}.", agent.system[1]]
        elif event < 0.3:
            agent.compact()
        elif event < 0.5:
            agent.ask("Go on.")
    return lab.provider.bill


@pytest.mark.parametrize("seed", range(8))
def test_taking_a_piece_out_lowers_the_bill_by_its_figure(lab, tmp_path, seed):
    bill, step = random_session(lab, seed), f"step{random.Random(seed).randrange(25)}"
    for by, piece in (("tool", step), ("server", "wiki")):
        saved = bill - random_session(Lab(tmp_path / f"{by}.duckdb"), seed, without=piece)
        assert cost_by(lab, by)[piece] == pytest.approx(saved, rel=0.05)


@pytest.mark.parametrize("window", [(), ("--since", "2027-01-02T09:02Z", "--until", "2027-01-02T09:14Z")])
def test_every_view_adds_up_to_the_bill(lab, tmp_path, window):
    random_session(lab, 1)
    lab.warm_agent().subagent("a").ask("Look.")
    lab.agent().errand("You are naming a coding session", "Name it.")
    bill = pytest.approx(lab.json("report", *window)["cost_usd"])
    for view in ((), *(("--by", by) for by in GROUPINGS)):
        rows = lab.json("profile", *view, *window)
        assert (sum(it["cost_usd"] for it in rows), "[not attributed]" in [it["name"] for it in rows]) == (bill, False)
    lab.cli("profile", "--speedscope", tmp_path / "flames.json", *window)
    assert sum(json.loads((tmp_path / "flames.json").read_text())["profiles"][0]["weights"]) == bill


def test_plain_sql_another_ledger_and_a_prune_keep_the_sum(lab, tmp_path):
    bill = random_session(lab, 2)
    lab.cli("report")
    cli("import", lab.ledger, "--ledger", tmp_path / "copy.duckdb")
    assert query(tmp_path / "copy.duckdb", "SELECT sum(cost_usd) FROM carry") == [(pytest.approx(bill),)]
    lab.cli("prune", "--until", "2027-01-02T09:02Z", "--yes")
    left = lab.json("report")["cost_usd"]
    assert query(lab.ledger, "SELECT sum(cost_usd) FROM carry") == [(pytest.approx(left),)]
    assert left < bill
    lab.cli("prune", "--harness", "claude-code", "--yes")
    assert query(lab.ledger, "SELECT count(*) FROM pieces") == [(0,)]


def test_a_threads_deltas_are_followed(lab):
    lab.provider.decide = lambda body: Answer(tool="Read", arguments={"file_path": "big.py"})
    content, thread = [text(prose(2000, 0))], {"type": "create"}
    for size in (20_000, 10, 10, 0):
        content[-1] |= MARK
        body = {"model": "claude-opus-5-5", "max_tokens": 9, "thread": thread}
        reply = json.loads(lab.send(MESSAGES, {}, body | {"messages": [{"role": "user", "content": content}]}))
        content = [{"type": "tool_result", "tool_use_id": reply["content"][0]["id"], "content": prose(size, 1)}]
        thread = {"type": "continue", "previous_message_id": reply["id"]}
        lab.wait(5)
    top = lab.json("profile", "--by", "file")[0]
    assert (top["uses"], top["carried_calls"]) == (4, 3)
    assert top["carried_usd"] == pytest.approx(2 * 20_000 * 0.2e-6, rel=0.05)


def test_the_opening_prompt_is_split_among_memory_files_and_skills(lab):
    memory = f"<system-reminder>\nContents of /shop/CLAUDE.md (project instructions):\n{prose(3000, 0)}"
    skills = f"<system-reminder>\nThe following skills are available:\n\n- a: {'x' * 4000}\n- b: {'y' * 400}\n\nEnd."
    agent = lab.agent(messages=[{"role": "user", "content": [text(memory), text(skills), text("Go.")]}])
    agent.send()
    for by, sizes in (("file", [3000]), ("skill", [1000, 100])):
        named = [it["opening_tokens"] for it in lab.json("profile", "--by", by) if it["id"]]
        assert named == pytest.approx(sizes, rel=0.06)


def write_transcript():
    lines, prompt, cached, now = [], 10_000, 0, datetime.fromtimestamp(START, UTC)

    def add(**line):
        at = (now + timedelta(seconds=len(lines))).isoformat()
        lines.append({"sessionId": "s", "uuid": f"u{len(lines)}", "timestamp": at, "cwd": "/shop"} | line)

    add(type="user", message={"content": "Mend the secret cart"})
    for number in range(200):
        path, grows = ("src/big.py", 30_000) if number < 2 else ("README.md", 10)
        call = {"type": "tool_use", "id": f"t{number}", "name": "Read", "input": {"file_path": f"/shop/{path}"}}
        counts, cached = usage(0, cached, prompt - cached), prompt
        add(type="assistant", message=message(counts, id=f"m{number}", content=[call], model="claude-opus-5-5"))
        result = {"type": "tool_result", "tool_use_id": f"t{number}", "content": "x" * 4 * grows}
        add(type="user", toolUseResult={}, message={"content": [result]})
        prompt += grows
    path = Path.home() / ".claude/projects/shop/s.jsonl"
    path.parent.mkdir(parents=True)
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def test_names_come_from_the_transcript_and_are_stored_nowhere(lab, tmp_path):
    transcript = write_transcript()
    lab.cli("import")
    assert "src/big.py" in lab.cli("profile", "--by", "file").output
    assert "2x 199 calls" in squeezed(lab.cli("profile", "--by", "file").output)
    for command in (["profile"], ["profile", "--by", "prompt"], ["report", "--by", "session", "--json"]):
        assert "Mend the secret cart" in lab.cli(*command).output
    advice = {it["rule"]: it["evidence"] for it in lab.json("advise")["advice"]}
    assert "src/big.py" in advice["costly_results"]
    assert "src/big.py" in advice["repeated_reads"]
    lab.cli("export", tmp_path / "out")
    lab.cli("report", "--html", tmp_path / "page.html")
    lab.cli("profile", "--speedscope", tmp_path / "flames.json")
    transcript.unlink()
    written = [it.read_bytes() for it in tmp_path.rglob("*") if it.is_file()]
    assert not [it for it in written if b"big.py" in it or b"secret cart" in it]
    assert "Jan 02" in lab.cli("profile", "--by", "prompt").output


def long_session(lab, compact_at=None, steps=90):
    """After a compaction it has a summary of 8,000 tokens, and reads 20,000 again."""
    agent = lab.agent(model="claude-sonnet-5")
    agent.ask("Begin.")
    for step in range(steps):
        agent.use("Read", 3500)
        if compact_at and lab.last.prompt_tokens > compact_at:
            usual, lab.provider.output_tokens = lab.provider.output_tokens, 8000
            agent.aside("CRITICAL: Respond with TEXT ONLY.")
            lab.provider.output_tokens, agent.messages = usual, []
            agent.ask(f"This session is being continued from a previous conversation.\n{prose(8000, step)}")
            agent.use("Read", 20_000)
    return lab.provider.bill


def test_compacting_at_a_size_is_billed_as_predicted(lab, tmp_path):
    long_session(lab)
    predicted = lab.json("whatif")["compact_at"]
    for size in (120_000, 200_000):
        billed = long_session(Lab(tmp_path / f"{size}.duckdb"), size)
        assert predicted[str(size)] == pytest.approx(billed, rel=0.05)
    assert '"autoCompactWindow": 200000' in {it["rule"]: it["fix"] for it in lab.json("advise")["advice"]}["compact_at"]


def test_the_users_own_compactions_set_the_assumptions(lab):
    long_session(lab, 100_000, steps=110)
    assumed = lab.json("whatif")["habits"]["assumptions"]
    assert (assumed["summary_tokens"], assumed["reread_tokens"]) == pytest.approx((8000, 20_000), rel=0.25)
    assert assumed["own_compactions"] >= 3


def test_a_fresh_start_and_a_cheaper_subagent_are_priced(lab):
    agent = lab.warm_agent()
    agent.use("Read", 150_000)
    helper = agent.subagent("a")
    helper.ask(prose(100_000, 0))
    lab.wait(4000)
    agent.ask("Back.")
    advice = {it["rule"]: it["usd"] for it in lab.json("advise")["advice"]}
    assert advice["fresh_start"] == pytest.approx(132_000 * 4.8e-6, rel=0.05)
    assert 0.8 * lab.rows[-2].cost_usd < advice["subagent_model"] < lab.rows[-2].cost_usd


def test_everyday_questions(lab):
    lab.now = datetime.now().replace(hour=12).timestamp() - 86_400
    lab.warm_agent()
    lab.wait(86_400)
    lab.agent().ask("Hello.")
    lab.record(f"{MESSAGES}/count_tokens", {"model": "claude-opus-5-5"})
    compared = lab.json("compare", "today", "yesterday")
    assert (compared["a"]["requests"], compared["b"]["requests"]) == (2, 3)
    assert [len(lab.json("turns", *kind)) for kind in ((), ("--kind", "token_count"))] == [4, 1]
    for by, layout in (("week", "%G-W%V"), ("month", "%Y-%m")):
        assert lab.json("report", "--by", by)["groups"][-1][by] == datetime.now().strftime(layout)


def test_charging_in_batches_changes_no_figure(lab, monkeypatch):
    for _ in range(5):
        lab.warm_agent()
    whole = cost_by(lab, "tool")
    monkeypatch.setattr(calls, "_CALLS_AT_ONCE", 4)
    assert cost_by(lab, "tool") == pytest.approx(whole)


def test_an_export_is_not_attributed_in_any_grouping(lab, tmp_path):
    lab.warm_agent()
    lab.cli("export", tmp_path / "out")
    team = Lab(tmp_path / "team.duckdb")
    team.cli("import", tmp_path / "out")
    for by in ("tool", "server", "file", "skill"):
        assert list(cost_by(team, by)) == ["[not attributed]"]


def test_what_is_made_to_be_shared_has_no_name_that_the_user_chose(lab, tmp_path):
    lab.restart(project="canary-project")
    parent = lab.warm_agent(session="canary-session")
    auditor = parent.subagent("canary-agent")
    auditor.ask("Audit.")
    lab.recorder.save()
    with Ledger(lab.ledger).writing() as db:  # as a custom subagent and a transcript of Pi have them
        db.execute("UPDATE requests SET agent_type = 'canary-auditor' WHERE kind = 'subagent'")
        for table in ("requests", "pieces"):
            db.execute(f"UPDATE {table} SET user_prompt_id = user_prompt_id || '/canary-session'")
    for command in ("report --html", "profile --speedscope"):
        lab.cli(*command.split(), tmp_path / "shared")
        assert "canary-" not in (tmp_path / "shared").read_text()
        lab.cli(*command.split(), tmp_path / "named", "--names")
        assert "canary-auditor" in (tmp_path / "named").read_text()


def test_what_outlives_an_edit_is_carried_and_not_added_again(lab):
    agent = lab.warm_agent()
    agent.use("Grep", 9000)
    agent.messages[0]["content"][0]["text"] = "Another opening, and a long one. " * 99
    lab.wait(86_400)
    agent.ask("Go on.")
    [grep] = [it for it in lab.json("profile", "--by", "tool", "--since", "2027-01-03") if it["name"] == "Grep"]
    assert (grep["uses"], grep["added_usd"], grep["carried_usd"] > 0) == (0, 0, True)
