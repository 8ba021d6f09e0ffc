import os
import time

import pytest

from tests.support.lab import Lab

ORIGINAL_ENVIRONMENT = dict(os.environ)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's ledger, config, proxy, keys or time zone."""
    for name in list(os.environ):
        if name not in ("PATH", "CI", "TMPDIR") and not name.startswith("PYTEST"):
            monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "data" / "ledger.duckdb"


@pytest.fixture
def lab(ledger):
    lab = Lab(ledger)
    yield lab
    lab.recorder.close()


@pytest.fixture
def install_environment():
    """For installing packages, which needs the machine's registry settings."""
    return ORIGINAL_ENVIRONMENT
