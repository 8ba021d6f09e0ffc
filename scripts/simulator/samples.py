"""Makes the sample captures in flows/: `python -m scripts.simulator.samples flows`."""

import sys
import tempfile
from pathlib import Path

from scripts.simulator.agent import Agent, Line, prose, tool
from scripts.simulator.provider import Provider
from scripts.simulator.story import simulated


def _small_agent(line: Line) -> Agent:
    return Agent(
        line,
        tools=[tool(name, 150) for name in ("Agent", "Edit", "Read", "Bash")],
        system=[prose(2000, "rules")],
    )


def healthy(line: Line) -> None:
    agent = _small_agent(line)
    agent.errand("You are naming a coding session.", "Fix the cart.")
    agent.ask("Fix the cart.")
    agent.use("Read", 500)
    agent.use("Edit", 50)


def misses(line: Line) -> None:
    agent = _small_agent(line)
    agent.ask("Fix the cart.")
    agent.use("Read", 500)
    agent.tools[3]["description"] += "\nSandbox: on"
    agent.use("Bash", 100)
    line.wait(600)
    agent.ask("Thanks. Now the checkout.")


def main(destination: Path) -> None:
    for script in (healthy, misses):
        options = {
            "save_stream_file": str(destination / f"{script.__name__}.mitm"),
            "save_stream_filter": "~u /v1/",
        }
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            with simulated(folder, folder / "ledger.duckdb", Provider(), **options) as line:
                script(line)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
