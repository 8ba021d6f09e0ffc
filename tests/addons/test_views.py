"""What mitmweb shows of a call, without a browser."""

import json

import pytest
from mitmproxy import contentviews
from mitmproxy.addons.view import View
from mitmproxy.test import taddons
from rich.cells import cell_len

from addons import flows
from addons.annotate import annotate_call
from addons.options import Options
from addons.record import Record
from addons.turnflows import TurnFlows
from addons.views.reply import ReplyView
from addons.views.request import RequestView
from classifier.wrapping import WIDTH, wrapped
from scripts.simulator.agent import Agent, tool
from tests.support.captures import Capture
from tests.support.lab import squeezed
from tests.support.wire import MESSAGES, ask, aws_frame, message, sse, stream_events, usage

CHAT, RESPONSES, OLLAMA = "/v1/chat/completions", "/v1/responses", "/api/chat"
GEMINI, INTERACTIONS = "/v1beta/models/gemini-3:generateContent", "/v1beta/interactions"
CONVERSE, INVOKE = "/model/nova/converse", "/model/titan/invoke"
LIMIT = "cut at the token limit"
BUSY = {"code": "busy", "message": "Try later."}
ARGUMENTS = {"force": True}


@pytest.fixture
def view():
    view = View()
    with taddons.context(view):
        yield view


def reply_view(path, reply):
    flow = Capture().add(path, ask(), reply)
    return ReplyView(Options()).prettify(b"", contentviews.Metadata(flow=flow, http_message=flow.response))


def request_view(flow):
    return RequestView().prettify(b"", contentviews.Metadata(flow=flow, http_message=flow.request))


def analyse(lab, view, *calls):
    view.add(calls)
    for flow in calls:
        row = lab.recorder.record(flows.exchange_of(flow))
        annotate_call(flow, row)


def chat(reason, **said):
    return {"choices": [{"finish_reason": reason, "message": said}]}


def response(status, *output, **more):
    return {"id": "resp_1", "status": status, "output": output} | more


@pytest.mark.parametrize(
    ("path", "reply", "shown"),
    [
        (MESSAGES, message(stop_reason="tool_use"), "complete"),
        (MESSAGES, message(stop_reason="model_context_window_exceeded"), LIMIT),
        (MESSAGES, message(stop_reason="refusal", stop_details={"explanation": "No."}), "refused (refusal) No."),
        (MESSAGES, message(stop_reason="pause_turn"), "paused"),
        (MESSAGES, message(stop_reason="a_new_word"), "stopped (a_new_word)"),
        (MESSAGES, sse(stream_events(usage())[:3]), "cut short"),
        (CHAT, chat("stop", content="Hi"), "complete"),
        (CHAT, chat("length"), LIMIT),
        (CHAT, chat("content_filter"), "blocked"),
        (CHAT, chat("stop", refusal="I cannot."), "refused (refusal) no usage reported [text] I cannot."),
        (CHAT, sse([{"choices": [{"delta": {"refusal": "No"}}]}, chat("stop")]), "refused"),
        (CHAT, sse([{"choices": [{"finish_reason": "error", "error": BUSY}]}]), "failed busy: Try later."),
        (RESPONSES, response("completed"), "complete"),
        (RESPONSES, response("incomplete", incomplete_details={"reason": "max_output_tokens"}), LIMIT),
        (RESPONSES, response("incomplete", incomplete_details={"reason": "content_filter"}), "blocked"),
        (RESPONSES, response("completed", {"content": [{"type": "refusal", "refusal": "No."}]}), "refused"),
        (RESPONSES, response("queued"), "queued"),
        (RESPONSES, response("cancelled"), "stopped (cancelled)"),
        (RESPONSES, response("failed", error=BUSY), "failed busy: Try later."),
        (RESPONSES, sse([{"type": "error", **BUSY}]), "failed busy: Try later."),
        (RESPONSES, sse([{"type": "response.created", "response": response("in_progress")}]), "cut short"),
        (GEMINI, {"candidates": [{"finishReason": "STOP"}]}, "complete"),
        (GEMINI, {"candidates": [{"finishReason": "MAX_TOKENS"}]}, LIMIT),
        (GEMINI, {"candidates": [{"finishReason": "SAFETY"}]}, "blocked (SAFETY)"),
        (GEMINI, {"promptFeedback": {"blockReason": "OTHER"}}, "blocked (prompt_blocked) OTHER"),
        (GEMINI, sse([{"error": {"code": 503, "status": "DOWN", "message": "Later."}}]), "failed DOWN: Later."),
        (INTERACTIONS, {"id": "1", "status": "requires_action"}, "complete"),
        (INTERACTIONS, {"id": "1", "status": "in_progress"}, "queued"),
        (INTERACTIONS, sse([{"interaction": {"id": "1", "status": "in_progress"}}]), "cut short"),
        (INTERACTIONS, sse([{"error": BUSY}]), "failed busy: Try later."),
        (CONVERSE, aws_frame("messageStop", {"stopReason": "max_tokens"}), LIMIT),
        (CONVERSE, {"stopReason": "guardrail_intervened", "usage": {}}, "blocked"),
        (CONVERSE, aws_frame("throttled", {"message": "Slow down."}, "exception"), "failed Slow down."),
        (INVOKE, {"results": [{"completionReason": "LENGTH"}]}, LIMIT),
        (INVOKE, message(stop_reason="end_turn") | {"amazon-bedrock-guardrailAction": "INTERVENED"}, "blocked"),
        (OLLAMA, {"done": True, "done_reason": "length"}, LIMIT),
        (OLLAMA, {"error": "out of memory"}, "failed out of memory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_reply_says_how_it_ended(path, reply, shown):
    assert squeezed(reply_view(path, reply)).partition(": ")[2].startswith(shown)


@pytest.mark.parametrize(
    ("path", "reply"),
    [
        (MESSAGES, message(content=[{"type": "tool_use", "name": "shell", "input": ARGUMENTS}])),
        (CHAT, chat("tool_calls", tool_calls=[{"function": {"name": "shell", "arguments": ARGUMENTS}}])),
        (RESPONSES, response("completed", {"type": "shell_call", "action": ARGUMENTS})),
        (RESPONSES, response("completed", {"type": "shell_call", "arguments": json.dumps(ARGUMENTS)})),
        (GEMINI, {"candidates": [{"content": {"parts": [{"functionCall": {"name": "shell", "args": ARGUMENTS}}]}}]}),
        (INTERACTIONS, {"steps": [{"type": "function_call", "name": "shell", "arguments": ARGUMENTS}]}),
        (CONVERSE, {"output": {"message": {"content": [{"toolUse": {"name": "shell", "input": ARGUMENTS}}]}}}),
        (OLLAMA, {"message": {"tool_calls": [{"function": {"name": "shell", "arguments": ARGUMENTS}}]}}),
    ],
)
def test_tool_arguments_are_json(path, reply):
    assert reply_view(path, reply).endswith('[tool_use shell]\n{\n  "force": true\n}')


@pytest.mark.parametrize("text", ["word " * 100, "x" * 100_000, "漢字" * 200, "a·b·" * 100])
def test_wrapping_fits_the_width_and_loses_nothing(text):
    lines = list(wrapped(text, "+ "))
    assert max(map(cell_len, lines)) <= WIDTH
    assert "".join(lines).replace(" ", "") == f"+{text}".replace(" ", "")


def test_a_request_lists_every_change_and_says_where_the_diffs_stop(lab, view):
    capture = Capture()
    agent = Agent(capture, tools=[tool(f"tool{number}", 5) for number in range(52)])
    agent.ask("Go.")
    for it in agent.tools:
        it["description"] += "\x1b[2J"
    agent.ask("Again.")
    analyse(lab, view, *capture.flows)
    shown = request_view(capture.flows[1])
    assert (shown.count("  edited tools["), shown.count("\\x1b[2J"), "\x1b" in shown) == (52, 50, False)
    assert "Only the first 50 diffs are shown" in shown
    view.remove(capture.flows[:1])
    assert "Not compared with the previous request" in request_view(capture.flows[1])


@pytest.mark.parametrize(
    ("comment", "marker"), [("{} and mine", ":star:"), ("mine, then {}", ""), ("only mine", ":x:")]
)
def test_the_users_comment_and_marker_outlive_a_second_analysis(lab, view, comment, marker):
    flow = Capture().add(MESSAGES, ask(), message())
    analyse(lab, view, flow)
    flow.comment, flow.marked = edited = comment.format(flow.comment), marker
    analyse(lab, view, flow)
    assert (flow.comment, flow.marked) == edited


def test_a_capture_that_an_older_version_marked_gets_the_present_verdict(lab, view):
    flow = Capture().add(MESSAGES, ask(), sse([*stream_events(usage(read=5000))[:2], {"type": "error"}]))
    flow.comment, flow.marked = "main HIT | old", ":white_check_mark:"
    flow.metadata[flows.FINDINGS] = {"comment": flow.comment}
    analyse(lab, view, flow)
    assert (flow.marked, flow.comment.partition(" | ")[0], "old" in flow.comment) == (
        ":warning:",
        "main FAILED error",
        False,
    )


def test_a_miss_that_also_failed_says_both(lab, view):
    capture = Capture()
    agent = Agent(capture, think_seconds=900)
    agent.ask("Go.")
    agent.ask("Again.")
    late = capture.flows[1]
    late.response.content = late.response.content.rpartition(b"event: message_delta")[0]
    analyse(lab, view, *capture.flows)
    assert (late.marked, late.comment.partition(" | ")[0]) == (":x:", "main MISS ttl_expired FAILED truncated")
    assert lab.cli("why", late.id).output.count("the reply broke off") == 1


def test_a_saved_turn_replaces_the_one_made_from_its_socket(view):
    record, socket = Record(Options()), Capture().socket([{"input": "Hi"}])
    addon = TurnFlows(record)
    addon.running()
    view.add([socket])
    record.turn_listener(flows.exchange_of(socket))
    [made] = filter(flows.is_turn, view)
    saved = type(made).from_state(made.get_state() | {"comment": "mine"})
    for each in (addon, view):
        each.requestheaders(saved)
    assert [it.comment for it in view if flows.is_turn(it)] == ["mine"]
    assert list(flows.messages_of(saved)) == []  # so an import skips it


def test_without_a_flow_list_no_turn_is_sent_back():
    record = Record(Options())
    addon = TurnFlows(record)
    with taddons.context(addon):
        addon.running()
    assert record.turn_listener is None
