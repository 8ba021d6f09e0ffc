"""Runs a real agent through `cacheprof run`, in namespaces where only the simulator exists.

As a program: python -m tests.support.real_agents LEDGER COMMAND...
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.simulator.provider import Provider
from scripts.simulator.server import serving
from scripts.simulator.turn import Answer
from tests.support.live import BIN, ROOT, required

READERS = {
    "Read": lambda path: {"file_path": path},
    "read": lambda path: {"filePath": path, "path": path},
    "read_file": lambda path: {"file_path": path},
}


def decide(body):
    """Reads a file. A parent that can start a subagent then does so."""
    history, tools = (
        json.dumps(body.get("messages") or body.get("contents") or body["input"]),
        json.dumps(body.get("tools")),
    )
    steps = history.count('"tool_result"') + history.count('"functionResponse"')
    if "responseJsonSchema" in body.get("generationConfig", {}):
        return Answer(json.dumps({"complexity_reasoning": "Easy.", "complexity_score": 1}))
    if "input" in body:
        return Answer(tool="exec_command", arguments={"cmd": "cat notes.txt"}) if "PARENT" in history else Answer()
    if "EXPENSIVE" in history and "mcp__cacheprof__report" in tools:
        return _ask_cacheprof(body)
    reader = next((name for name in READERS if f'"name": "{name}"' in tools), None)
    if reader and steps == 0:
        return Answer(tool=reader, arguments=READERS[reader](str(Path("notes.txt").resolve())))
    if steps == 1 and "PARENT" in history and '"name": "Agent"' in tools:
        return Answer(tool="Agent", arguments={"description": "Look", "prompt": "Read it.", "subagent_type": "Explore"})
    if steps == 2 and "TWICE" in history:  # while the first is still at work in the background
        return Answer(tool="Agent", arguments={"description": "Too", "prompt": "You too.", "subagent_type": "Explore"})
    return Answer()


def _ask_cacheprof(body):
    """Calls one of its MCP tools, and then repeats the result."""
    blocks = [block for it in body["messages"] if isinstance(it["content"], list) for block in it["content"]]
    results = [block for block in blocks if block["type"] == "tool_result"]
    return Answer(json.dumps(results)) if results else Answer(tool="mcp__cacheprof__report", arguments={"by": "model"})


def install(folder, environment, *packages):
    subprocess.run(
        [required("npm"), "install", "--prefix", folder, *packages], env=environment, check=True, capture_output=True
    )
    return folder / "node_modules" / ".bin"


def namespaces():
    """The start of a command that has only loopback, and whose daemons end with it."""
    isolate = [required("unshare"), "-npf" if os.geteuid() == 0 else "-rnpf", "--mount-proc", "--kill-child"]
    if subprocess.run([*isolate, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("cannot make namespaces")
    # The shell stays as the first process, to reap the orphans.
    return [*isolate, "sh", "-c", 'ip link set lo up && "$@"; exit $?', "-"]


def run_agent(ledger, programs, *command, stage=__name__, **variables):
    """`stage` is the module that sets up the servers inside the namespaces."""
    project = Path.home() / "shop"
    project.mkdir(exist_ok=True)
    (project / "notes.txt").write_text("A line of notes.\n" * 900)
    environment = {"HOME": str(Path.home()), "PATH": f"{programs}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    result = subprocess.run(
        [*namespaces(), sys.executable, "-m", stage, ledger, *command],
        env=environment | variables,
        cwd=project,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


if __name__ == "__main__":
    del os.environ["PYTHONPATH"]
    with serving(Provider(decide), Path.home() / "simulator") as server:
        network = {"HTTPS_PROXY": server.url, "SSL_CERT_FILE": str(server.ca_file)}
        launch = [BIN / "cacheprof", "run", "--ledger", sys.argv[1], "--", *sys.argv[2:]]
        sys.exit(subprocess.call(launch, env=os.environ | network))
