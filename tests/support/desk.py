"""A user at a terminal, in network and process namespaces where only the simulator exists.

As a program it is the first process there: python -m tests.support.desk
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from scripts.simulator.provider import Provider
from scripts.simulator.server import serving
from scripts.simulator.turn import Answer
from tests.support.lab import query
from tests.support.live import BIN, ROOT, eventually, required
from tests.support.real_agents import namespaces

PROJECTS = ("shop", "blog")
ANSWER = "Simulated answer."
_PROMPT = "ready$"


class Desk:
    def __init__(self, home):
        self.home, self.ledger = home, home / ".local/share/cacheprof/ledger.duckdb"

    @property
    def screen(self):
        return self._tmux("capture-pane", "-p", "-J")

    def wait_for(self, text):
        try:
            eventually(lambda: text in self.screen, seconds=60)
        except AssertionError:
            raise AssertionError(f"{text!r} never appeared on:\n{self.screen}") from None

    def type(self, text):
        self._tmux("send-keys", "-l", text)
        self.wait_for(text[-20:])
        self._tmux("run-shell", "sleep 0.3")  # an Enter straight after the text would be taken as pasted
        self._tmux("send-keys", "Enter")

    def start(self, command):
        self._tmux("send-keys", "clear; echo cleared", "Enter")
        eventually(lambda: self.screen.split() == ["cleared", _PROMPT])
        self._tmux("send-keys", "-l", f"clear; {command}; echo ended $?\n")

    def finish(self):
        self.wait_for(f"\n{_PROMPT}")
        eventually(lambda: self.screen.split()[-3:-2] == ["ended"], seconds=60)
        assert self.screen.split()[-2] == "0", self.screen
        return " ".join(self.screen.split())

    def run(self, command):
        self.start(command)
        return self.finish()

    def wait_until_served(self, words):
        """Until the provider has had a request with these words."""
        eventually(lambda: words in (self.home / "served").read_text(), seconds=60)

    def rows(self, sql):
        return query(self.ledger, sql)

    def _tmux(self, *arguments):
        return subprocess.run(["tmux", "-S", self.home / "tmux", *arguments], capture_output=True, text=True).stdout


def _furnish(home):
    """As after each agent's first-run questions."""
    for name in PROJECTS:
        subprocess.run(["git", "init", "-q", "-b", f"{name}-branch", home / name], check=True)
    for folder in (".claude", ".codex", "tmp"):
        (home / folder).mkdir()
    claude = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": ["sk-fake"]},
        "projects": {str(home / name): {"hasTrustDialogAccepted": True} for name in PROJECTS},
    }
    (home / ".claude.json").write_text(json.dumps(claude))
    (home / ".claude/settings.json").write_text('{\n  "verbose": false\n}\n')
    trust = (f'[projects."{home / name}"]\ntrust_level = "trusted"\n' for name in PROJECTS)
    (home / ".codex/config.toml").write_text("".join(trust))
    (home / ".codex/auth.json").write_text('{"auth_mode": "apikey", "OPENAI_API_KEY": "sk-fake"}')
    (home / ".bashrc").write_text(f"PS1='{_PROMPT} '\n")
    (home / "served").touch()


@contextmanager
def desk(programs):
    required("tmux")
    with tempfile.TemporaryDirectory() as folder:  # short, since the agents keep sockets in it
        home = Path(folder)
        _furnish(home)
        environment = {
            "HOME": folder,
            "PATH": f"{programs}:{BIN}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "TMPDIR": f"{folder}/tmp",
            "CLAUDE_CODE_TMPDIR": f"{folder}/tmp",
            "ANTHROPIC_API_KEY": "sk-fake",
            "DISABLE_AUTOUPDATER": "1",
        }
        command = [*namespaces(), sys.executable, "-m", __name__]
        with subprocess.Popen(command, env=environment, cwd=home / "shop", stdin=subprocess.PIPE):
            user = Desk(home)
            user.wait_for(_PROMPT)
            yield user


def _answer(body):
    with (Path.home() / "served").open("a") as served:
        print(json.dumps(body.get("messages") or body.get("input")), file=served)
    return Answer(ANSWER)


if __name__ == "__main__":
    del os.environ["PYTHONPATH"]
    with serving(Provider(_answer), Path.home() / "simulator") as server:
        os.environ.update(HTTPS_PROXY=server.url, SSL_CERT_FILE=str(server.ca_file))
        os.environ.update(NODE_EXTRA_CA_CERTS=str(server.ca_file))
        subprocess.run(["tmux", "-S", Path.home() / "tmux", "new", "-d", "-x", "160", "-y", "60", "bash"], check=True)
        sys.stdin.read()
