"""`on`, `off` and `doctor`, with a stand-in for the agent."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ledger.storage.paths import data_folder, ledger_path
from scripts.launch.agent_settings import read_settings
from tests.support.lab import cli, query, squeezed
from tests.support.live import BIN, eventually
from tests.support.runs import ANTHROPIC, FETCH, kill_proxies
from tests.support.wire import ask

COUNT = "SELECT count(*) FROM requests"
SETTINGS = {
    "compact": b'{"theme":"dark"}',
    "windows": b'\xef\xbb\xbf{\r\n\t"theme": "dark"\r\n}\r\n',
    "commented": b'// mine {\n/* too */ {\n  "theme": "dark", // why\n}',
    "empty object": b"{}\n",
    "blank": b"",
    "absent": None,
}


@pytest.fixture
def claude(tmp_path, monkeypatch, corporate):
    """Prints its arguments, makes one call, and exits 3."""
    program = tmp_path / "real bin" / "claude"
    program.parent.mkdir()
    (tmp_path / "fetch.py").write_text(FETCH)
    call = f"{sys.executable} {tmp_path}/fetch.py '{json.dumps(ask())}' {ANTHROPIC}"
    program.write_text(f"""#!/bin/sh\nprintf '[%s]' "$@"\n{call}\nexit 3""")
    program.chmod(0o700)
    monkeypatch.setenv("PATH", f"{program.parent}:{BIN}:/usr/bin:/bin")
    for name, value in corporate.environment.items():
        monkeypatch.setenv(name, value)
    return program


def in_new_terminal(command):
    result = subprocess.run(["bash", "-c", f". ~/.bashrc; {command}"], capture_output=True, text=True)
    return result.stdout, result.stderr, result.returncode


def users_files():
    files = (path for path in Path.home().rglob("*") if not path.is_relative_to(Path.home() / ".local"))
    return {path: (path.is_symlink(), path.stat().st_mode, path.is_file() and path.read_bytes()) for path in files}


def test_a_plain_agent_is_recorded_with_its_arguments_and_status_and_after_a_reboot(claude, tmp_path):
    cli("on", "claude", "--yes")
    for calls in (1, 2):
        assert in_new_terminal("""claude 'a b' '' "it's \\$x" """) == ("[a b][][it's $x]200\n", "", 3)
        eventually(lambda calls=calls: query(ledger_path(), COUNT) == [(calls,)])
        kill_proxies(tmp_path)


@pytest.mark.parametrize("command", ["claude", "sh -c claude"])
def test_a_run_keeps_its_options_and_records_once(claude, ledger, command):
    cli("on", "claude", "--yes")
    assert in_new_terminal(f"cacheprof run --ledger {ledger} --tag a -- {command}")[2] == 3
    assert (query(ledger, "SELECT tag FROM requests"), ledger_path().exists()) == ([("a",)], False)


def test_the_agent_runs_as_it_is_when_cacheprof_cannot_or_is_gone(claude, monkeypatch, tmp_path):
    python = Path(shutil.copy("/bin/false", tmp_path / "python"))
    cli("on", "claude", "--yes")
    output, warning, _ = in_new_terminal("HTTPS_PROXY=socks5://a.test claude")
    assert (output[:2], warning.startswith("cacheprof: not recording: Your proxy is a socks5")) == ("[]", True)
    monkeypatch.setattr(sys, "executable", str(python))
    cli("on", "claude", "--yes")
    wrapper = json.loads(read_settings(Path.home() / ".claude/settings.json")["processWrapper"])
    for damage in (lambda: None, python.unlink, lambda: shutil.rmtree(data_folder())):
        damage()
        assert in_new_terminal("claude") == ("[]200\n", "", 3)
        assert subprocess.run([*wrapper, claude], capture_output=True).stdout == b"[]200\n"


def test_the_editor_extension_is_recorded(claude):
    settings = Path.home() / ".config/Code/User/settings.json"
    settings.parent.mkdir(parents=True)
    cli("on", "claude", "--yes")
    wrapper = read_settings(settings)["claudeCode.claudeProcessWrapper"]
    assert subprocess.run([wrapper, claude, "--flag"], capture_output=True).stdout == b"[--flag]200\n"
    eventually(lambda: query(ledger_path(), COUNT) == [(1,)])


@pytest.mark.parametrize("saved_as", SETTINGS)
def test_off_restores_every_byte_mode_and_link(claude, monkeypatch, saved_as):
    home = Path.home()
    if SETTINGS[saved_as] is not None:
        (home / ".claude").mkdir()
        (home / ".claude/settings.json").write_bytes(SETTINGS[saved_as])
    (home / "dotfile").write_bytes(b"# caf\xe9\nalias a=b")
    (home / "dotfile").chmod(0o644)
    (home / ".bashrc").symlink_to("dotfile")
    monkeypatch.setenv("SHELL", "/usr/bin/fish")
    before = users_files()
    cli("on", "--yes")
    while_on = users_files()
    assert "processWrapper" in read_settings(home / ".claude/settings.json")
    cli("on", "--yes")
    assert users_files() == while_on
    cli("off")
    assert users_files() == before


def test_off_keeps_what_was_edited_since_and_the_other_agents(claude):
    settings, bashrc = Path.home() / ".claude/settings.json", Path.home() / ".bashrc"
    cli("on", "claude", "codex", "--yes")
    settings.write_text(json.dumps({"model": "opus"} | read_settings(settings), indent=4))
    bashrc.write_text(bashrc.read_text() + "alias a=b\n")
    cli("off", "claude")
    assert (json.loads(settings.read_text()), "cacheprof" in bashrc.read_text()) == ({"model": "opus"}, True)
    assert in_new_terminal("claude") == ("[]200\n", "", 3)
    cli("off")
    assert (bashrc.read_text(), ledger_path().exists()) == ("alias a=b\n", False)


def test_it_shows_its_changes_and_asks(claude):
    before = users_files()
    output = cli("on", input="n\n", status=1).output
    assert all(name in "".join(output.split()) for name in (".bashrc", "processWrapper"))
    assert (users_files(), data_folder().exists()) == (before, False)
    assert "is not one of claude" in cli("on", "clod", status=2).output


@pytest.mark.parametrize("content", ['{"processWrapper": "/opt/company"}', '{"theme": '])
def test_another_wrapper_or_a_broken_file_is_left_alone_and_named(claude, content):
    settings = Path.home() / ".claude/settings.json"
    settings.parent.mkdir()
    settings.write_text(content)
    assert "processWrapper" in cli("on", "--yes", "--no-status-line").output
    assert settings.read_text() == content
    claude.write_text("#!/bin/sh\necho ${CLAUDE_CODE_PROCESS_WRAPPER-unset}")
    assert in_new_terminal("claude")[0] == "unset\n"


def test_doctor_says_what_is_recorded_and_what_is_wrong(claude, monkeypatch):
    assert "claude recorded only under `cacheprof run`" in squeezed(cli("doctor").output)
    cli("on", "--yes")
    assert "not the first claude on this shell's PATH" in squeezed(cli("doctor", status=1).output)
    in_new_terminal("claude")
    monkeypatch.setenv("PATH", f"{data_folder()}/bin:{os.environ['PATH']}")
    health = json.loads(cli("doctor", "--json").stdout)
    assert [(it["state"], it["ledger"]) for it in health["proxies"]] == [("running", str(ledger_path()))]
    (Path.home() / ".claude/settings.json").write_text("{}")
    monkeypatch.setenv("HTTPS_PROXY", "socks5://proxy.test")
    report = squeezed(cli("doctor", status=1).output)
    assert all(problem in report for problem in ("is out of date", "a socks5 proxy"))


@pytest.mark.parametrize(("variable", "warns"), [("CACHEPROF_CONFIG=missing.yaml", True), ("XDG_DATA_HOME=~/b", False)])
def test_recording_goes_on_with_a_bad_config_or_another_data_folder(claude, variable, warns):
    cli("on", "claude", "--yes")
    output, warning, _ = in_new_terminal(f"{variable} claude")
    assert (output, "Cannot read the config" in warning) == ("[]200\n", warns)
    eventually(lambda: query(ledger_path(), COUNT) == [(1,)])


def test_the_wrapper_passes_on_exported_functions_and_odd_names(claude):
    claude.write_text(f"#!{sys.executable}\nimport os; print(*os.environ)")
    cli("on", "claude", "--yes")
    names = in_new_terminal("f() { :; }; export -f f; env a.b=1 claude")[0].split()
    assert {"BASH_FUNC_f%%", "a.b", "HTTPS_PROXY"} <= set(names)


@pytest.mark.parametrize(("arguments", "first"), [("stop 12", "[stop]"), ("-p stop", "[--settings]")])
def test_a_subcommand_stays_first(claude, corporate, arguments, first):
    (Path.home() / ".claude").mkdir()
    (Path.home() / ".claude/settings.json").write_text(json.dumps({"env": {"NO_PROXY": "anthropic.com"}}))
    assert in_new_terminal(f"cacheprof run -- claude {arguments}")[0].startswith(first)


def test_off_keeps_hard_links_dangling_links_and_comments(claude):
    home, settings = Path.home(), Path.home() / ".claude/settings.json"
    (home / "dotfile").write_text("alias a=b\n")
    (home / ".bashrc").hardlink_to(home / "dotfile")
    (home / ".profile").symlink_to("absent")
    cli("on", "claude", "--yes")
    comment = '// "processWrapper": "mine",\n'
    settings.write_text(settings.read_text().replace("{", "{" + comment + '"a": 1,', 1))
    cli("off")
    assert (read_settings(settings), comment in settings.read_text()) == ({"a": 1}, True)
    assert (home / ".bashrc").samefile(home / "dotfile")
    assert ((home / ".profile").is_symlink(), (home / "absent").exists()) == (True, False)
