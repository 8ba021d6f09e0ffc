"""A provider that answers at once, without reading the prompt, in a process of its own."""

import sys
import time
from collections.abc import Iterator
from itertools import count

from classifier.values import Headers, Json
from scripts.simulator.provider import Provider, Response
from scripts.simulator.server import serving
from scripts.simulator.turn import server_sent

_DELTA = server_sent({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "word "}})
_NUMBERS = count()


def reply_events(prompt_bytes: int, events: int = 45) -> list[bytes]:
    usage = {
        "input_tokens": 3,
        "cache_read_input_tokens": max(0, prompt_bytes // 4 - 1500),
        "cache_creation_input_tokens": 1500,
        "output_tokens": 1,
    }
    message = {"id": f"msg_{next(_NUMBERS):024}", "model": "claude-opus-5-5", "content": [], "usage": usage}
    opening: list[Json] = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    ]
    closing: list[Json] = [
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": events}},
        {"type": "message_stop"},
    ]
    return [*map(server_sent, opening), *[_DELTA] * (events - 5), *map(server_sent, closing)]


class Canned(Provider):
    def respond(self, path: str, headers: Headers, body: bytes) -> Response:
        events = reply_events(len(body), int(headers.get("x-events", 45)))
        return Response(200, _paced(events, float(headers.get("x-pause", 0))), {"content-type": "text/event-stream"})


def _paced(events: list[bytes], pause: float) -> Iterator[bytes]:
    for event in events:
        yield event
        if pause:
            time.sleep(pause)


if __name__ == "__main__":
    with serving(Canned()) as server:
        print(server.server_port, flush=True)
        sys.stdin.read()
