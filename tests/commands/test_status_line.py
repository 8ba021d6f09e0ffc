"""`on` offers Claude Code's status line, and `off` takes it out."""

import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ledger.storage.paths import data_folder, ledger_path
from scripts.launch.agent_settings import read_settings
from tests.support.lab import Lab, cli, squeezed


@pytest.fixture
def settings():
    path = Path.home() / ".claude/settings.json"
    path.parent.mkdir()
    path.write_text('{"theme": "dark"}')
    return path


@pytest.mark.parametrize(
    ("options", "answers", "is_added"),
    [
        ("claude", "y\ny\n", True),
        ("claude", "y\nn\n", False),
        ("claude", "y\n", False),
        ("claude --status-line", "y\n", True),
        ("claude --yes", "", True),
        ("claude --yes --no-status-line", "", False),
        ("codex --yes", "", False),
    ],
)
def test_it_is_an_offer_that_off_undoes(settings, options, answers, is_added):
    assert "Recording is on" in cli("on", *options.split(), input=answers).output
    assert ("statusLine" in read_settings(settings)) == is_added
    cli("off")
    assert (settings.read_text(), (data_folder() / "status-line").exists()) == ('{"theme": "dark"}', False)


def test_it_refreshes_shows_the_named_session_and_is_silent_once_cacheprof_is_gone(settings, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "it's $odd {"))
    lab = Lab(ledger_path())
    lab.now = time.time() - 30
    lab.agent(session="mine", ttl="1h").ask("Hello.")
    lab.agent().ask("A later session.")
    lab.recorder.close()
    cli("on", "claude", "--yes")
    line = read_settings(settings)["statusLine"]

    def drawn():
        options = {"input": '{"session_id": "mine"}', "env": {"HOME": str(Path.home())}, "text": True}
        return subprocess.check_output(line["command"], shell=True, stderr=subprocess.STDOUT, **options)

    assert line["refreshInterval"] > 0
    assert re.search(r"cold in 5\d", drawn())
    shutil.rmtree(data_folder())
    assert drawn() == ""


@pytest.mark.parametrize(
    ("own", "note"),
    [
        ({"type": "command", "command": "mine.sh"}, "Your own status line stays."),
        ({"type": "command", "command": "cacheprof status"}, 'Add "refreshInterval"'),
        (None, "Your own status line stays."),
    ],
)
def test_the_users_own_is_never_replaced_or_removed(settings, own, note):
    before = json.dumps({"statusLine": own})
    settings.write_text(before)
    assert note in squeezed(cli("on", "claude", "--yes", "--status-line").output)
    assert read_settings(settings)["statusLine"] == own
    cli("off")
    assert settings.read_text() == before


@pytest.mark.parametrize(("change", "stays"), [({"padding": 2, "refreshInterval": 9}, False), ({"command": "a"}, True)])
def test_ours_becomes_the_users_own_only_with_another_command(settings, change, stays):
    cli("on", "claude", "--yes")
    edited = read_settings(settings)["statusLine"] | change
    settings.write_text(json.dumps({"first": 1} | read_settings(settings) | {"statusLine": edited}, indent=2))
    cli("on", "claude", "--yes")
    assert read_settings(settings)["statusLine"] == edited
    cli("off")
    assert json.loads(settings.read_text()) == {"first": 1, "theme": "dark"} | ({"statusLine": edited} if stays else {})


def test_it_follows_cacheprof_to_a_new_place_without_asking_again(settings, monkeypatch):
    cli("on", "claude", "--yes")
    monkeypatch.setattr(sys, "executable", "/moved/python")
    assert "Add the status line?" not in cli("on", "claude", input="y\n").output
    assert "/moved/python" in (data_folder() / "status-line").read_text()


def test_a_broken_settings_file_is_left_alone(settings):
    settings.write_text('{"theme": ')
    assert "no status line is added" in squeezed(cli("on", "claude", "--yes").output)
    assert settings.read_text() == '{"theme": '
