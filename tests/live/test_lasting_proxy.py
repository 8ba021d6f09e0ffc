"""The background proxy: shared, supervised, upgraded in place, and its owner's alone."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from scripts.simulator.agent import prose, text
from scripts.simulator.server import serving
from tests.support.lab import cli, query, squeezed
from tests.support.live import ROOT, Scripted, eventually, plain_client
from tests.support.runs import ANTHROPIC, FETCH, fetch, kill_all, proxy_processes, puppet, run
from tests.support.wire import MARK, ask, sse, stream_events, usage

EVENTS = stream_events(usage(1_000_000, output=0), {"output_tokens": 0})
FIRST, REST = sse(EVENTS[:1]), sse(EVENTS[1:])
COUNT = "SELECT count(*) FROM requests"
LABELS = "SELECT project, git_branch, tag, run_id IS NOT NULL FROM requests ORDER BY started_at"
CALL = [sys.executable, "-c", FETCH, json.dumps(ask()), ANTHROPIC]


def project(tmp_path, name):
    subprocess.run(["git", "init", "-q", "-b", f"{name}-branch", tmp_path / name], check=True)
    return tmp_path / name


def test_runs_share_one_proxy_and_each_row_has_its_own_runs_labels(ledger, corporate, tmp_path):
    with (
        puppet(ledger, "--tag", "a", cwd=project(tmp_path, "shop"), **corporate.environment) as first,
        puppet(ledger, cwd=project(tmp_path, "blog"), **corporate.environment) as second,
    ):
        for agent in (first, second, first):
            agent.call(body=ask(f"From {agent.proxy.username}, call {len(corporate.connected)}"))
        assert (first.proxy.port, len(proxy_processes("server"))) == (second.proxy.port, 1)
        assert "on 1 call" in second.leave()
        assert "on 2 calls" in first.leave()
    shop, blog = ("shop", "shop-branch", "a", True), ("blog", "blog-branch", None, True)
    assert eventually(lambda: plain_client(ledger, LABELS)) == [shop, blog, shop]
    assert query(ledger, "SELECT count(DISTINCT session_id) FROM requests") == [(2,)]


def test_six_first_runs_at_once_agree_on_one_ca(ledger, corporate):
    def one_run(number):
        return run(ledger, "--payloads", number % 3, *fetch(ANTHROPIC), **corporate.environment).stdout

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(one_run, range(6))) == ["200\n"] * 6
    assert (query(ledger, COUNT), len(proxy_processes("server"))) == ([(6,)], 3)


@pytest.mark.parametrize("victims", ["server", "supervisor", ""], ids=["server", "supervisor", "both"])
def test_a_killed_proxy_comes_back_on_its_address(ledger, corporate, victims):
    with puppet(ledger, "--tag", "t", **corporate.environment) as agent:
        killed = proxy_processes(victims)
        kill_all(killed)
        eventually(lambda: len(set(proxy_processes()) - set(killed)) == len(proxy_processes()) == 2)
        assert "Done." in agent.call()
        summary = squeezed(agent.leave())
    assert ("restarted" in summary, "on 1 call" in summary) == (victims != "supervisor", True)
    assert query(ledger, "SELECT tag FROM requests") == [("t",)]


def test_a_call_that_is_made_during_a_restart_waits_and_succeeds(ledger, corporate):
    with puppet(ledger, **corporate.environment) as agent:
        [server] = proxy_processes("server")
        server.kill()
        eventually(lambda: server not in proxy_processes("server"))
        assert "Done." in agent.call()


def test_it_lives_while_any_process_has_its_address_and_no_longer(ledger, corporate, tmp_path):
    with puppet(ledger, **corporate.environment) as agent:
        environment = agent.environment
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=environment, start_new_session=True):
        [supervisor] = proxy_processes("supervisor")
        supervisor.terminate()  # from now on it does not linger
        with pytest.raises(AssertionError):
            eventually(lambda: not proxy_processes(), seconds=4)
        assert subprocess.check_output(CALL, env=environment) == b"200\n"
    eventually(lambda: not proxy_processes())
    assert plain_client(ledger, COUNT) == [(1,)]
    with puppet(ledger, **corporate.environment) as agent:
        assert agent.proxy.port == int(environment["HTTPS_PROXY"].rpartition(":")[2])
        assert agent.environment["SSL_CERT_FILE"] == environment["SSL_CERT_FILE"]


def test_a_process_that_left_its_run_has_its_own_folder_and_no_tag(ledger, corporate, tmp_path):
    opening = f"<environment_context>\n  <cwd>{project(tmp_path, 'blog')}</cwd>"
    codex = {"model": "gpt-5.5", "input": [{"role": "user", "content": opening}], "prompt_cache_key": "s"}
    codex["instructions"] = "You are Codex."
    daemon_call = [sys.executable, "-c", FETCH, json.dumps(codex), "https://api.openai.com/v1/responses"]
    with puppet(ledger, "--tag", "a", cwd=project(tmp_path, "shop"), **corporate.environment) as agent:
        agent.evaluate(f"subprocess.call({CALL!r}, stdout=subprocess.DEVNULL, start_new_session=True)")
        for call in (CALL, daemon_call):
            subprocess.run(call, env=agent.environment, start_new_session=True, check=True)
    subprocess.run(CALL, env=agent.environment, check=True)  # a job of the same terminal that outlives the run
    its_own, unknown = ("shop", "shop-branch", "a", True), (None, None, None, False)
    eventually(lambda: query(ledger, COUNT) == [(4,)])
    assert query(ledger, LABELS) == [its_own, unknown, ("blog", "blog-branch", None, False), its_own]


@pytest.fixture
def slow_gateway():
    """Its first reply stops half way until the test lets it go on."""
    may_finish = threading.Event()

    def answer(body):
        yield FIRST
        assert len(server.provider.received) > 1 or may_finish.wait(60)
        yield REST

    with serving(Scripted(answer)) as server:
        server.may_finish, server.messages = may_finish, f"{server.url}/v1/messages"
        yield server
        may_finish.set()


def begin_stream(agent, gateway):
    agent.evaluate(f"(stream := post({gateway.messages!r}, {ask()!r})).read({len(FIRST)}).decode()")


def finish_stream(agent, gateway):
    gateway.may_finish.set()
    assert agent.evaluate("stream.read().decode()") == REST.decode()


def test_an_edited_config_applies_without_cutting_a_stream(ledger, slow_gateway, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("prices: {'claude-*': {input: 1, output: 1}}")
    options = {"ANTHROPIC_BASE_URL": slow_gateway.url, "CACHEPROF_CONFIG": str(config)}
    with puppet(ledger, **options) as agent:
        begin_stream(agent, slow_gateway)
        config.write_text("prices: {'claude-*': {input: 7, output: 1}}")
        assert "Spent $7.00" in run(ledger, *fetch(slow_gateway.messages), **options).stderr
        config.write_text("prizes: {}")
        assert "prizes: unknown key" in run(ledger, "--", "true", **options).stderr
        finish_stream(agent, slow_gateway)
    assert query(ledger, "SELECT outcome, cost_usd FROM requests") == [("ok", 7)] * 2


@pytest.fixture
def installed(tmp_path):
    """A copy of cacheprof that a test can upgrade or remove."""
    for package in ("addons", "classifier", "ledger", "scripts"):
        shutil.copytree(ROOT / package, tmp_path / "installed" / package)
    start = "import sys; sys.path.insert(0, sys.argv[1]); from scripts.cli import main; main(sys.argv[3:])"
    return tmp_path / "installed", [sys.executable, "-P", "-c", start, str(tmp_path / "installed")]


def test_an_upgrade_takes_over_the_address_without_cutting_a_stream(ledger, slow_gateway, installed):
    folder, launcher = installed
    with puppet(ledger, before=launcher, ANTHROPIC_BASE_URL=slow_gateway.url) as old_run:
        begin_stream(old_run, slow_gateway)
        eventually(ledger.exists)  # so the old worker has loaded its code
        old = set(proxy_processes())
        rows = folder / "ledger/recording/rows.py"
        rows.write_text(rows.read_text().replace("    return row\n", "    row.rule = 'upgraded'\n    return row\n"))
        with puppet(ledger, before=launcher, ANTHROPIC_BASE_URL=slow_gateway.url) as new_run:
            assert new_run.proxy.port == old_run.proxy.port
            new_run.call(slow_gateway.messages)
        finish_stream(old_run, slow_gateway)
        eventually(lambda: not old & set(proxy_processes()))
        old_run.call(slow_gateway.messages)
        summary = old_run.leave()
    assert ("on 2 calls" in summary, "restarted" in summary) == (True, False)
    assert query(ledger, "SELECT rule FROM requests ORDER BY started_at") == [("default",), *[("upgraded",)] * 2]


def crash_for_good(folder):
    (folder / "scripts/proxy/server.py").unlink()
    kill_all(proxy_processes("server"))
    eventually(lambda: "cannot start" in "".join(it.read_text() for it in Path.home().rglob("log")))


def test_calls_pass_even_if_it_crashes_after_cacheprof_is_uninstalled(ledger, corporate, installed):
    folder, launcher = installed
    with puppet(ledger, before=launcher, **corporate.environment) as agent:
        crash_for_good(folder)
        assert "Done." in agent.call()


def test_no_simulated_call_reaches_a_provider_after_such_a_crash(ledger, corporate, installed):
    folder, launcher = installed
    with puppet(ledger, "--simulate", before=launcher, **corporate.environment) as agent:
        crash_for_good(folder)
        with pytest.raises(AssertionError, match="Tunnel connection failed"):
            agent.call()
    assert corporate.connected == []


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_is_refused_but_the_owner_needs_no_password(ledger, corporate):
    def status_for(uid, request):
        os.seteuid(uid)
        try:
            line = socket.create_connection(("127.0.0.1", agent.proxy.port))
        finally:
            os.seteuid(0)
        with line:
            line.sendall(f"{request} HTTP/1.1\r\nProxy-Authorization: Basic YTpi\r\n\r\n".encode())
            return int(line.recv(99).split()[1])

    requests = ("CONNECT api.anthropic.com:443", "CONNECT bank.test:443", "GET http://a.test/", "CACHEPROF http://a/")
    with puppet(ledger, **corporate.environment) as agent:
        assert [status_for(65534, request) for request in requests] == [407] * 4
        assert corporate.connected == []
        assert status_for(0, "CONNECT bank.test:443") == 200


def test_no_file_or_command_line_has_the_company_password(ledger, corporate):
    address = corporate.url.replace("//", "//me:planted/7f3@a9@")
    with puppet(ledger, **corporate.environment | {"HTTPS_PROXY": address}) as agent:
        agent.call()
        agent.call("https://other.test/v1/messages")
        lines = repr([process.cmdline() for process in proxy_processes()])
    files = [path for folder in (Path.home(), ledger.parent) for path in folder.rglob("*") if path.is_file()]
    assert corporate.logins == ["Basic bWU6cGxhbnRlZC83ZjNAYTk="] * 2
    written = lines + repr([it.read_bytes() for it in files])
    assert not any(secret in written for secret in ("planted", "bWU6cGxhbnRlZC83ZjNAYTk", "other.test"))


def test_a_ledger_that_was_deleted_between_runs_starts_afresh(ledger, corporate):
    for _ in range(2):
        shutil.rmtree(ledger.parent, ignore_errors=True)
        assert run(ledger, *fetch(ANTHROPIC), **corporate.environment).stdout == "200\n"
        assert query(ledger, "SELECT previous_id FROM requests") == [(None,)]
    assert "sent" in cli("status", "--ledger", ledger).output


def cached_turn(agent, session):
    body = ask([text(prose(9000, session)) | MARK])
    headers = {"x-claude-code-session-id": session}
    agent.evaluate(f"post({ANTHROPIC!r}, {body!r}, {headers!r}).read().decode()")


def ping_every(seconds, folder):
    ping = folder / "classifier/rewrites/ping.py"
    ping.write_text(ping.read_text().replace("PING_AT = 0.9", f"PING_AT = {seconds / 300}"))


def test_a_proxy_that_has_been_replaced_sends_no_more_pings(ledger, corporate, installed):
    folder, launcher = installed
    ping_every(3, folder)
    options = {"before": launcher, **corporate.environment}
    with puppet(ledger, "--keep-warm", **options) as old_run, socket.socket() as held:
        held.connect(("127.0.0.1", old_run.proxy.port))  # which keeps the old proxy alive
        held.sendall(b"CONNECT other.test:443 HTTP/1.1\r\n\r\n")
        assert b" 200 " in held.recv(99)
        cached_turn(old_run, "old")
        (folder / "classifier/wording.py").touch()
        with puppet(ledger, "--keep-warm", **options) as new_run:
            cached_turn(new_run, "new")
            pings = """SELECT session_id FROM requests WHERE kind = 'keepalive'
                       AND started_at > (SELECT min(started_at) FROM requests WHERE session_id = 'new')"""
            eventually(lambda: len(query(ledger, pings)) >= 2)
            assert len(proxy_processes("server")) == 2
    assert set(query(ledger, pings)) == {("new",)}


def test_pings_take_the_runs_route_and_labels_and_stop_when_it_leaves(ledger, corporate, installed):
    folder, launcher = installed
    ping_every(10, folder)
    options = {"before": launcher, **corporate.environment}
    with (
        puppet(ledger, "--keep-warm", "--tag", "cleared", **options) as cleared,
        puppet(ledger, "--keep-warm", "--tag", "gone", **options) as gone,
        puppet(ledger, "--keep-warm", "--tag", "stays", **options) as stays,
    ):
        cached_turn(gone, "exited")
        gone.leave()
        cached_turn(cleared, "left-behind")
        record = Path.home() / ".claude/sessions" / f"{cleared.evaluate('os.getpid()')}.json"
        record.parent.mkdir(parents=True)
        record.write_text('{"sessionId": "not-begun-yet"}')
        cached_turn(stays, "before-clear")
        cached_turn(stays, "after-clear")
        pings = "SELECT session_id, tag, outcome FROM requests WHERE kind = 'keepalive'"
        assert set(eventually(lambda: query(ledger, pings))) == {("after-clear", "stays", "ok")}
    assert set(corporate.logins) == {"Basic bWU6cEBzcw=="}
