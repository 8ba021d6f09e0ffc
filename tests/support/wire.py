"""Small requests and replies in each dialect."""

import base64
import json
import struct
from zlib import crc32

from scripts.simulator.turn import server_sent

MESSAGES = "/v1/messages"
MARK = {"cache_control": {"type": "ephemeral"}}
THOUGHT = {"type": "thinking", "thinking": "Hmm.", "signature": "c2ln"}


def ask(text="Hello", **fields):
    return {"model": "claude-sonnet-5-5", "max_tokens": 100, "messages": [{"role": "user", "content": text}]} | fields


def usage(uncached=10, read=0, write=0, output=5, **more):
    counts = {"input_tokens": uncached, "cache_read_input_tokens": read, "cache_creation_input_tokens": write}
    return counts | {"output_tokens": output} | more


def message(counts=None, **fields):
    content = [{"type": "text", "text": "Hi"}]
    return {"id": "msg_1", "type": "message", "content": content, "usage": counts or usage()} | fields


def stream_events(first, last=None, text="Hi"):
    return [
        {"type": "message_start", "message": message(first, content=[])},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last or {"output_tokens": 5}},
        {"type": "message_stop"},
    ]


def sse(events):
    return b"".join(map(server_sent, events))


def aws_frame(event_type, payload, message_type="event"):
    fields = {":message-type": message_type, ":event-type": event_type}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    frame = prelude + crc32(prelude).to_bytes(4) + headers + body
    return frame + crc32(frame).to_bytes(4)


def aws_chunks(events):
    return b"".join(aws_frame("chunk", {"bytes": base64.b64encode(json.dumps(it).encode()).decode()}) for it in events)


def counts_of(row):
    return row.uncached_tokens, row.cache_read_tokens, row.cache_write_tokens, row.output_tokens
