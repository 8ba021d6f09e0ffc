"""A provider that obeys the cache rules and keeps the true bill."""

import json
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from classifier.values import Headers, Json
from scripts.simulator import anthropic, automatic
from scripts.simulator.cache import Cache, CachedBlock
from scripts.simulator.turn import Answer, Refused, Served, Turn, server_sent

CLOCK_HEADER = "x-simulated-time"

_ROUTES = {
    "/messages": anthropic.serve,
    "/responses": automatic.responses,
    "/chat/completions": automatic.chat,
    "enerateContent": automatic.gemini,
}
_WINDOW_SECONDS = {"5h": 5 * 3600, "7d": 7 * 86_400}
_WINDOW_USD = {"5h": 15.0, "7d": 150.0}


@dataclass
class Response:
    status: int
    chunks: Iterable[bytes]
    headers: Headers = field(default_factory=lambda: {"content-type": "application/json"})


class Provider:
    def __init__(self, decide: Callable[[Json], Answer] = lambda body: Answer(), output_tokens: int = 400) -> None:
        self.decide, self.output_tokens = decide, output_tokens
        self.cache = Cache()
        self.served: list[Served] = []
        self.bill = 0.0
        self._threads: dict[str, list[CachedBlock]] = {}
        self._lock = threading.Lock()
        self._opened_at: float | None = None

    def serve(self, path: str, headers: Headers, body: Json) -> Served:
        dialect = next(dialect for ending, dialect in _ROUTES.items() if path.endswith(ending))
        account = headers.get("x-api-key") or headers.get("authorization", "")
        now = float(headers.get(CLOCK_HEADER, time.time()))
        with self._lock:
            turn = Turn(
                len(self.served),
                now,
                path,
                body,
                account,
                self.output_tokens,
                self.cache,
                self._threads,
                self.decide,
            )
            served = dialect(turn)
            self.served.append(served)
            self.bill += served.counts.cost(served.model, served.output_tokens)
            self._opened_at = self._opened_at or now
        return served

    def respond(self, path: str, headers: Headers, body: bytes) -> Response:
        if path.endswith("/count_tokens"):
            return Response(200, [json.dumps({"input_tokens": len(body) // 4}).encode()])
        if not path.endswith(tuple(_ROUTES)) or not body:
            return Response(404, [b"{}"])
        try:
            served = self.serve(path, headers, json.loads(body))
        except (Refused, ValueError, RecursionError) as reason:
            error = {"type": "error", "error": {"type": "invalid_request_error", "message": str(reason)}}
            return Response(400, [json.dumps(error).encode()])
        extra = self._quota() if path.endswith("/messages") else {}
        if served.events is None:
            return Response(200, [json.dumps(served.whole).encode()], {"content-type": "application/json"} | extra)
        ending = [b"data: [DONE]\n\n"] if path.endswith("/completions") else []
        return Response(200, [*map(server_sent, served.events), *ending], {"content-type": "text/event-stream"} | extra)

    def _quota(self) -> Headers:
        headers = {}
        for window, seconds in _WINDOW_SECONDS.items():
            prefix = f"anthropic-ratelimit-unified-{window}"
            headers[f"{prefix}-utilization"] = f"{min(0.5, 0.05 + self.bill / _WINDOW_USD[window]):.2f}"
            headers[f"{prefix}-reset"] = str(int((self._opened_at or 0) + seconds))
        return headers
