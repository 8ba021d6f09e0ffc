"""Compression and framing: whole, cut short and hostile."""

import gzip
import json
import random
import zlib

import brotli
import pytest

from classifier import compression
from classifier.cache.blocks import Fingerprinter
from classifier.compression import decompress, zstd
from classifier.dialects import anthropic
from classifier.framing import END_OF_STREAM, events, parse
from classifier.histories import Histories
from classifier.values import Unreadable
from scripts.simulator.agent import text
from tests.support.wire import MARK, MESSAGES, ask, aws_chunks, counts_of, message, sse, stream_events, usage

CODECS = [
    ("identity", bytes),
    ("gzip", gzip.compress),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("br", lambda data: brotli.compress(data, quality=1)),
    ("zstd", zstd.compress),
    ("gzip, br", lambda data: brotli.compress(gzip.compress(data), quality=1)),
]
EVENTS = stream_events(usage(3, 700, 90, 1))


@pytest.mark.parametrize(("encoding", "compress"), CODECS)
def test_compressed_requests_and_replies_are_read(lab, encoding, compress):
    coded = {"content-encoding": encoding}
    request = compress(json.dumps(ask()).encode())
    row = lab.record(MESSAGES, request, compress(sse(EVENTS)), coded, response_headers=coded)
    assert (counts_of(row), row.model, row.unread) == ((3, 700, 90, 5), "claude-sonnet-5-5", None)


@pytest.mark.parametrize(("encoding", "compress"), CODECS)
def test_a_cut_gives_what_had_arrived(encoding, compress):
    plain = random.Random(1).randbytes(1_500_000).hex().encode()
    packed = compress(plain)
    assert decompress(packed, encoding) == plain
    half = decompress(packed[: len(packed) // 2], encoding)
    assert plain.startswith(half)
    assert len(half) > len(plain) // 4


@pytest.mark.parametrize(("encoding", "compress"), [CODECS[1], CODECS[5]])
def test_a_server_may_send_many_members(encoding, compress):
    assert decompress(b"".join(compress(b"%d," % n) for n in range(9000)), encoding).count(b",") == 9000


@pytest.mark.parametrize(("encoding", "compress"), CODECS)
def test_a_bomb_is_refused(monkeypatch, encoding, compress):
    monkeypatch.setattr(compression, "MAX_BODY", 100_000)
    with pytest.raises(Unreadable, match="larger than"):
        decompress(compress(bytes(20_000_000)), encoding)


@pytest.mark.parametrize("frame", [sse, aws_chunks, lambda it: json.dumps(it, indent=1).encode()])
def test_every_cut_of_a_stream_yields_only_whole_events(frame):
    body = frame(EVENTS)
    assert list(events(body)) == EVENTS
    for end in range(len(body)):
        seen = list(events(body[:end]))
        assert seen == EVENTS[: len(seen)]


@pytest.mark.parametrize("frame", [sse, aws_chunks])
def test_the_events_before_a_cut_are_kept(frame):
    assert list(events(frame(EVENTS[:-1]) + frame(EVENTS[-1:])[:9])) == EVENTS[:-1] != []


def test_only_cr_and_lf_end_a_line():
    body = ': ping\r\n\r\ndata: {"text":\r\ndata: "a\u2028b\x85é"}\r\n\r\ndata: [DONE]\r\r'.encode()
    assert list(events(body)) == [{"text": "a\u2028b\x85é"}, {END_OF_STREAM: True}]


def test_half_an_emoji_is_replaced_and_nothing_else():
    assert parse(rb'["\ud83d", "\ud83d\ude00", "\\ud83d"]') == ["\ufffd", "😀", "\\ud83d"]


@pytest.mark.parametrize(
    ("body", "encoding", "reason"),
    [
        (b'{"model": ', "", "not valid JSON"),
        (b"\xff\xfe", "", "not valid JSON"),
        (b"[1]", "", "not a JSON object"),
        (b'{"messages":' + b"[" * 200_000 + b"]" * 200_000 + b"}", "", "nested too deeply"),
        (b"not gzip", "gzip", "corrupt gzip data"),
        (b"{}", "rot13", "unknown content encoding"),
    ],
    ids=range(6),
)
def test_an_unreadable_request_still_gives_a_row_with_its_usage(lab, body, encoding, reason):
    row = lab.record(MESSAGES, body, message(), {"content-encoding": encoding})
    assert (row.unread, row.kind, row.breakpoints) == (f"request: {reason}", "unknown", None)
    assert counts_of(row) == (10, 0, 0, 5)


def test_too_many_blocks_are_not_compared(lab):
    row = lab.record(MESSAGES, ask([{"type": "text", "text": "x"}] * 100_001), message())
    assert (row.unread, row.output_tokens) == ("request: more than 100,000 blocks", 5)


@pytest.mark.parametrize("seed", range(25))
def test_reading_only_what_is_new_gives_what_a_full_read_does(seed):
    rng, histories, hasher, messages = random.Random(seed), Histories(), Fingerprinter(b"key"), []
    for turn in range(25):
        arguments = rng.choice([{"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": True, "b": 2.0}])  # equal, to Python
        call = {"type": "tool_use", "id": str(turn % 7), "name": f"Tool{turn}", "input": arguments}
        result = {"type": "tool_result", "tool_use_id": str(rng.randrange(7)), "content": [text("Out.") | MARK]}
        added = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        at = rng.choice([len(messages)] * 3 + [rng.randrange(len(messages) + 1)])
        messages[at : rng.choice([at + 2, len(messages)])] = added
        tools = [{"name": "a"} | MARK, {"name": "b", "defer_loading": True}, {"name": "c", "input_schema": arguments}]
        head = {"tools": tools[: rng.choice([0, 1, 2, 3, 3, 3])], "system": [text("Good.") | MARK] * rng.randrange(3)}
        source = json.dumps(ask(messages=messages, **head)).encode()
        quick, full = histories.read_request(source, anthropic), anthropic.read_request(json.loads(source))
        assert (repr(quick.body), quick.deferred_tools) == (repr(full.body), full.deferred_tools)
        assert (quick.markers, [it.name for it in quick.parts]) == (full.markers, [it.name for it in full.parts])
        assert hasher.blocks(quick.parts) == hasher.blocks(full.parts)
