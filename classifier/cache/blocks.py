"""Turns the parts of a prompt into blocks: sizes and keyed hashes, with no text."""

import re
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from itertools import chain
from sys import intern
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from classifier.rewrites.trimming import trimmable_bytes
from classifier.values import Part, PartType, Role, Section

MAX_PARTS = 100_000
SHORT_HASH_BYTES = 2  # they tell that a line changed, and are too few to confirm a guess at its text
_RECENT_BYTES = 4 * 2**20
_LARGEST_KEPT = 2**20
_ENTRY_OVERHEAD = 400
# An image costs about 1,500 tokens however long its base64 is.
_MEDIA_BYTES = 6000
# The objects whose keys the provider defines. Any other's keys are the user's text, and must not reach a path.
_WRAPPER = re.compile(r"\.(function|custom|toolSpec|toolResult)|(\.toolResult)?\.(content|output)\[\d+\]")
_MEDIA_OPENINGS = (b'"data":', b'"bytes":', b";base64,")
_MEDIA = re.compile(rb'(?:%s) ?"?[A-Za-z0-9+/=]{%d,}+' % (b"|".join(_MEDIA_OPENINGS), _MEDIA_BYTES))


class Block(Struct, frozen=True, array_like=True, gc=False):
    path: str
    section: Section
    role: Role
    type: PartType
    name: str | None
    size: int  # in bytes, which stand in for tokens when we must estimate
    digest: int
    cuttable: int = 0  # bytes that each shaping lever would remove
    noise: int = 0
    line_hashes: tuple[tuple[str, bytes], ...] = ()  # of each field, for tools and system text
    call_id: str | None = None  # of the tool call that it makes or answers


class Fingerprinter:
    """Hashes with a secret key. Recent text stays in memory, so that an edit can be placed exactly."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._seeds = {role: int(self.label(role), 16) for role in ("system", "user", "assistant")}
        # Two generations make a cheap least-recently-used cache: a hit in the older moves to the newer.
        self._newer: dict[int, tuple[Block, bytes]] = {}
        self._older: dict[int, tuple[Block, bytes]] = {}
        self._newer_bytes, self._generation = 0, object()

    def label(self, secret: str) -> str:
        return blake2b(secret.encode(), key=self._key, digest_size=8).hexdigest()

    def blocks(self, parts: list[Part]) -> tuple[Block, ...]:
        if self._newer_bytes > _RECENT_BYTES + 2 * _ENTRY_OVERHEAD * len(parts):  # room for one long prompt
            self._older, self._newer, self._newer_bytes, self._generation = self._newer, {}, 0, object()
        current = self._generation
        return tuple([it.hashed[1] if it.hashed and it.hashed[0] is current else self._block(it) for it in parts])

    def _block(self, part: Part) -> Block:
        quick = xxh3_64_intdigest(_hashable(part.content), self._seeds[part.role])
        block = (self._newer.get(quick) or self._keep(part, quick))[0]
        if block.path != part.path or block.section != part.section:
            block = replace(block, path=intern(part.path), section=part.section)
        part.hashed = self._generation, block
        return block

    def digest(self, role: Role, content: Any) -> int:
        return self._stored_form(xxh3_64_intdigest(_hashable(content), self._seeds[role]))

    def content(self, block: Block) -> Any:
        """The block's content if it is still in memory, else None."""
        entries = chain(reversed(self._newer.values()), self._older.values())
        encoded = next((encoded for known, encoded in entries if known.digest == block.digest), b"")
        return msgspec.json.decode(encoded) if encoded else None

    def line_hashes(self, content: Any) -> tuple[tuple[str, bytes], ...]:
        return tuple((field, self.short_hashes(text.encode().split(b"\n"))) for field, text in text_fields(content))

    def short_hashes(self, texts: list[bytes]) -> bytes:
        seed = self._seeds["system"]
        return b"".join([xxh3_64_digest(text, seed)[-SHORT_HASH_BYTES:] for text in texts])

    def _stored_form(self, quick: int) -> int:
        """The quick hash would give its seed away, so only a cryptographic hash of it is ever stored."""
        return int(self.label(str(quick)), 16)

    def _keep(self, part: Part, quick: int) -> tuple[Block, bytes]:
        entry = self._older.get(quick)
        if entry is None:
            encoded, digest = canonical(part.content), self._stored_form(quick)
            size = weight(encoded)
            is_trimmable = part.type == "tool_result" and part.role != "assistant"
            cuttable, noise = trimmable_bytes(part.content) if is_trimmable else (0, 0)
            lines = () if part.section == "messages" else self.line_hashes(part.content)
            path, name = intern(part.path), part.name and intern(part.name)  # every conversation repeats these
            block = Block(
                path, part.section, part.role, part.type, name, size, digest, cuttable, noise, lines, part.call_id
            )
            entry = block, encoded if len(encoded) <= _LARGEST_KEPT else b""
        self._newer[quick] = entry
        self._newer_bytes += len(entry[1]) + _ENTRY_OVERHEAD
        return entry


def with_held_history(held: Sequence[Block], sent: Sequence[Block]) -> tuple[Block, ...]:
    """The whole prompt of a request that sends only what is new. Any tools or system text replace the old."""
    held_head = next((index for index, block in enumerate(held) if block.section == "messages"), len(held))
    head = [block for block in sent if block.section != "messages"]
    messages = [block for block in sent if block.section == "messages"]
    return (*(head or held[:held_head]), *held[held_head:], *messages)


def weight(encoded: bytes) -> int:
    if len(encoded) < _MEDIA_BYTES or not any(map(encoded.__contains__, _MEDIA_OPENINGS)):
        return len(encoded)
    return len(encoded) - sum(match.end() - match.start() - _MEDIA_BYTES for match in _MEDIA.finditer(encoded))


def _hashable(content: Any) -> bytes:
    """As distinct as `canonical`, and much quicker for long text, since MessagePack escapes nothing."""
    try:
        return msgspec.msgpack.encode(sorted(content.items()) if type(content) is dict else content)
    except OverflowError:  # an integer beyond 64 bits
        return canonical(content)


def canonical(content: Any) -> bytes:
    """A provider ignores the order of a block's own keys, but renders the values inside it as they come."""
    return msgspec.json.encode(dict(sorted(content.items())) if type(content) is dict else content)


def text_fields(content: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """A block as people would read it: each field's path and its text, with schemas as indented JSON."""
    if type(content) is str:
        yield path, content
    elif type(content) is list and path.count("[") < 2:
        for index, item in enumerate(content):
            yield from text_fields(item, f"{path}[{index}]")
    elif type(content) is dict and (not path or _WRAPPER.fullmatch(path)):
        for key, value in content.items():
            yield from text_fields(value, f"{path}.{key if re.fullmatch(r'\w{1,40}', key) else '?'}")
    else:
        yield path, msgspec.json.format(msgspec.json.encode(content), indent=1).decode()
