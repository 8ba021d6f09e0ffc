"""Chat Completions, Responses and Gemini."""

import json

import pytest

from classifier.sockets import Closed, Frame, Opened
from classifier.values import Exchange
from tests.support.lab import START
from tests.support.wire import MARK, counts_of, sse

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
GEMINI = "/v1beta/models/gemini-2.5-flash:streamGenerateContent"


def chat(lab, counts, model="gpt-5.6-sol", host="api.openai.com", **reply):
    whole = {"choices": [{"message": {"content": "Hi"}}], "usage": counts} | reply
    return lab.record(CHAT, {"model": model, "messages": []}, whole, host=host)


def test_openai_counts_are_made_disjoint(lab):
    details = {"prompt_tokens_details": {"cached_tokens": 900, "cache_write_tokens": 60}}
    thinking = {"completion_tokens": 250, "completion_tokens_details": {"reasoning_tokens": 50}}
    row = chat(lab, {"prompt_tokens": 1000, "total_tokens": 1250} | details | thinking)
    assert (counts_of(row), row.reasoning_tokens) == ((40, 900, 60, 250), 50)
    assert row.write_rate == pytest.approx(1.25 * row.input_rate)


def test_xai_counts_reasoning_apart_and_names_its_price(lab):
    thinking = {"completion_tokens": 10, "completion_tokens_details": {"reasoning_tokens": 30}}
    counts = {"prompt_tokens": 100, "total_tokens": 140, "cost_in_usd_ticks": 25_000_000}
    row = chat(lab, counts | thinking, "grok-4.3", "api.x.ai")
    assert (row.provider, row.output_tokens, row.cost_usd, row.cost_source) == ("xai", 40, 0.0025, "provider")


def test_deepseek_hits_and_its_off_peak_weekend(lab):
    counts = {"prompt_tokens": 1000, "prompt_cache_hit_tokens": 640, "completion_tokens": 0}
    saturday = chat(lab, counts, "deepseek-v4-flash", "api.deepseek.com")
    lab.wait(2 * 86_400)
    monday = chat(lab, counts, "deepseek-v4-flash", "api.deepseek.com")
    assert counts_of(saturday) == (360, 640, 0, 0)
    assert monday.cost_usd == pytest.approx(2 * saturday.cost_usd)


def test_openrouter_overlapping_counts_and_own_keys(lab):
    details = {"prompt_tokens_details": {"cached_tokens": 2000, "cache_write_tokens": 2000}}
    cost = {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}
    row = chat(lab, {"prompt_tokens": 2010} | details | cost, "google/gemini-2.5-flash", "openrouter.ai")
    assert (row.prompt_tokens, row.uncached_tokens, row.cost_usd) == (2010, 0, pytest.approx(0.021))


def test_openrouter_markers_on_the_request_a_message_and_a_block(lab):
    messages = [{"role": "system", "content": [{"type": "text", "text": "s"} | MARK]}, {"role": "tool"} | MARK]
    row = lab.record(CHAT, {"model": "anthropic/claude-sonnet-5.5", "messages": messages} | MARK)
    assert [marker.path for marker in row.markers] == ["messages[0].content[0]", "messages[1]", "cache_control"]


def test_a_stream_without_usage_is_null_and_a_later_null_erases_nothing(lab):
    request, finish = {"model": "gpt-5.5", "messages": []}, {"choices": [{"delta": {}, "finish_reason": "stop"}]}
    row = lab.record(CHAT, request, sse([finish]))
    assert (row.outcome, row.cost_usd, counts_of(row)) == ("ok", None, (None,) * 4)
    row = lab.record(CHAT, request, sse([{"usage": {"prompt_tokens": 9}}, finish | {"usage": None}]))
    assert counts_of(row) == (9, None, 0, 0)
    assert lab.record(CHAT, request, sse([finish, {"error": {"code": 502}}])).outcome == "error"


def completed(reply_id, prompt, cached=0, **more):
    counts = {"input_tokens": prompt, "input_tokens_details": {"cached_tokens": cached}, "output_tokens": 2}
    return {"type": "response.completed", "response": {"id": reply_id, "usage": counts}} | more


def test_a_stream_needs_no_content_type_and_cache_options_are_recorded(lab):
    block = {"type": "input_text", "text": "u", "prompt_cache_breakpoint": {"mode": "explicit"}}
    request = {
        "model": "gpt-5.6-sol",
        "input": [{"role": "user", "content": [block]}],
        "prompt_cache_key": "someone@example.test",
        "prompt_cache_options": {"ttl": "12h"},
    }
    row = lab.record(RESPONSES, request, sse([completed("r", 50, 20)]), host="chatgpt.com")
    assert (counts_of(row), row.cache_retention, row.ttl_seconds) == ((30, 20, 0, 2), "12h", 43_200)
    assert (row.markers[0].ttl, row.subscription) == ("12h", True)
    [stored] = lab.json("sql", "SELECT cache_key FROM prompts")
    assert len(stored["cache_key"]) == 16


def test_the_compact_endpoint_is_a_priced_compaction(lab):
    reply = {"output": [], "usage": {"input_tokens": 1000, "output_tokens": 10}}
    row = lab.record(f"{RESPONSES}/compact", {"model": "gpt-5.5", "input": []}, reply, host="api.openai.com")
    assert (row.kind, row.model, row.outcome, row.cost_usd > 0) == ("compaction", "gpt-5.5", "ok", True)


class Socket:
    def __init__(self, lab, name="socket"):
        self.lab, self.name = lab, name
        headers = {"user-agent": "codex_exec/1", "session-id": "s"}
        opening = {"host": "api.openai.com", "path": RESPONSES, "started_at": START, "ended_at": START}
        self.feed(Opened(Exchange(flow_id=name, request_headers=headers, **opening)))

    def feed(self, event):
        self.lab.wait(3)
        return self.lab.record_event(event)

    def create(self, *texts, **fields):
        request = {
            "type": "response.create",
            "model": "gpt-5.5",
            "input": [{"role": "user", "content": it} for it in texts],
        }
        self.feed(Frame(self.name, True, self.lab.now, json.dumps(request | fields).encode()))

    def answer(self, event):
        return self.feed(Frame(self.name, False, self.lab.now, json.dumps(event, indent=1).encode()))


def test_each_turn_of_each_lane_is_a_row_as_it_ends(lab):
    socket = Socket(lab)
    socket.create(generate=False)
    [prewarm] = socket.answer(completed("r0", 0))
    socket.create("a", stream_id="left", previous_response_id="r0")
    socket.create("b", stream_id="right")
    socket.create("c", stream_id="right")
    [right] = socket.answer(completed("r2", 22, stream_id="right"))
    [left] = socket.answer(completed("r1", 11, stream_id="left"))
    [unfinished] = socket.feed(Closed("socket", True, lab.now))
    assert (prewarm.kind, left.previous_id, unfinished.outcome) == ("prewarm", prewarm.id, "aborted")
    assert (left.uncached_tokens, right.uncached_tokens) == (11, 22)
    assert len({row.id for row in (prewarm, left, right, unfinished)}) == 4


def test_a_resumed_socket_is_compared_with_the_deltas_before_it(lab):
    first = Socket(lab)
    first.create("question", instructions="Today is 2027-01-01")
    first.answer(completed("r1", 9000))
    first.create("more", instructions="Today is 2027-01-01", previous_response_id="r1")
    [before] = first.answer(completed("r2", 9100, 9000))
    second = Socket(lab, "again")
    second.create(generate=False)
    second.answer(completed("r3", 0))
    history = ["question", "reply", "more", "reply again", "next"]
    items = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(history)]
    second.create(input=items, instructions="Today is 2027-01-02", previous_response_id="r3")
    [row] = second.answer(completed("r4", 9200))
    assert (row.previous_id, row.miss_cause, row.miss_location) == (before.id, "system_changed", "instructions")


def test_a_socket_error_and_its_quota_event(lab):
    socket = Socket(lab)
    socket.create("a")
    socket.answer({"type": "codex.rate_limits", "rate_limits": {"primary": {"used_percent": 12}}})
    [row] = socket.answer({"type": "error", "status": 429})
    assert (row.status, row.outcome, row.rate_limits) == (429, "error", {"x-codex-primary-used-percent": "12"})


@pytest.mark.parametrize("frame", [sse, list, lambda events: sse({"response": it} for it in events)])
def test_gemini_as_events_as_an_array_and_in_the_login_envelope(lab, frame):
    counts = {"promptTokenCount": 1000, "cachedContentTokenCount": 900, "toolUsePromptTokenCount": 7}
    last = {
        "candidates": [{"finishReason": "STOP"}],
        "usageMetadata": counts | {"candidatesTokenCount": 1, "thoughtsTokenCount": 98},
    }
    row = lab.record(GEMINI, {"contents": []}, frame([{"usageMetadata": counts}, last]), host="localhost")
    assert (counts_of(row), row.reasoning_tokens) == ((107, 900, 0, 99), 98)
    assert (row.provider, row.model, row.outcome) == ("google", "gemini-2.5-flash", "ok")
