"""The request bodies that the benchmark sends."""

import base64
import json
import random
from collections.abc import Iterator

from classifier.values import Headers, Json
from scripts.simulator.agent import prose, text, tool

_MARKER = {"cache_control": {"type": "ephemeral"}}


def headers(session: object) -> Headers:
    return {
        "content-type": "application/json",
        "user-agent": "claude-cli/0 (benchmark)",
        "x-api-key": "none",
        "x-claude-code-session-id": f"session-{session}",
    }


def session(seed: object, turns: int, head_bytes: int, turn_bytes: int, start: int = 0) -> Iterator[bytes]:
    """A tool loop that grows by `turn_bytes` a request. The first `start` turns are already history."""
    head = {
        "model": "claude-opus-5-5",
        "max_tokens": 8000,
        "stream": True,
        "tools": [tool(f"Tool{number}", head_bytes // 140) for number in range(20)],
        "system": [text(prose(head_bytes // 10, "system")) | _MARKER],
    }
    opening = json.dumps(head).encode()[:-1] + b',"messages":['
    history = json.dumps({"role": "user", "content": f"Task {seed}"}).encode()
    for turn in range(start + turns):
        call = {"type": "tool_use", "id": f"toolu_{seed}_{turn}", "name": f"Tool{turn % 5}", "input": {"target": "src"}}
        result: Json = {
            "type": "tool_result",
            "tool_use_id": call["id"],
            "content": prose(turn_bytes // 4, (seed, turn)),
        }
        history += b"," + json.dumps({"role": "assistant", "content": [text(f"Step {turn}."), call]}).encode()
        if turn >= start:
            yield (
                opening + history + b"," + json.dumps({"role": "user", "content": [result | _MARKER]}).encode() + b"]}"
            )
        history += b"," + json.dumps({"role": "user", "content": [result]}).encode()


def with_images(megabytes: int, turns: int) -> Iterator[bytes]:
    data = [base64.b64encode(random.Random(seed).randbytes(750_000)).decode() for seed in range(megabytes)]
    images = [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": it}} for it in data]
    for turn in range(turns):
        messages = [{"role": "user", "content": [*images, text(f"Question {turn}") | _MARKER]}]
        yield json.dumps(
            {"model": "claude-opus-5-5", "max_tokens": 8000, "stream": True, "messages": messages}
        ).encode()
