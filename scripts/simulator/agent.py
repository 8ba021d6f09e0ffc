"""A scripted agent that sends what Claude Code sends, in words of our own."""

import json
import random
import uuid
from collections.abc import Callable, Hashable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from http.client import HTTPConnection
from typing import Protocol

from classifier.values import Headers, Json

_WORDS = ("cache", "ledger", "request", "prompt", "token", "marker", "session", "value", "index", "return", "test")


class Line(Protocol):
    def send(self, path: str, headers: Headers, body: Json) -> bytes: ...
    def wait(self, seconds: float) -> None: ...


class ProxyLine:
    """Reaches the provider through a proxy that has the simulator's clock loaded."""

    def __init__(self, proxy_port: int, provider_url: str) -> None:
        self._connection = HTTPConnection("127.0.0.1", proxy_port, timeout=60)
        self._provider = provider_url

    def send(self, path: str, headers: Headers, body: Json) -> bytes:
        # The header gives the calls that seller's prices. The URL decides where they go.
        standing_in = {"host": "api.anthropic.com"}
        self._connection.request("POST", self._provider + path, json.dumps(body), standing_in | headers)
        return self._connection.getresponse().read()

    def wait(self, seconds: float) -> None:
        self.send(f"/simulator/wait?seconds={seconds}", {}, {})

    def close(self) -> None:
        self._connection.close()


@lru_cache(maxsize=1024)
def prose(tokens: int, seed: Hashable) -> str:
    """About this many tokens of filler, the same for the same seed."""
    choose = random.Random(str(seed)).choices
    lines = (" ".join(choose(_WORDS, k=10)) for _ in range(tokens // 14 + 1))
    return "\n".join(lines)[: 4 * tokens]


def tool(name: str, tokens: int = 600) -> Json:
    schema = {"type": "object", "properties": {"target": {"type": "string"}, "limit": {"type": "integer"}}}
    return {"name": name, "description": f"Runs {name}.\n{prose(tokens, name)}", "input_schema": schema}


def text(words: str) -> Json:
    return {"type": "text", "text": words}


@dataclass
class Agent:
    line: Line
    session: str | None = field(default_factory=lambda: str(uuid.uuid4()))
    model: str = "claude-opus-5-5"
    tools: list[Json] = field(default_factory=lambda: [tool(name) for name in ("Agent", "Edit", "Read", "Bash")])
    system: list[str] = field(default_factory=lambda: ["You are a scripted agent.", prose(5000, "system")])
    messages: list[Json] = field(default_factory=list)
    headers: Headers = field(default_factory=lambda: {"user-agent": "claude-cli/0 (simulated)", "x-api-key": "none"})
    options: Json = field(default_factory=dict)
    ttl: str | None = "5m"  # None sends no markers
    think_seconds: float = 8
    tamper: Callable[[Json], None] = lambda body: None

    def ask(self, words: str) -> bytes:
        if self.messages:
            self.messages.append(
                {"role": "assistant", "content": [text(f"Finished: {prose(60, str(self.messages[-1]))}")]}
            )
        self.messages.append({"role": "user", "content": [text(words)]})
        return self.send()

    def use(self, name: str, result: str | int) -> bytes:
        """A step of the tool loop. A number stands for a result of that many tokens."""
        seed = f"{self.messages[0]}{len(self.messages)}"
        call = f"toolu_{uuid.uuid5(uuid.NAMESPACE_OID, seed).hex[:12]}"
        output = prose(result, seed) if isinstance(result, int) else result
        self.messages += [
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": call, "name": name, "input": {"target": "src"}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call, "content": output}]},
        ]
        return self.send()

    def aside(self, instruction: str) -> bytes:
        """A call that borrows the history, such as a recap, and leaves it as it was."""
        return replace(self, messages=list(self.messages)).ask(instruction)

    def errand(self, system: str, words: str) -> bytes:
        """A small call with a prompt of its own, such as a title."""
        return replace(self, model="claude-haiku-5-5", tools=[], system=[system], messages=[], ttl=None).ask(words)

    def subagent(self, name: str) -> "Agent":
        system = ["You are a file search specialist.", prose(2500, "explore")]
        headers = self.headers | ({"x-claude-code-agent-id": name} if self.session else {})
        return replace(self, tools=self.tools[2:4], system=system, messages=[], headers=headers)

    def compact(self) -> None:
        self.aside("CRITICAL: Respond with TEXT ONLY. Summarise the work so far.")
        summary = (
            f"This session is being continued from a previous conversation.\n{prose(2500, str(self.messages[-1]))}"
        )
        self.messages = []
        self.ask(summary)

    def send(self) -> bytes:
        body: Json = {"model": self.model, "max_tokens": 8000, "stream": True}
        body |= deepcopy({"tools": self.tools, "system": [text(it) for it in self.system], "messages": self.messages})
        for blocks in (body["system"], body["messages"][-1]["content"]) if self.ttl else ():
            blocks[-1]["cache_control"] = {"type": "ephemeral"} | ({"ttl": "1h"} if self.ttl == "1h" else {})
        body |= self.options
        self.tamper(body)
        session = {"x-claude-code-session-id": self.session} if self.session else {}
        reply = self.line.send("/v1/messages", {"content-type": "application/json"} | self.headers | session, body)
        self.line.wait(self.think_seconds)
        return reply
