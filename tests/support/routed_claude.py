"""Runs the real Claude Code with routes, inside the namespaces of real_agents.py, and prints what happened as JSON.

As a program: python -m tests.support.routed_claude LEDGER strict | llama SERVER MODEL
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import requests

from scripts.proxy.settings import PROFILER
from scripts.simulator.provider import Response
from scripts.simulator.server import serving
from scripts.simulator.turn import Answer
from tests.support.live import BIN, eventually, free_port, mitm
from tests.support.local_server import LocalServer, Watched, write_routes
from tests.support.real_agents import decide

SPY = """
def request(flow):
    if flow.request.headers.get("x-claude-code-request-class") == "main":
        with open("sent", "ab") as file:
            file.write(flow.request.content + b"\\n")
"""
# It keeps a subagent going for two more turns, and kills the server before the last.
HOOK = """
echo >> stops
[ "$(wc -l < stops)" = 2 ] && kill -9 "$SERVER_PID"
[ "$(wc -l < stops)" -le 2 ] && { echo "Now say goodbye." >&2; exit 2; }
exit 0
"""


def strict(ledger):
    """An addon ahead of ours keeps the main conversation's requests as the agent sent them."""
    errand = {"description": "Look", "prompt": "Read it.", "subagent_type": "Explore"}
    script = iter([Answer(tool="Agent", arguments=errand)])
    provider, local = Watched(lambda body: next(script, Answer())), LocalServer(decide)
    Path("spy.py").write_text(SPY)
    with serving(provider, Path.home() / "simulator") as company, serving(local) as server:
        config = write_routes(Path.home() / "config.yaml", server.url, {"kind": "subagent", "agent_type": "Explore"})
        trust = f"--set=ssl_verify_upstream_trusted_ca={company.ca_file}"
        with mitm(ledger, None, "-s", PROFILER, trust, script="spy.py", via=company.url, config=config) as proxy:
            authority = Path.home() / ".mitmproxy/mitmproxy-ca-cert.pem"
            network = {"HTTPS_PROXY": f"http://127.0.0.1:{proxy.port}", "NODE_EXTRA_CA_CERTS": str(authority)}
            subprocess.run(["claude", "-p", "PARENT"], env=os.environ | network, check=True, stdout=sys.stderr)
    return {
        "sent": Path("sent").read_text().splitlines(),
        "received": [body.decode() for body in provider.bodies if b'"messages"' in body],
        "local": local.received,
        "refused": local.refused,
        "through_company": company.connected,
    }


class WithAPage(Watched):
    def respond(self, path, headers, body):
        if path == "/page":
            return Response(200, [b"<p>The shop opens at nine.</p>"], {"content-type": "text/html"})
        return super().respond(path, headers, body)


def fetch_then_delegate(body):
    steps = json.dumps(body["messages"]).count('"tool_result"')
    if '"name": "Agent"' not in json.dumps(body.get("tools")) or steps > 1:
        return Answer("From the provider.")
    if steps == 0:
        return Answer(tool="WebFetch", arguments={"url": "https://shop.test/page", "prompt": "When does it open?"})
    return Answer(tool="Agent", arguments={"description": "Greet", "prompt": "Say hello.", "subagent_type": "greeter"})


def llama(ledger, program, model):
    port, provider = free_port(), WithAPage(fetch_then_delegate)
    command = [program, "-m", model, "--port", str(port), "-c", "8192", "-np", "1", "--temp", "0"]
    url, whens = f"http://127.0.0.1:{port}", ({"kind": "subagent"}, {"kind": "web_fetch"}, {"kind": "title"})
    config = write_routes(Path.home() / "config.yaml", url, *whens, context_tokens=8192)
    with (
        subprocess.Popen([*command, "--repeat-penalty", "1.2"], stderr=subprocess.DEVNULL, stdout=sys.stderr) as server,
        serving(provider, Path.home() / "simulator") as company,
    ):
        eventually(lambda: is_ready(url))
        doctor = subprocess.run([BIN / "cacheprof", "doctor", "--json", "--config", config], capture_output=True)
        hooks = {"SubagentStop": [{"hooks": [{"type": "command", "command": HOOK}]}]}
        greeter = {"description": "Greets.", "prompt": "Answer in one short sentence.", "tools": ["Read"]}
        flags = ["--settings", json.dumps({"hooks": hooks, "skipWebFetchPreflight": True})]
        flags += ["--agents", json.dumps({"greeter": greeter}), "--allowedTools", "WebFetch"]
        network = {"HTTPS_PROXY": company.url, "SSL_CERT_FILE": str(company.ca_file), "SERVER_PID": str(server.pid)}
        launch = [BIN / "cacheprof", "run", "--ledger", ledger, "--config", config, "--", "claude", "-p", "Go.", *flags]
        subprocess.run(launch, env=os.environ | network, check=True, stdout=sys.stderr)
        server.kill()
    return {"doctor": json.loads(doctor.stdout)["routes"], "received": [it.decode() for it in provider.bodies if it]}


def is_ready(url):
    try:
        return requests.get(f"{url}/health").ok
    except requests.ConnectionError:
        return False


if __name__ == "__main__":
    del os.environ["PYTHONPATH"]
    ledger, stage, *arguments = sys.argv[1:]
    print(json.dumps({"strict": strict, "llama": llama}[stage](ledger, *arguments)))
