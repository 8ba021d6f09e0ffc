"""Cuts a Responses WebSocket into one exchange a turn.

A socket has lanes, named by `stream_id`. Each lane answers in order, and lanes may interleave.
"""

from collections import deque
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from classifier.compression import MAX_BODY, TOO_LARGE
from classifier.dialects.responses import TERMINAL_EVENTS
from classifier.framing import parse
from classifier.json_values import count, name, obj
from classifier.values import Exchange, Headers, Json, Unreadable

MAX_OPEN_TURNS = 256


class Opened(Struct):
    handshake: Exchange


class Frame(Struct):
    flow_id: str
    from_client: bool
    at: float
    content: bytes


class Closed(Struct):
    flow_id: str
    by_client: bool
    at: float


type SocketEvent = Opened | Frame | Closed


def time_of(message: Exchange | SocketEvent) -> float:
    if isinstance(message, Opened):
        return message.handshake.started_at
    return message.started_at if isinstance(message, Exchange) else message.at


class _Turn(Struct):
    number: int
    request: bytes
    started_at: float
    first_byte_at: float | None = None
    events: bytearray = bytearray()


class _Socket:
    def __init__(self, handshake: Exchange) -> None:
        self._handshake = handshake
        self._headers = dict(handshake.response_headers)
        self._lanes: dict[str | None, deque[_Turn]] = {}
        self._turn = 0

    def receive(self, frame: Frame) -> Iterator[Exchange]:
        try:
            event = obj(parse(frame.content))
        except Unreadable:
            event = {"type": "response.create"} if frame.from_client else {}
        kind, lane = event.get("type"), name(event.get("stream_id"))
        if frame.from_client:
            if kind == "response.create":
                self._begin(lane, frame.content, frame.at)
        elif kind == "codex.rate_limits":
            self._headers |= _as_headers(event)
        else:
            if kind == "response.created" and lane not in self._lanes:
                self._begin(lane, b'{"input":[]}', frame.at)  # a continuation that steering queued
            if lane in self._lanes:
                self._add(self._lanes[lane][0], frame)
                if kind in TERMINAL_EVENTS:
                    yield self._end(lane, frame.at, status=count(event.get("status")) or 200)
        if sum(map(len, self._lanes.values())) > MAX_OPEN_TURNS:
            yield self._end(next(iter(self._lanes)), frame.at)

    def close(self, closed: Closed) -> Iterator[Exchange]:
        while self._lanes:
            yield self._end(next(iter(self._lanes)), closed.at, client_left=closed.by_client)

    def _begin(self, lane: str | None, request: bytes, at: float) -> None:
        # Numbered by time, so that a turn has one number even to a reader that missed those before it.
        self._turn = max(self._turn + 1, round(at * 1e6))
        self._lanes.setdefault(lane, deque()).append(_Turn(self._turn, request, at))

    def _add(self, turn: _Turn, frame: Frame) -> None:
        turn.first_byte_at = turn.first_byte_at or frame.at
        if len(turn.events) <= MAX_BODY:
            turn.events += b"data:" + b"".join(frame.content.splitlines()) + b"\n\n"

    def _end(self, lane: str | None, at: float, status: int = 200, client_left: bool = False) -> Exchange:
        turn = self._lanes[lane].popleft()
        if not self._lanes[lane]:
            del self._lanes[lane]
        return replace(
            self._handshake,
            turn=turn.number,
            method="POST",
            request_body=turn.request,
            status=status,
            response_headers=dict(self._headers),
            response_body=bytes(turn.events),
            started_at=turn.started_at,
            first_byte_at=turn.first_byte_at,
            ended_at=at,
            client_left=client_left,
            dropped=TOO_LARGE if len(turn.events) > MAX_BODY else None,
        )


def _as_headers(event: Json) -> Headers:
    """Codex's quota event, spelled as the headers that carry the same numbers over HTTP."""
    return {
        f"x-codex-{window}-{field}".replace("_", "-"): str(value)
        for window, fields in obj(event.get("rate_limits")).items()
        for field, value in obj(fields).items()
    }


class Sockets:
    def __init__(self) -> None:
        self._open: dict[str, _Socket] = {}

    def receive(self, event: SocketEvent) -> Iterator[Exchange]:
        """The turns that this event ends."""
        if isinstance(event, Opened):
            self._open.setdefault(event.handshake.flow_id, _Socket(event.handshake))
        elif event.flow_id not in self._open:
            return
        elif isinstance(event, Frame):
            yield from self._open[event.flow_id].receive(event)
        else:
            yield from self._open.pop(event.flow_id).close(event)
