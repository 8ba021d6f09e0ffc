"""Labelled traffic that lives outside the project. Skipped where it is absent."""

import subprocess
import sys
import tarfile

import pytest

from tests.support.lab import cli, query
from tests.support.live import ROOT

CORPUS = ROOT.parent / "shared" / "corpus"
pytestmark = [pytest.mark.outside, pytest.mark.skipif(not CORPUS.exists(), reason="no corpus beside the checkout")]


@pytest.mark.parametrize("folder", ["agents", "providers", "misses", "field"])
def test_every_label_holds(folder):
    result = subprocess.run(
        [sys.executable, CORPUS / "score", CORPUS / folder], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_real_write_then_read_sequences_raise_no_false_cause(ledger):
    cli("import", *(CORPUS / "providers").glob("*.xz"), "--ledger", ledger)
    # These three recordings change the tool choice, change the system prompt, and repeat a request that misses.
    assert query(ledger, "SELECT miss_cause, provider FROM misses WHERE lost_tokens > 2000 ORDER BY 1") == [
        ("params_changed", "bedrock"),
        ("system_changed", "google"),
        ("unexplained", "openai"),
    ]
    # The small losses: a tool choice again, and markers that are absent or short of the history.
    small = query(ledger, "SELECT miss_cause, count(*) FROM misses WHERE lost_tokens BETWEEN 1 AND 2000 GROUP BY 1")
    assert dict(small) == {"params_changed": 1, "breakpoint_stuck": 1, "breakpoints_missing": 3}


def test_claude_codes_cache_reads_in_the_real_history_equal_ccusages(ledger, tmp_path):
    with tarfile.open(CORPUS / "history.tar.xz") as archive:
        archive.extractall(tmp_path / "history", filter="data")
    cli("import", tmp_path / "history", "--ledger", ledger)
    reads = "SELECT sum(cache_read_tokens) FROM requests WHERE harness = 'claude-code'"
    assert query(ledger, reads) == [(1_686_478_164,)]
    unplaced = "SELECT sum(wasted_usd) FILTER (miss_cause = 'unexplained' AND miss_sort IS NULL) / sum(wasted_usd)"
    assert query(ledger, f"{unplaced} FROM misses")[0][0] < 0.05
