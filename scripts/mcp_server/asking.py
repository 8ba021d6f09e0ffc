"""Has each question answered by a process of its own.

The server lives as long as the agent does. This way it never holds the ledger or DuckDB's memory, and a query
that cannot be interrupted can still be ended.
"""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from classifier.wording import plural
from ledger.errors import UserError
from scripts.mcp_server.tools import command_line

MOST_CHARACTERS = 6000
_ANSWERER = ["-E", "-P", "-X", "utf8", "-m", "scripts.mcp_server.answers"]  # blind to the project's own modules
_PLAIN_SCREEN = {"COLUMNS": "80", "TTY_COMPATIBLE": "0"}  # whatever the agent's terminal is like


def ask(ledger: Path, with_names: bool, tool: str, arguments: Mapping[str, object]) -> str:
    question = {"tool": tool, "with_names": with_names, "words": [f"--ledger={ledger}", *command_line(tool, arguments)]}
    answerer = subprocess.run(
        [sys.executable, *_ANSWERER],
        input=json.dumps(question),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=os.environ | _PLAIN_SCREEN,
    )
    if answerer.returncode == -signal.SIGALRM:
        raise UserError("It took too long and was stopped. Ask about fewer calls.")
    if answerer.returncode:
        raise UserError(answerer.stderr.strip() or f"cacheprof ended with status {answerer.returncode}.")
    return answerer.stdout.rstrip()


def shortened(answer: str) -> str:
    """At the end of a line, so that no figure loses its last digits."""
    if len(answer) <= MOST_CHARACTERS:
        return answer
    kept = answer[:MOST_CHARACTERS].rsplit("\n", 1)[0]
    rest = plural(len(answer[len(kept) :].strip().splitlines()), "more line")
    return f"{kept}\n[Cut at {MOST_CHARACTERS:,} characters, before {rest}. Ask for less.]"
