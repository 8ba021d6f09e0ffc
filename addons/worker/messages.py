"""What a proxy tells its worker."""

from pathlib import Path

from msgspec import Struct

from classifier.sockets import Frame, SocketEvent
from classifier.values import Exchange, Labels
from ledger.config import Config

_OVERHEAD_BYTES = 2000


class Settings(Struct, frozen=True, kw_only=True):
    """The first message. An edited config follows as a message of its own."""

    ledger: Path
    config: Config
    labels: Labels = Labels()
    payloads: int = 0
    otel: bool = False
    sends_rows: bool = True  # back to the proxy, for addons that show or act on them
    sends_turns: bool = False  # each turn of a WebSocket as an exchange, ahead of its row


class Flush(Struct, frozen=True):
    """The worker sends it back once every call before it is on disk."""

    number: int


type Message = Exchange | SocketEvent | Config | Flush


def size_of(message: Message) -> int:
    """About how much memory it takes."""
    if isinstance(message, Exchange):
        return _OVERHEAD_BYTES + len(message.request_body) + len(message.response_body)
    return _OVERHEAD_BYTES + (len(message.content) if isinstance(message, Frame) else 0)
