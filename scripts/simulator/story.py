"""An afternoon's work with the misses that real sessions have, played through the real proxy."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ledger.errors import UserError
from scripts.proxy.settings import PROFILER, SOURCE_ROOT
from scripts.simulator.agent import Agent, Line, ProxyLine, prose, tool
from scripts.simulator.provider import Provider
from scripts.simulator.server import serving

LENGTH_SECONDS = 3300
_MITMDUMP = "from mitmproxy.tools.main import mitmdump; mitmdump()"
_TEST_LOG = "\n".join(f"tests/test_cart.py::test_case_{n} \x1b[32mPASSED\x1b[0m [{n // 3}%]" for n in range(300))


def afternoon(line: Line) -> None:
    line.wait(-LENGTH_SECONDS)  # so that the story ends about now
    agent = Agent(line, think_seconds=20)
    agent.tools += [tool("mcp__tracker__search", 3500), tool("mcp__browser__drive", 4500)]
    agent.system.append("Working directory: /home/dev/shop\nCurrent time: 14:05")
    agent.errand("You are naming a coding session.", "The cart total is wrong.")
    agent.ask("The cart total is wrong when a coupon is applied. Find out why.")
    for size in (6000, 9000, 4000):
        agent.use("Read", size)

    explorer = agent.subagent("explorer")
    explorer.ask("Find every caller of apply_coupon.")
    for size in (5000, 7000, 3000):
        explorer.use("Read", size)
    agent.use("Agent", 700)
    agent.use("Edit", 150)
    agent.aside("[SUGGESTION MODE: Suggest what comes next.]")

    agent.tools[3] = agent.tools[3] | {"description": agent.tools[3]["description"] + "\nSandbox: on"}
    agent.ask("Now run the tests.")
    agent.use("Bash", _TEST_LOG)
    line.wait(150)
    agent.aside("The user stepped away and is coming back. Write a recap.")

    line.wait(14 * 60)
    agent.ask("Back from lunch. Add a regression test.")
    agent.use("Read", 5000)
    for minute in (31, 33):
        agent.system[2] = f"Working directory: /home/dev/shop\nCurrent time: 14:{minute}"
        agent.ask(f"Also cover case {minute}.")
        agent.use("Edit", 200)
        agent.use("Bash", _TEST_LOG)

    line.wait(21 * 60)
    agent.ask("Review the whole change.")
    agent.use("Read", 8000)
    agent.compact()
    agent.use("Edit", 200)
    agent.ask(prose(40, "thanks"))


@contextmanager
def simulated(folder: Path, ledger: Path, provider: Provider, **options: object) -> Iterator[Line]:
    """A line to the provider through a real proxy. When it closes, every row is in the ledger."""
    settings = {
        "confdir": folder,
        "cacheprof_ledger": ledger,
        "cacheprof_project": "shop",
        "cacheprof_config": os.devnull,  # the user's own prices and levers stay out of it
    }
    command = [sys.executable, "-P", "-c", _MITMDUMP, "--quiet", "--listen-host=127.0.0.1", "--listen-port=0"]
    command += [f"--scripts={script}" for script in (Path(__file__).with_name("clock.py"), PROFILER)]
    for name, value in (settings | options).items():
        command.append(f"--set={name}={str(value).lower() if isinstance(value, bool) else value}")
    environment = os.environ | {"PYTHONPATH": str(SOURCE_ROOT)}
    with (
        serving(provider) as server,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, umask=0o077) as proxy,
    ):
        assert proxy.stdin and proxy.stdout
        first_line = proxy.stdout.readline().decode(errors="replace").strip()
        if not first_line.isdecimal():
            raise UserError(f"The proxy did not start. {first_line}")
        with closing(ProxyLine(int(first_line), server.url)) as line:
            yield line
