"""The Messages API. A name that starts with `b` and a number is a fault that another tool shipped."""

import pytest

from tests.support.wire import MARK, MESSAGES, ask, aws_chunks, aws_frame, counts_of, message, sse, stream_events, usage

LONG = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


def split(hour):
    return {"cache_creation": {"ephemeral_1h_input_tokens": hour, "ephemeral_5m_input_tokens": 0}}


def test_stream_counts_replace_each_other(lab):
    last = {"cache_creation_input_tokens": 40_000, "cache_read_input_tokens": None, "output_tokens": 64}
    row = lab.record(MESSAGES, ask(), sse(stream_events(usage(3, 70, 40_000, 4), last)))
    assert (counts_of(row), row.outcome) == ((3, 70, 40_000, 64), "ok")


def test_a_streamed_1h_write_keeps_its_price(lab):
    row = lab.record(MESSAGES, ask(), sse(stream_events(usage(0, 0, 5000, **split(5000)), usage(0, 0, 5000, 0))))
    assert (row.cache_write_1h_tokens, row.cost_usd) == (5000, pytest.approx(5000 * 4e-6))


def test_what_server_tools_write_lasts_five_minutes(lab):
    last = usage(0, 0, 90_000, 0, server_tool_use={"web_search_requests": 2})
    row = lab.record(MESSAGES, ask(), sse(stream_events(usage(0, 0, 30_000, **split(30_000)), last)))
    assert row.cost_usd == pytest.approx(30_000 * 4e-6 + 60_000 * 2.5e-6 + 0.02)


def test_compaction_and_advisor_passes_are_added_at_their_own_price(lab):
    passes = [
        usage(100_000, output=0, type="compaction"),
        usage(1000, output=0, type="advisor_message", model="claude-fable-5-1"),
        usage(20_000, output=0, type="message"),
    ]
    row = lab.record(MESSAGES, ask(), message(usage(20_000, output=0, iterations=passes)))
    assert (row.uncached_tokens, row.cost_usd) == (121_000, pytest.approx(120_000 * 2e-6 + 1000 * 10e-6))


def test_passes_do_not_add_up_to_a_dearer_tier(lab):
    passes = [usage(60_000, output=0, type="message")] * 2
    row = lab.record(MESSAGES, ask(model="claude-haiku-5-5"), message(usage(120_000, output=0, iterations=passes)))
    assert row.cost_usd == pytest.approx(120_000 * 0.1e-6)


def test_a_fallback_is_billed_and_a_declined_attempt_is_not(lab):
    passes = [
        usage(1000, output=0, type="message", model="claude-fable-5-1"),
        usage(1000, output=10, type="fallback_message", model="claude-opus-5-5"),
    ]
    row = lab.record(MESSAGES, ask(), message(usage(1000, output=10, iterations=passes), model="claude-fable-5-1"))
    assert (row.model, row.cost_usd) == ("claude-opus-5-5", pytest.approx(1000 * 4e-6 + 10 * 20e-6))


def test_a_refusal_before_any_output_is_free(lab):
    assert lab.record(MESSAGES, ask(), message(content=[], stop_reason="refusal")).cost_usd == 0


@pytest.mark.parametrize(
    ("kept", "extra", "fields", "outcome"),
    [
        (4, [], {"client_left": True}, "ok"),
        (2, [], {"client_left": True}, "aborted"),
        (2, [], {}, "truncated"),
        (2, [{"type": "error", "error": {"type": "api_error"}}], {}, "error"),
    ],
)
def test_a_stream_that_ends_early_keeps_its_usage(lab, kept, extra, fields, outcome):
    row = lab.record(MESSAGES, ask(), sse(stream_events(usage(3, 70, 9))[:kept] + extra), **fields)
    assert (row.outcome, counts_of(row)[:3]) == (outcome, (3, 70, 9))


@pytest.mark.parametrize("status", [529, None])
def test_an_error_has_no_tokens_and_no_cost(lab, status):
    row = lab.record(MESSAGES, ask(), {"type": "error", "error": {}} if status else b"", status=status)
    assert (row.outcome, row.cost_usd, counts_of(row)) == ("error", None, (None,) * 4)


def test_markers_are_found_wherever_the_api_allows_one_and_nowhere_else(lab):
    result = {"type": "tool_result", "tool_use_id": "t", "content": [{"type": "text", "text": "ok"} | MARK]}
    request = ask(
        tools=[{"name": "a", "input_schema": {"properties": MARK}} | LONG],
        system=[{"type": "text", "text": "s"} | LONG],
        messages=[
            {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "a", "input": MARK}]},
            {"role": "user", "content": [result, {"type": "hologram", "cache_control": None}]},
            {"role": "system", "content": []},
        ],
        **MARK,
    )
    row = lab.record(MESSAGES, request, message())
    assert (row.breakpoints, row.breakpoints_1h, row.unread) == (4, 2, None)
    assert lab.json("sql", "SELECT path, ttl FROM breakpoints") == [
        {"path": "tools[0]", "ttl": "1h"},
        {"path": "system[0]", "ttl": "1h"},
        {"path": "messages[1].content[0].content[0]", "ttl": "5m"},
        {"path": "cache_control", "ttl": "5m"},
    ]


def test_bedrock_invoke_is_priced_by_the_model_in_its_url(lab):
    path = "/model/us.anthropic.claude-opus-5-6/invoke-with-response-stream"
    request = {"anthropic_version": "bedrock-2023-05-31", "messages": []}
    row = lab.record(path, request, aws_chunks(stream_events(usage(1000), {"output_tokens": 0})), host="localhost")
    assert (row.provider, row.outcome, row.cost_usd) == ("bedrock", "ok", pytest.approx(1000 * 4.4e-6))


def test_converse_streams_cache_points_and_errors(lab):
    point = {"cachePoint": {"type": "default", "ttl": "1h"}}
    request = {"system": [{"text": "s"}, point], "messages": [{"role": "user", "content": [{"text": "u"}]}]}
    counts = {"inputTokens": 3, "outputTokens": 4, "cacheWriteInputTokens": 50, "cacheReadInputTokens": 7}
    details = {"cacheDetails": [{"ttl": "1h", "inputTokens": 50}]}
    path = (
        "/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A123456789012%3Ainference-profile%2Fglobal.anthropic.claude-opus-5-6"
    )
    row = lab.record(f"{path}/converse-stream", request, aws_frame("metadata", {"usage": counts | details}))
    assert (counts_of(row), row.cache_write_1h_tokens, row.breakpoints_1h) == ((3, 7, 50, 4), 50, 1)
    assert "123456789012" not in row.model
    failed = lab.record(f"{path}/converse-stream", request, aws_frame("throttling", {}, "exception"))
    assert failed.outcome == "error"


@pytest.mark.parametrize(
    ("path", "body", "kind"),
    [
        ("/gateway/anthropic/v1/messages", ask(), "main"),
        ("/v1/messages/count_tokens", ask(), "token_count"),
        ("/v1/messages/batches", ask(), None),
        ("/messages", b"to=ann&text=hi", None),
        ("/surveys/1/responses", [1, 2], None),
        ("/v1/embeddings", ask(), None),
        ("/api/v1/messages", {"to": "a chat service"}, None),
        ("/forms/7/responses", {"answers": []}, None),
    ],
)
def test_only_llm_calls_get_rows(lab, path, body, kind):
    row = lab.record(path, body, {"input_tokens": 5}, host="example.test")
    assert (row and row.kind) == kind


def test_an_arn_in_the_body_loses_its_account_id(lab):
    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
    assert lab.record(MESSAGES, ask(model=arn), message(model=arn)).model == arn.replace("123456789012", "")
