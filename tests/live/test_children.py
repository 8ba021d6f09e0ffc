"""Whatever else an agent starts keeps its route and its bytes."""

import base64
import json
import os
import resource
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from zipfile import ZipFile

import pytest

from scripts.simulator.provider import Provider
from scripts.simulator.server import serving
from tests.support.lab import query, squeezed
from tests.support.live import free_port, required
from tests.support.runs import ANTHROPIC, fetch, proxy_processes, puppet, run
from tests.support.wire import ask

COUNT = "SELECT count(*) FROM requests"
ODD_REPLY = (
    b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n"
    b"HTTP/1.1 200 OK\r\ntransfer-encoding:chunked\r\nTrailer: x-sum\r\n\r\n2;note\r\nhi\r\n0\r\nx-sum: 7\r\n\r\n"
)


@contextmanager
def in_background(server):
    server.daemon_threads = True
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def tcp_server(handle):
    """`handle` is given each connection, as files to read and to write."""
    handler = type("Handler", (StreamRequestHandler,), {"handle": lambda self: handle(self.rfile, self.wfile)})
    return in_background(type("Server", (ThreadingTCPServer,), {"request_queue_size": 999})(("127.0.0.1", 0), handler))


def login(agent):
    credentials = base64.b64encode(f"{agent.proxy.username}:{agent.proxy.password}".encode()).decode()
    return f"Proxy-Authorization: Basic {credentials}\r\n"


def to_proxy(agent):
    return socket.create_connection(("127.0.0.1", agent.proxy.port), timeout=30)


def tunnel(agent, target, headers=""):
    line = to_proxy(agent)
    line.sendall(f"CONNECT {target} HTTP/1.1\r\n{login(agent)}{headers}\r\n".encode())
    answer = b""
    while not answer.endswith(b"\r\n\r\n"):
        answer += line.recv(1)
    return line, int(answer.split()[1])


def receive(line, size):
    return line.makefile("rb").read(size)


def issuer(agent, corporate, host, protocols=("http/1.1",)):
    trust = ssl.create_default_context(cafile=agent.environment["SSL_CERT_FILE"])
    trust.set_alpn_protocols(protocols)
    with trust.wrap_socket(tunnel(agent, f"{host}:443")[0], server_hostname=host) as line:
        return line.getpeercert()["issuer"][0][0][1]


def test_only_llm_hosts_are_decrypted_and_never_their_grpc(ledger, corporate):
    urls = {
        "AZURE_KEY_VAULT_ENDPOINT": "https://vault.test",
        "AZURE_AUTHORITY_HOST": "https://login.test",
        "AZURE_STORAGE_BLOB_ENDPOINT": "https://blob.test",
        "OPENAI_BASE_URL": "https://other-port.test:8443/v1",
        "AZURE_OPENAI_ENDPOINT": "https://llm.test",
    }
    vertex = "us-central1-aiplatform.googleapis.com"
    with puppet(ledger, **urls, **corporate.environment) as agent:
        hosts = ("vault.test", "login.test", "blob.test", "other-port.test", "llm.test", vertex)
        assert [host for host in hosts if issuer(agent, corporate, host) == "mitmproxy"] == ["llm.test", vertex]
        assert issuer(agent, corporate, vertex, ["h2"]) == "simulator"


def test_plain_http_keeps_its_bytes_both_ways_even_when_one_connection_serves_several_hosts(ledger):
    upload = (
        b"POST {}/up?a=1 HTTP/1.1\r\nhost:a\r\ntransfer-encoding: chunked\r\n{}\r\n3;x\r\nabc\r\n0\r\nx-sum: 1\r\n\r\n"
    )
    direct, received = upload.replace(b"{}", b""), []

    def odd_server(requests, replies):
        while request := requests.read(len(direct)):
            received.append(request)
            replies.write(ODD_REPLY)

    with (
        tcp_server(odd_server) as first,
        tcp_server(odd_server) as second,
        serving(Provider()) as gateway,
        puppet(ledger, ANTHROPIC_BASE_URL=gateway.url) as agent,
        to_proxy(agent) as line,
    ):
        for port in (first, first, None, second):
            if port:
                line.sendall(upload.decode().format(f"http://127.0.0.1:{port}", login(agent)).encode())
                assert receive(line, len(ODD_REPLY)) == ODD_REPLY
            else:
                body = json.dumps(ask())
                head = f"POST {gateway.url}/v1/messages HTTP/1.1\r\n{login(agent)}content-length: {len(body)}"
                line.sendall(f"{head}\r\n\r\n{body}".encode())
                assert b"0\r\n" in (lines := line.makefile("rb")) and lines.readline() == b"\r\n"
    assert (received, query(ledger, COUNT)) == ([direct] * 3, [(1,)])


def test_a_switch_of_protocol_over_plain_http_passes(ledger):
    def echo_after_switching(requests, replies):
        assert b"\r\n" in requests
        replies.write(b"HTTP/1.1 101 OK\r\n\r\n")
        replies.write(requests.read(4))

    with tcp_server(echo_after_switching) as port, puppet(ledger) as agent, to_proxy(agent) as line:
        line.sendall(f"GET http://127.0.0.1:{port}/ HTTP/1.1\r\nUpgrade: websocket\r\n\r\n".encode())
        assert receive(line, 19).startswith(b"HTTP/1.1 101")
        line.sendall(b"\x81\x02hi")
        assert receive(line, 4) == b"\x81\x02hi"


@pytest.mark.parametrize(
    ("host", "gateway", "refusals"), [("0.0.0.0", "", {7}), ("0.0.0.0", "http", {7}), ("localhost", "http", {52, 56})]
)
def test_a_dev_server_that_is_down_gives_curl_no_answer(ledger, host, gateway, refusals):
    url = f"http://{host}:{free_port()}/"
    result = run(ledger, "--", required("curl"), "-s", url, ANTHROPIC_BASE_URL=f"{gateway}://localhost:1")
    assert (result.returncode in refusals, result.stdout) == (True, "")


def test_a_tunnel_holds_no_more_than_a_buffer_and_each_half_ends_by_itself(ledger):
    def count(requests, replies):
        replies.write(b"SSH-2.0\r\n")
        replies.write(b"%d" % sum(map(len, iter(partial(requests.read, 2**20), b""))))

    with tcp_server(count) as port, puppet(ledger) as agent:
        [server] = proxy_processes("server")
        before, (line, _) = server.memory_info().rss, tunnel(agent, f"127.0.0.1:{port}")
        with line:
            assert line.recv(99) == b"SSH-2.0\r\n"
            for _ in range(400):
                line.sendall(bytes(2**20))
            grown = server.memory_info().rss - before
            line.shutdown(socket.SHUT_WR)
            assert receive(line, 99) == b"%d" % (400 * 2**20)
    assert grown < 20e6


@pytest.mark.parametrize(("limits", "statuses"), [("-Sn 1024", {200}), ("-n 1024", {200, 503})])
def test_open_tunnels_do_not_starve_llm_calls(ledger, corporate, limits, statuses):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))
    limited = ["sh", "-c", f'ulimit {limits}; exec "$@"', "-"]
    with (
        tcp_server(lambda requests, replies: requests.read()) as port,
        puppet(ledger, before=limited, NO_PROXY="127.0.0.1", **corporate.environment) as agent,
        ExitStack() as stack,
    ):
        tunnels = [tunnel(agent, f"127.0.0.1:{port}") for _ in range(600)]
        for line, _ in tunnels:
            stack.enter_context(line)
        assert ({status for _, status in tunnels}, "Done." in agent.call()) == (statuses, True)


@pytest.mark.parametrize("exceptions", ["*.localhost", "a.test gateway.localhost  b.test", ".LOCALHOST"])
def test_a_gateway_on_no_proxy_never_goes_to_the_company_proxy(ledger, corporate, exceptions):
    gateway = f"https://gateway.localhost:{free_port()}"
    with puppet(ledger, NO_PROXY=exceptions, ANTHROPIC_BASE_URL=gateway, **corporate.environment) as agent:
        assert "localhost" not in agent.environment["NO_PROXY"].lower()
        assert tunnel(agent, gateway.removeprefix("https://"))[1] == 502  # nothing is listening there
    assert corporate.connected == []


def test_with_only_http_proxy_set_node_uses_it_and_curl_does_not(ledger, corporate):
    with (
        tcp_server(lambda requests, replies: replies.write(b"direct")) as port,
        puppet(ledger, HTTP_PROXY=corporate.url, SSL_CERT_FILE=str(corporate.ca_file)) as agent,
    ):
        assert "Done." in agent.call()
        with tunnel(agent, f"127.0.0.1:{port}", "User-Agent: curl/8\r\n")[0] as line:
            assert receive(line, 6) == b"direct"
        assert agent.environment["HTTP_PROXY"] == corporate.url
    assert corporate.connected == ["api.anthropic.com:443"]


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_gateway_that_wants_a_client_certificate_is_tunnelled_and_named(ledger, corporate, tmp_path, version):
    certificate = tmp_path / "client.pem"
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=client"
    subprocess.run(["openssl", *new.split(), "-keyout", certificate, "-out", certificate], check=True)
    strict = corporate.tls_for("gateway.test")
    strict.verify_mode, strict.maximum_version = ssl.CERT_REQUIRED, version
    strict.load_verify_locations(certificate)
    corporate.tls_for = lambda host: strict
    curl = [required("curl"), "-sf", "--cert", certificate, "-d", json.dumps(ask()), "https://gateway.test/v1/messages"]
    result = run(ledger, "--", *curl, ANTHROPIC_BASE_URL="https://gateway.test", **corporate.environment)
    assert "Done." in result.stdout
    assert "gateway.test asks for a client certificate" in squeezed(result.stderr)


def test_nodes_own_fetch_is_recorded(ledger, corporate, agents):
    script = "fetch(process.argv[1], {method: 'POST', body: process.argv[2]}).then(it => console.log(it.status))"
    result = run(ledger, "--", agents / "node", "-e", script, ANTHROPIC, json.dumps(ask()), **corporate.environment)
    assert (result.stdout, query(ledger, COUNT)) == ("200\n", [(1,)])


@pytest.fixture
def site(corporate, tmp_path):
    """A git repository, a Python package and an npm package, served over TLS under a CA of their own."""
    root = tmp_path / "site"
    (root / "tiny").mkdir(parents=True)
    (root / "left-pad").write_text(
        json.dumps({"name": "left-pad", "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": {"version": "1.2.3"}}})
    )
    with ZipFile(root / "tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    git = "git init -q repo; cd repo; git -c user.name=a -c user.email=a@a commit -q --allow-empty -m first"
    subprocess.run(["sh", "-ec", f"{git}; git update-server-info"], cwd=root, check=True)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root))
    server.socket = corporate.tls_for("localhost").wrap_socket(server.socket, server_side=True)
    with in_background(server) as port:
        yield f"https://localhost:{port}"


def test_git_pip_npm_and_curl_work_as_children(ledger, corporate, site, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    steps = f"""git clone -q {site}/repo/.git copy; git -C copy log --format=%s
                env/bin/pip download -q --isolated --disable-pip-version-check --index-url {site} tiny; ls *.whl
                {required("npm")} view --registry {site} \\
                    --cafile {corporate.ca_file} --fetch-retries 0 --no-update-notifier left-pad version
                {required("curl")} -sf -o /dev/null -w '%{{http_code}}\n' {site}/left-pad"""
    trust = dict.fromkeys(("SSL_CERT_FILE", "GIT_SSL_CAINFO"), str(corporate.ca_file))
    # A gateway on this machine takes loopback off NO_PROXY, so all four go through the proxy.
    result = run(ledger, "--", "sh", "-ec", steps, cwd=tmp_path, OPENAI_BASE_URL="http://localhost:1", **trust)
    assert result.stdout.split() == ["first", "tiny-1-py3-none-any.whl", "1.2.3", "200"], result.stderr
    assert "tunnelled unread: localhost" in squeezed(result.stderr)


def test_a_request_that_is_no_proxy_request_is_refused_by_name(ledger):
    with puppet(ledger) as agent:
        for request in (b"GET / HTTP/1.1\r\n\r\n", b"\x16\x03\x01\r\n\r\n", b"CONNECT a:b HTTP/1.1\r\n\r\n"):
            with to_proxy(agent) as line:
                line.sendall(request)
                assert receive(line, 999).startswith(b"HTTP/1.1 400")
        assert agent.leave().startswith("cacheprof saw no LLM call")


def test_a_proxy_and_a_ca_that_only_claude_codes_settings_name_are_used(ledger, corporate, tmp_path):
    variables = corporate.environment | {"ANTHROPIC_BASE_URL": "https://gateway.test"}
    (Path.home() / ".claude").mkdir()
    (Path.home() / ".claude/settings.json").write_text(json.dumps({"env": variables}), "utf-8-sig")
    (tmp_path / "claude").symlink_to(sys.executable)
    _, _, *arguments = fetch("https://gateway.test/v1/messages")
    assert run(ledger, "--", tmp_path / "claude", *arguments).stdout == "200\n"
    assert query(ledger, COUNT) == [(1,)]


def test_a_project_that_is_not_trusted_cannot_choose_the_proxy(ledger, corporate, tmp_path):
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text(json.dumps({"env": corporate.environment}))
    (tmp_path / "claude").symlink_to("/usr/bin/printenv")
    result = run(ledger, "--", "./claude", "HTTPS_PROXY", cwd=tmp_path)
    assert (result.stdout, "not recording: .claude/settings.json sets HTTPS_PROXY" in result.stderr) == ("", True)
    trusted = {"projects": {os.path.realpath(tmp_path): {"hasTrustDialogAccepted": True}}}
    (Path.home() / ".claude.json").write_text(json.dumps(trusted))
    assert "@127.0.0.1" in run(ledger, "--", "./claude", "HTTPS_PROXY", cwd=tmp_path).stdout
