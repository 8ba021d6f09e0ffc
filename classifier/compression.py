"""Content-Encoding, undone within a size limit. A cut stream gives what had arrived."""

import sys
import zlib
from collections.abc import Callable
from typing import Any

import brotli

from classifier.values import Unreadable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["MAX_BODY", "TOO_LARGE", "decompress", "zstd"]

MAX_BODY = 128 * 2**20  # four times what Anthropic accepts
TOO_LARGE = f"larger than {MAX_BODY >> 20} MiB"


def decompress(body: bytes, encoding: str) -> bytes:
    for coding in reversed(encoding.lower().replace(",", " ").split()):
        if coding not in _DECODERS:
            raise Unreadable("unknown content encoding")
        try:
            body = _DECODERS[coding](body)
        except (zlib.error, brotli.error, zstd.ZstdError) as error:
            raise Unreadable(f"corrupt {coding} data") from error
    if len(body) > MAX_BODY:
        raise Unreadable(TOO_LARGE)
    return body


def _members(body: bytes, new_decoder: Callable[[], Any]) -> bytes:
    """A server that flushes may send several complete members, one after another."""
    plain = bytearray()
    decoder = new_decoder()
    for start in range(0, len(body), 2**16):  # in pieces, since each member copies all the input after it
        piece = body[start : start + 2**16]
        while piece and len(plain) <= MAX_BODY:
            plain += decoder.decompress(piece, MAX_BODY + 1 - len(plain))
            piece = decoder.unused_data
            if decoder.eof:
                decoder = new_decoder()
    return bytes(plain)


def _gzip(body: bytes) -> bytes:
    return _members(body, lambda: zlib.decompressobj(16 + zlib.MAX_WBITS))


def _deflate(body: bytes) -> bytes:
    # Servers disagree on whether "deflate" has a zlib header.
    has_header = int.from_bytes(body[:2]) % 31 == 0 and int.from_bytes(body[:1]) & 0x0F == zlib.DEFLATED
    return _members(body, lambda: zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS))


def _brotli(body: bytes) -> bytes:
    decoder = brotli.Decompressor()
    plain = bytearray(decoder.process(body, output_buffer_limit=2**20))
    while len(plain) <= MAX_BODY and (more := decoder.process(b"", output_buffer_limit=2**20)):
        plain += more
    return bytes(plain)


_DECODERS: dict[str, Callable[[bytes], bytes]] = {
    "identity": lambda body: body,
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": _brotli,
    "zstd": lambda body: _members(body, zstd.ZstdDecompressor),
}
