"""The CI gate against a mock that knows nothing of caching."""

import pytest

from tests.support.programs import CHAT_FAULTS, CLAUDE, GPT, SINGLE_CALL_FAULTS, Program
from tests.support.wire import message, usage

SINGLE_CALLS, CHAT = Program(0), Program(0, calls=1, turns=12, document_tokens=0)
GATE = ("check", "--min-hit-rate", 0.8, "--stable-prefix")
REPLIES = {"no usage": {"type": "message", "content": []}, "a token count": message(usage(10))}


def mock(lab, reply):
    lab.send = lambda path, headers, body: lab.record(path, body, reply)


@pytest.mark.parametrize("reply", REPLIES)
@pytest.mark.parametrize("program", [SINGLE_CALLS, CHAT])
def test_a_correct_program_passes_on_a_labelled_prediction(lab, program, reply):
    mock(lab, REPLIES[reply])
    program.play(lab)
    assert "predicted from the requests" in lab.cli(*GATE).output


@pytest.mark.parametrize(
    ("program", "fault", "cause"),
    [*((SINGLE_CALLS, *it) for it in SINGLE_CALL_FAULTS.items()), *((CHAT, *it) for it in CHAT_FAULTS.items())],
)
def test_each_fault_fails_with_its_cause(lab, program, fault, cause):
    mock(lab, REPLIES["no usage"])
    program.play(lab, fault)
    checks = lab.json("check", "--forbid", cause, "--stable-prefix", status=1)["checks"]
    assert [it["passed"] for it in checks] == [False, False]


def test_real_usage_outranks_the_prediction_unless_asked(lab):
    mock(lab, message(usage(12_000)))  # as behind a gateway that strips the markers
    SINGLE_CALLS.play(lab)
    lab.cli(*GATE, status=1)
    lab.cli(*GATE, "--predict")


@pytest.mark.parametrize("fault", [None, "clock", "edited result", "question first"])
@pytest.mark.parametrize("model", [CLAUDE, GPT])
def test_the_prediction_is_close_to_what_the_simulator_reads(lab, model, fault):
    for seed, is_chat in enumerate((False, True)):
        Program.at_random(seed, model, is_chat).play(lab, fault)
    predicted = sum(row.predicted_read_tokens for row in lab.rows)
    assert predicted == pytest.approx(sum(row.cache_read_tokens for row in lab.rows), rel=0.05)


def test_a_mocks_count_passes_no_limit_in_dollars(lab):
    mock(lab, REPLIES["a token count"])
    CHAT.play(lab, "clock")
    lab.cli("check", "--max-wasted-usd", 0.01, status=1)


def test_a_mended_program_passes_though_its_broken_run_is_in_the_same_ledger(lab):
    for tag in ("broken", "mended"):
        lab.restart(tag=tag)
        Program(0).play(lab, "clock" if tag == "broken" else None)
    lab.cli("check", "--stable-prefix", "--tag", "broken", status=1)
    lab.cli("check", "--stable-prefix", "--tag", "mended")
