"""As much HTTP/1 as the gate needs: a request's head, and where its body ends. Replies are never read."""

import asyncio
import base64
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit

from scripts.proxy.routes import DEFAULT_PORTS

MAX_HEAD_BYTES = 2**20
PIECE_BYTES = 2**16

_REQUEST_LINE = re.compile(r"(\S+) (\S+) (HTTP/1\.\d)")
_ABSOLUTE_URL = re.compile(r"(https?|wss?)://[^/?#]*(.*)", re.IGNORECASE)
_BLANK_LINE, _LINE_END = re.compile(rb"\n\r?\n"), re.compile(rb"\n")


class BadRequest(Exception):
    pass


class Incoming:
    """A stream whose bytes can be put back. mitmproxy can read from one too."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader, self._held = reader, b""

    async def read(self, most: int = PIECE_BYTES) -> bytes:
        if not self._held:
            return await self._reader.read(most)
        data, self._held = self._held[:most], self._held[most:]
        return data

    def put_back(self, data: bytes) -> None:
        self._held = data + self._held

    async def read_head(self) -> bytes:
        return await self._read_through(_BLANK_LINE)

    async def read_line(self) -> bytes:
        return await self._read_through(_LINE_END)

    async def _read_through(self, ending: re.Pattern[bytes]) -> bytes:
        data, searched = bytearray(), 0
        while not (found := ending.search(data, searched)):
            if len(data) > MAX_HEAD_BYTES:
                raise BadRequest(f"its head is larger than {MAX_HEAD_BYTES >> 20} MiB")
            searched = max(0, len(data) - 2)  # an ending can span two pieces
            data += await self._read_some(PIECE_BYTES)
        self.put_back(bytes(data[found.end() :]))
        return bytes(data[: found.end()])

    async def exactly(self, size: int) -> AsyncIterator[bytes]:
        while size:
            piece = await self._read_some(min(size, PIECE_BYTES))
            size -= len(piece)
            yield piece

    async def rest(self) -> AsyncIterator[bytes]:
        while piece := await self.read():
            yield piece

    async def _read_some(self, most: int) -> bytes:
        if data := await self.read(most):
            return data
        raise EOFError


class Head:
    """A request to a proxy, up to its body."""

    def __init__(self, raw: bytes) -> None:
        first, *self._lines = re.split(r"\r?\n", raw.decode("latin-1").strip("\r\n"))
        line = _REQUEST_LINE.fullmatch(first)
        if line is None:
            raise BadRequest("it is not HTTP/1")
        self.method, self._target, self._version = line.groups()
        url = _ABSOLUTE_URL.fullmatch(self._target)
        if url is None and self.method != "CONNECT":
            raise BadRequest("it names no host")
        self.needs_tls = bool(url and url[1].lower() in ("https", "wss"))
        self.path = "/" + url[2].removeprefix("/") if url else ""
        try:
            parts = urlsplit(self._target if url else f"//{self._target}")
            self.host = parts.hostname or ""
            self.port = parts.port or DEFAULT_PORTS["http" if url and not self.needs_tls else "https"]
        except ValueError:
            raise BadRequest("its host or port is malformed") from None

    @classmethod
    async def read(cls, client: Incoming) -> Self:
        return cls(await client.read_head())

    def header(self, name: str) -> str:
        values = (line.partition(":")[2].strip() for line in self._lines if _name_of(line) == name)
        return next(values, "")

    def drop(self, name: str) -> None:
        self._lines = [line for line in self._lines if _name_of(line) != name]

    @property
    def login(self) -> tuple[str, bytes]:
        """The user and password in Proxy-Authorization."""
        with suppress(ValueError):
            user, _, secret = base64.b64decode(self.header("proxy-authorization").partition(" ")[2]).partition(b":")
            return user.decode(), secret
        return "", b""

    def for_proxy(self, authorization: str | None) -> bytes:
        added = [f"Proxy-Authorization: {authorization}"] if authorization else []
        kept = [line for line in self._lines if not added or _name_of(line) != "proxy-authorization"]
        return self._encode(self._target, kept + added)

    def for_origin(self) -> bytes:
        kept = [line for line in self._lines if _name_of(line) not in ("proxy-authorization", "proxy-connection")]
        return self._encode(self.path, kept)

    def _encode(self, target: str, lines: list[str]) -> bytes:
        return "\r\n".join([f"{self.method} {target} {self._version}", *lines, "", ""]).encode("latin-1")


def _name_of(line: str) -> str:
    return line.partition(":")[0].lower()


async def body_of(head: Head, client: Incoming) -> AsyncIterator[bytes]:
    """Its bytes as they came, framing and trailers included."""
    if "chunked" not in head.header("transfer-encoding").lower():
        async for piece in client.exactly(_size(head.header("content-length") or "0", 10)):
            yield piece
        return
    while True:
        line = await client.read_line()
        yield line
        size = _size(line.decode("latin-1").partition(";")[0], 16)
        if not size:
            break
        async for piece in client.exactly(size + len(b"\r\n")):
            yield piece
    while line.strip():
        line = await client.read_line()
        yield line


def _size(text: str, base: int) -> int:
    with suppress(ValueError):
        if (size := int(text, base)) >= 0:
            return size
    raise BadRequest("the length of its body is malformed")


async def starts_request(client: Incoming) -> bool:
    """After an offer to switch protocols: whether the client goes on in HTTP."""
    data = await client.read()
    client.put_back(data)
    return re.match(rb"[A-Z]+ (https?|wss?)://", data) is not None


def refusal(status: str, reason: str, *headers: str) -> bytes:
    body = f"cacheprof: {reason}\n".encode()
    lines = [f"HTTP/1.1 {status}", "Content-Type: text/plain", f"Content-Length: {len(body)}", "Connection: close"]
    return "\r\n".join([*lines, *headers, "", ""]).encode() + body
