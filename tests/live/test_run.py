import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from ledger.storage.paths import ledger_path
from scripts.simulator.provider import Provider
from scripts.simulator.server import serving
from tests.support.lab import cli, query, squeezed
from tests.support.live import ROOT, eventually
from tests.support.runs import ANTHROPIC, FETCH, command, fetch, run
from tests.support.wire import ask

PATIENT = """if True:
    import signal, sys, time
    signal.signal(signal.{}, lambda *_: sys.exit(7))
    print("ready", flush=True)
    time.sleep(60)"""


def test_it_chains_the_proxy_keeps_the_ca_and_labels_the_rows(ledger, corporate, tmp_path):
    project = tmp_path / "shop"
    (project / "scripts").mkdir(parents=True)
    (project / "scripts" / "__init__.py").write_text("raise SystemExit('the wrong scripts')")
    subprocess.run(["git", "init", "-q", "-b", "fix-cart", project], check=True)
    urls = ["https://api.anthropic.com/v1/messages", "https://packages.test/v1/messages"]
    result = run(ledger, "--tag", "trial", *fetch(*urls), cwd=project, PYTHONPATH=".", **corporate.environment)
    assert (result.stdout, result.returncode) == ("200\n200\n", 0)
    assert "on 1 call" in result.stderr
    assert corporate.connected == ["api.anthropic.com:443", "packages.test:443"]
    assert query(ledger, "SELECT project, git_branch, tag FROM requests") == [("shop", "fix-cart", "trial")]
    assert {path.stat().st_mode & 0o077 for path in Path.home().rglob("*")} == {0}


def test_a_gateway_is_decrypted_and_one_on_no_proxy_is_reached_directly(ledger, corporate):
    with serving(Provider()) as local:
        gateways = {"ANTHROPIC_BASE_URL": "https://gateway.test/prefix", "OPENAI_BASE_URL": local.url}
        urls = [f"{url}/v1/messages" for url in gateways.values()]
        result = run(ledger, *fetch(*urls), NO_PROXY="localhost,127.0.0.1", **gateways, **corporate.environment)
    assert result.stdout == "200\n200\n"
    assert (len(local.provider.served), set(corporate.connected)) == (1, {"gateway.test:443"})
    assert query(ledger, "SELECT count(*) FROM requests") == [(2,)]


def test_with_no_llm_call_it_names_the_hosts_that_it_tunnelled(ledger, corporate):
    result = run(ledger, *fetch("https://llm.test/v1/messages"), **corporate.environment)
    assert "no LLM call. These hosts were tunnelled unread: llm.test" in squeezed(result.stderr)
    assert (
        "on 1 call"
        in run(ledger, "--host", "llm.test", *fetch("https://llm.test/v1/messages"), **corporate.environment).stderr
    )


def test_the_child_gets_a_proxy_and_ca_but_no_base_url_and_keeps_its_umask(ledger):
    os.umask(0o022)
    result = run(ledger, "--", "sh", "-c", "umask; env; exit 3")
    names = {line.partition("=")[0] for line in result.stdout.splitlines()}
    assert {"HTTPS_PROXY", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "CODEX_CA_CERTIFICATE", "0022"} <= names
    assert "NO_PROXY=localhost,127.0.0.1,::1,0.0.0.0" in result.stdout.splitlines()
    assert (result.returncode, [name for name in names if "BASE_URL" in name]) == (3, [])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_child(ledger, number):
    arguments = command(ledger, "--", sys.executable, "-c", PATIENT.format(number.name))
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        process.send_signal(number)
    assert process.returncode == 7


def test_the_terminal_is_the_childs_and_ctrl_c_spares_the_proxy(ledger, corporate):
    # Blocked and then awaited: input() misses a signal that lands between its prompt and its read.
    child = f"""import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print('ready', flush=True)
signal.sigwait([signal.SIGINT])
print('tty', sys.stdin.isatty())
{FETCH}"""
    arguments = command(
        ledger, "--", sys.executable, "-c", child, json.dumps(ask()), "https://api.anthropic.com/v1/messages"
    )
    primary, secondary = pty.openpty()
    take_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    with subprocess.Popen(
        [sys.executable, "-c", take_terminal, *arguments], stdin=secondary, env=os.environ | corporate.environment
    ) as process:
        seen = b""
        for expected, typed in ((b"ready", b"\x03"), (b"1 call", b"")):
            while expected not in seen:
                seen += os.read(primary, 1000)
            os.write(primary, typed)
    assert (b"tty True" in seen, process.returncode) == (True, 0)


def test_ctrl_c_just_after_the_agent_exits_leaves_its_status(ledger):
    with subprocess.Popen(command(ledger, "--", "sh", "-c", "echo $$; exit 5"), stdout=subprocess.PIPE) as process:
        agent = int(process.stdout.readline())
        eventually(lambda: not psutil.pid_exists(agent))
        while process.poll() is None:
            process.send_signal(signal.SIGINT)
            time.sleep(0.002)
    assert process.returncode == 5


def test_a_folder_and_a_tag_that_are_not_utf8_keep_their_rows(ledger, corporate, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    run(ledger, "--tag", os.fsdecode(b"\xff"), *fetch(ANTHROPIC), cwd=folder, **corporate.environment)
    assert query(ledger, "SELECT project, tag FROM requests") == [("caf\ufffd", "\ufffd")]


@pytest.mark.parametrize("between", [[], ["env", "-u", "CACHEPROF_RUN"]], ids=["whole", "stripped"])
def test_a_run_inside_a_run_records_each_call_once(ledger, corporate, between):
    inner = command(ledger, "--tag", "inner", *fetch(ANTHROPIC))
    result = run(ledger, "--tag", "outer", "--", *between, *inner, **corporate.environment)
    assert (result.stdout, corporate.connected) == ("200\n", ["api.anthropic.com:443"])
    assert query(ledger, "SELECT tag FROM requests") == [("inner",)]


@pytest.mark.parametrize("address", ["http://me:se/cret@proxy.test:80x", "socks5://me:se/cret@proxy.test"])
def test_a_proxy_that_cannot_be_chained_is_named_without_its_password(ledger, address):
    result = run(ledger, "--", "echo", "started", HTTPS_PROXY=address)
    assert (result.returncode, result.stdout) == (0, "started\n")
    assert result.stderr.startswith("cacheprof: not recording: Your proxy")
    assert "se/" not in result.stderr and "cret" not in result.stderr


def test_mistakes_are_named_before_the_agent_starts(ledger, tmp_path):
    (tmp_path / "config.yaml").write_text("hosts: []\nhostz: []")
    result = run(ledger, "--config", tmp_path / "config.yaml", "--", "echo", "started")
    assert (result.returncode, result.stdout, "line 2: hostz" in result.stderr) == (2, "", True)
    assert "no such command" in run(ledger, "--", "no-such-agent").stderr


def test_the_demo_explains_several_misses_in_a_ledger_of_its_own():
    output = cli("demo").output
    assert all(cause in output for cause in ("ttl_expired", "system_changed", "tools_changed"))
    assert "No calls are recorded yet in" in cli("report").output


def test_an_installed_wheel_works_outside_the_checkout(tmp_path, install_environment):
    def uv(*arguments):
        program = shutil.which("uv") or ROOT / ".tools/bin/uv"
        subprocess.run([program, "--quiet", *map(str, arguments)], cwd=tmp_path, env=install_environment, check=True)

    uv("build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, ROOT)
    uv("venv", "--python", sys.executable, "env")
    uv("pip", "install", "--python", "env/bin/python", *tmp_path.glob("*.whl"))
    steps = """cacheprof demo --ledger a.duckdb; cacheprof report --ledger a.duckdb --html a.html; cacheprof run -- true
               mitmdump -nr "$0" -s "$(cacheprof addon)" """
    environment = os.environ | {"PATH": f"{tmp_path}/env/bin:{os.environ['PATH']}"}
    output = subprocess.check_output(
        ["sh", "-ec", steps, ROOT / "flows/healthy.mitm"], cwd=tmp_path, env=environment, text=True
    )
    assert "Wasted $" in output
    assert "HIT" in output


def test_a_tunnel_to_a_host_on_no_proxy_goes_direct_even_when_the_entry_had_to_be_dropped(ledger, corporate):
    tunnel = """if True:
        import http.client, os, sys
        connection = http.client.HTTPConnection(os.environ["HTTPS_PROXY"].rpartition("@")[2])
        connection.set_tunnel(sys.argv[1])
        connection.request("GET", "/")
        print(connection.getresponse().status)"""
    with serving(Provider()) as local:
        target = local.url.removeprefix("http://")
        result = run(ledger, "--", sys.executable, "-c", tunnel, target, NO_PROXY="*", **corporate.environment)
    assert (result.stdout, corporate.connected) == ("404\n", [])


def test_a_corrupt_ledger_does_not_stop_the_agent(ledger):
    ledger.parent.mkdir()
    ledger.write_bytes(b"notes" * 9000)
    result = run(ledger, "--ttl", "auto", "--", "echo", "started")
    assert (result.stdout, result.returncode) == ("started\n", 0)
    assert "is corrupt or not a ledger" in squeezed(result.stderr)


def test_run_dies_of_the_interrupt_that_killed_its_agent(ledger):
    assert run(ledger, "--", "sh", "-c", "kill -INT $$").returncode == -signal.SIGINT


def test_the_agent_runs_when_the_data_folder_cannot_be_written(ledger, tmp_path):
    (tmp_path / "a file").touch()
    result = run(ledger, "--", "sh", "-c", "exit 3", XDG_DATA_HOME=str(tmp_path / "a file"))
    assert (result.returncode, "not recording" in result.stderr) == (3, True)


def test_simulate_answers_for_the_provider_and_nothing_leaves(ledger, corporate):
    result = run(ledger, "--simulate", *fetch(ANTHROPIC, ANTHROPIC + "/batches"), **corporate.environment)
    assert (result.stdout, corporate.connected) == ("200\n404\n", [])
    assert query(ledger, "SELECT source, cost_usd > 0 FROM requests") == [("simulated", True)]


def test_simulate_keeps_out_of_the_usual_ledger():
    assert "--ledger of its own" in run(ledger_path(), "--simulate", "--", "true").stderr
