"""Reading never alters, and only `repair` patches a file."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest

from ledger import repair
from ledger.ledger import Ledger
from ledger.queries.totals import summary
from tests.support.lab import cli, query, squeezed
from tests.support.wire import MESSAGES, ask, message

COUNT = "SELECT count(*) FROM requests"
FIRST_BLOCK, BLOCK_BYTES, SLOT_BYTES = 3 * 4096, 2**18, 4088


@pytest.mark.parametrize("is_shared", [True, False])
def test_threads_read_a_healthy_ledger_while_rows_arrive(lab, monkeypatch, is_shared):
    lab.warm_agent()
    monkeypatch.delattr(os, "umask")
    shared = Ledger(lab.ledger)

    def read(_):
        with (shared if is_shared else Ledger(lab.ledger)).calls() as calls:
            return summary(calls).requests

    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(read, range(60))
        lab.record(MESSAGES, ask(), message())
        assert set(counts) <= {3, 4}
    assert read(None) == 4


def test_reading_leaves_the_inbox_where_it_is(lab):
    agent = lab.warm_agent()
    query(lab.ledger, COUNT)
    agent.ask("More.")
    before = lab.ledger.read_bytes()
    with Ledger(lab.ledger).reading() as db:
        assert db.sql(COUNT).fetchall() == [(3,)]
    assert lab.ledger.read_bytes() == before


def test_the_ledger_its_log_and_an_export_are_private_under_any_umask(lab, tmp_path):
    os.umask(0o022)
    lab.warm_agent()
    with Ledger(lab.ledger).writing():
        assert {path.stat().st_mode & 0o077 for path in lab.ledger.parent.glob("*")} == {0}
    lab.cli("export", tmp_path / "export")
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "export").rglob("*")} == {0}
    assert sorted(path.name for path in lab.ledger.parent.iterdir()) == ["ledger.duckdb", "ledger.duckdb.state"]


@pytest.mark.parametrize(
    "statement",
    [
        "USE memory; DETACH ledger; ATTACH '{ledger}' AS w; DELETE FROM w.requests",
        "COPY (SELECT 1) TO '{other}'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{other}'",
        "/* */ EXPLAIN (ANALYZE) COPY (SELECT 1) TO '{ledger}.wal'",
        "EXPORT DATABASE '{other}.folder'",
        "SELECT * FROM read_text('{other}')",
        "PRAGMA enable_profiling",
        "CALL enable_logging(storage = 'file', storage_path = '{other}.csv')",
        "SET enable_external_access = true",
    ],
)
def test_sql_can_change_nothing_and_read_no_other_file(lab, tmp_path, statement):
    lab.warm_agent()
    query(lab.ledger, COUNT)
    (tmp_path / "other").write_text("precious")

    def contents():  # but for the state file, which the lab itself saves before each command
        return {it: it.read_bytes() for it in tmp_path.rglob("*") if it.is_file() and "state.sqlite" not in it.name}

    before = contents()
    lab.cli("sql", statement.format(ledger=lab.ledger, other=tmp_path / "other"), status=2)
    assert contents() == before


@pytest.mark.parametrize(
    "statement", ["DESCRIBE requests", "PIVOT requests ON kind", "EXPLAIN ANALYZE FROM misses", "SELECT now()"]
)
def test_sql_still_answers_every_form_of_question(lab, statement):
    lab.warm_agent()
    assert lab.json("sql", statement)


def damage(lab, change):
    """Changes the metadata block, and leaves the empty log that a kill would."""
    lab.warm_agent()
    [(block, free_slots)] = query(lab.ledger, "SELECT block_id, free_list FROM pragma_metadata_info()")
    content = bytearray(lab.ledger.read_bytes())
    change(content, FIRST_BLOCK + block * BLOCK_BYTES + 8, free_slots)
    lab.ledger.write_bytes(content)
    Path(f"{lab.ledger}.wal").touch()
    return bytes(content)


def tear_a_checkpoint(content, start, free_slots):
    at = start + max(free_slots) * SLOT_BYTES + 100
    content[at : at + 27] = b"half of the next checkpoint"


def flip_a_live_bit(content, start, free_slots):
    """In a column's name, so that the file would still open."""
    places = (content.find(b"removed_tokens", start + slot * SLOT_BYTES) for slot in range(64))
    content[next(at for at in places if (at - start) // SLOT_BYTES not in free_slots) + 3] ^= 1


def test_only_repair_mends_a_torn_checkpoint_and_rows_wait_meanwhile(lab):
    damaged = damage(lab, tear_a_checkpoint)
    lab.record(MESSAGES, ask(), message())
    for command in ("report", "reprice"):
        assert "`cacheprof repair`" in lab.cli(command, status=2).stderr
    assert lab.ledger.read_bytes() == damaged
    original = Path(lab.json("repair")["repaired"]["original"])
    assert (original.read_bytes(), query(lab.ledger, COUNT)) == (damaged, [(4,)])
    assert "Nothing was changed" in lab.cli("repair").output


def test_repair_does_not_hide_a_flipped_bit(lab):
    damaged = damage(lab, flip_a_live_bit)
    lab.cli("report", status=2)
    assert "a bit that is in use has flipped" in squeezed(lab.cli("repair", status=2).stderr)
    assert lab.ledger.read_bytes() == damaged


def test_repair_runs_only_on_a_duckdb_that_it_was_tested_with(lab, monkeypatch):
    damaged = damage(lab, tear_a_checkpoint)
    monkeypatch.setattr(repair, "TESTED_WITH", ("0.1",))
    assert f"this is {duckdb.__version__}" in lab.cli("repair", status=2).stderr
    assert lab.ledger.read_bytes() == damaged


def test_a_parquet_row_with_no_time_is_named_and_breaks_no_command(lab, tmp_path):
    lab.warm_agent()
    with Ledger(lab.ledger).writing() as db:
        db.execute("UPDATE requests SET started_at = NULL WHERE previous_id IS NULL")
        db.execute(f"COPY requests TO '{tmp_path}/rows.parquet'")
    for command in ("reprice", "report --by day", "turns", "advise", "status", f"report --html {tmp_path}/a.html"):
        lab.cli(*command.split())
    result = json.loads(cli("import", tmp_path / "rows.parquet", "--json").stdout)
    assert (result["added"], len(result["problems"][0]["bad_lines"])) == (2, 1)
