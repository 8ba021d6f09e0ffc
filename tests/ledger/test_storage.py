import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import nullcontext

import duckdb
import pytest

from classifier.carry.context import Piece
from ledger.errors import UserError
from ledger.ledger import Ledger
from ledger.recording.rows import Prompt
from ledger.row import Row
from ledger.storage import inbox, schema
from tests.support.lab import cli, query
from tests.support.live import holding
from tests.support.wire import MESSAGES, ask, message

COUNT = "SELECT count(*), count(DISTINCT id) FROM requests"


def test_the_structs_and_the_tables_have_the_same_columns(ledger):
    with Ledger(ledger).writing() as db:
        assert list(schema.columns(db, "requests")) == list(Row.__struct_fields__)
        assert set(schema.columns(db, "prompts")) - {"fill", "tools_called"} == set(Prompt.__struct_fields__)
        assert set(schema.columns(db, "pieces")) - {"segment_id", "request_id"} < set(Piece.__struct_fields__)


def test_a_new_ledger_opens_in_older_clients(ledger):
    with Ledger(ledger).writing():
        pass
    [(tags,)] = query(ledger, "SELECT tags FROM duckdb_databases() WHERE database_name = 'ledger'")
    assert tags["storage_version"].startswith("v1.4.0")


def test_a_migration_keeps_every_row_and_a_failed_one_changes_nothing(lab, tmp_path, monkeypatch):
    lab.warm_agent()
    assert query(lab.ledger, COUNT) == [(3, 3)]
    second = tmp_path / "002.sql"
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, second])
    second.write_text("ALTER TABLE requests ADD COLUMN extra INTEGER; SELECT error('interrupted')")
    with pytest.raises(duckdb.Error, match="interrupted"):
        query(lab.ledger, COUNT)
    second.write_text("ALTER TABLE requests ADD COLUMN extra INTEGER")
    assert query(lab.ledger, "SELECT count(*), count(extra) FROM requests") == [(3, 0)]


def made_by(statement):
    def make(path):
        with duckdb.connect(str(path)) as db:
            db.execute(statement)

    return make


@pytest.mark.parametrize(
    ("make", "message_"),
    [
        (lambda path: path.write_bytes(b"notes " * 5000), "corrupt or not a ledger"),
        (made_by("CREATE TABLE mine (a INT)"), "not a cacheprof ledger"),
        (
            made_by("CREATE TABLE requests (a INT); CREATE TABLE schema_version AS SELECT 99 AS version"),
            "newer version",
        ),
    ],
)
def test_a_file_that_is_not_ours_is_named_and_left_alone(lab, make, message_):
    make(lab.ledger)
    before = lab.ledger.read_bytes()
    lab.record(MESSAGES, ask(), message())
    error = lab.cli("report", status=2).stderr
    assert message_ in error
    assert str(lab.ledger) in error
    assert lab.ledger.read_bytes() == before
    lab.ledger.unlink()
    assert query(lab.ledger, COUNT) == [(1, 1)]


@pytest.mark.parametrize("read_only", [True, False])
def test_commands_see_every_row_while_another_program_holds_the_ledger(lab, read_only):
    agent = lab.warm_agent()
    query(lab.ledger, COUNT)
    with holding(lab.ledger, read_only):
        agent.ask("More.")
        assert lab.json("report")["requests"] == 4
        with pytest.raises(UserError, match="Another program"), Ledger(lab.ledger).writing(patience=0):
            pass
    assert query(lab.ledger, COUNT) == [(4, 4)]


def test_a_torn_line_is_skipped_and_counted(lab, caplog):
    lab.warm_agent()
    [file] = inbox.waiting(lab.ledger)
    file.write_bytes(file.read_bytes()[:-40])
    lab.restart()
    lab.record(MESSAGES, ask(), message())
    assert query(lab.ledger, COUNT) == [(3, 3)]
    assert "skipped 1 torn line" in caplog.text


def test_a_full_disk_holds_rows_until_there_is_room(lab, monkeypatch):
    real_write = os.write
    lab.record(MESSAGES, ask(), message())
    with monkeypatch.context() as full:
        full.setattr(os, "write", lambda descriptor, data: real_write(descriptor, data[:10]))
        with pytest.raises(OSError, match="no space"):
            lab.recorder.inbox.append(b'{"id": "held", "started_at": "2027-01-02 09:00:00"}\n')
    lab.record(MESSAGES, ask(), message())
    assert query(lab.ledger, COUNT) == [(3, 3)]


def test_kill_9_during_creation_and_batches_loses_and_repeats_nothing(lab):
    mover = """if True:
        import sys, pathlib
        from ledger.ledger import Ledger
        print(flush=True)
        while True:
            with Ledger(pathlib.Path(sys.argv[1])).writing():
                pass"""
    rng = random.Random(1)
    for _ in range(12):
        with subprocess.Popen([sys.executable, "-c", mover, lab.ledger], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            deadline = time.monotonic() + rng.uniform(0.02, 0.25)
            while time.monotonic() < deadline:
                lab.record(MESSAGES, ask(), message())
            process.kill()
        assert process.returncode == -signal.SIGKILL
        if lab.ledger.exists():
            lab.cli("repair")  # a kill can tear a checkpoint
    assert query(lab.ledger, COUNT) == [(len(lab.rows),) * 2]
    assert query(lab.ledger, "SELECT count(*) FROM prompts") == [(len(lab.rows),)]


def test_odd_characters_in_the_path(tmp_path):
    path = tmp_path / "it's [my] data=1 *" / "main.duckdb"
    cli("import", "flows/healthy.mitm", "--ledger", path)
    assert query(path, COUNT) == [(4, 4)]


def test_looking_at_a_missing_ledger_creates_nothing(ledger):
    assert "cacheprof run" in cli("report", "--ledger", ledger).output
    assert not ledger.parent.exists()


@pytest.mark.parametrize("writes", [1, 99])
def test_a_copy_that_spans_a_write_is_not_used(lab, monkeypatch, writes):
    def copy_during_a_write(source, target):
        copyfile(source, target)
        if source == str(lab.ledger) and next(remaining, False):
            os.truncate(target, 20_000)
            os.utime(source, ns=(0, lab.ledger.stat().st_mtime_ns + 10**9))

    lab.warm_agent()
    query(lab.ledger, COUNT)
    copyfile, remaining = shutil.copyfile, iter([True] * writes)
    monkeypatch.setattr(shutil, "copyfile", copy_during_a_write)
    outcome = nullcontext() if writes == 1 else pytest.raises(UserError, match="keeps writing")
    with outcome, Ledger(lab.ledger).snapshot() as db:
        assert db.sql(COUNT).fetchall() == [(3, 3)]
