import gc
import os
import time

import pytest

from ledger.storage.paths import locked
from scripts.simulator.provider import Provider
from scripts.simulator.server import serving
from tests.support.lab import Lab
from tests.support.real_agents import install
from tests.support.runs import kill_proxies

ORIGINAL_ENVIRONMENT = dict(os.environ)


def pytest_itemcollected(item):
    is_optional = item.get_closest_marker("agents") or item.get_closest_marker("llama")
    if {"install_environment", "browser"} & set(item.fixturenames) and not is_optional:
        item.add_marker("outside")


def pytest_collection_finish():
    gc.freeze()  # searching all that was imported for garbage would be a good part of the run
    gc.set_threshold(50_000)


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
    yield
    kill_proxies(tmp_path)


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "data" / "ledger.duckdb"


@pytest.fixture
def lab(ledger):
    lab = Lab(ledger)
    yield lab
    lab.recorder.close()


@pytest.fixture
def corporate(tmp_path):
    """A corporate proxy with a CA of its own, which answers for every host."""
    with serving(Provider(), tmp_path / "corporate") as server:
        server.environment = {
            "HTTPS_PROXY": server.url.replace("//", "//me:p%40ss@"),
            "SSL_CERT_FILE": str(server.ca_file),
        }
        yield server


@pytest.fixture(scope="session")
def install_environment():
    """For installing packages, which needs the machine's registry settings."""
    return ORIGINAL_ENVIRONMENT


@pytest.fixture(scope="session")
def agents(tmp_path_factory, install_environment, worker_id):
    """A folder with the real Claude Code, Codex and Node 22, installed once for all workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "agents"
    with locked(folder / "install.lock"):
        if not (folder / "package-lock.json").exists():
            install(folder, install_environment, "@anthropic-ai/claude-code", "@openai/codex", "node@22")
    return folder / "node_modules" / ".bin"
