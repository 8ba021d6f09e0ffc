"""Waste is what the fix would save: each program is played with its fault and without."""

import random
import re
from collections import Counter

import pytest

from classifier.cache import memory
from classifier.vocabulary import EXPECTED
from ledger.recording import traces
from ledger.storage.paths import hash_key
from scripts.simulator.agent import prose, text
from tests.support.lab import Lab
from tests.support.programs import CHAT_FAULTS, CLAUDE, GPT, SINGLE_CALL_FAULTS, Program
from tests.support.wire import MARK

CASES = [
    (model, is_chat, fault)
    for model in (CLAUDE, GPT)
    for is_chat, faults in ((False, SINGLE_CALL_FAULTS), (True, CHAT_FAULTS))
    for fault in faults
    if model == CLAUDE or "marker" not in fault
]


def saving(program, fault, lab, tmp_path):
    healthy = Lab(tmp_path / "healthy.duckdb")
    difference = program.play(lab, fault) - program.play(healthy)
    assert healthy.wasted == 0 < difference
    return difference


def causes(lab):
    return Counter(row.miss_cause for row in lab.rows if row.miss_cause not in (None, *EXPECTED))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("model", "is_chat", "fault"), CASES)
def test_waste_is_the_difference_between_the_bills(lab, tmp_path, model, is_chat, fault, seed):
    program = Program.at_random(f"{seed}{fault}", model, is_chat)
    expected = saving(program, fault, lab, tmp_path)
    assert lab.wasted == pytest.approx(expected, rel=0.05)
    assert causes(lab).most_common(1)[0][0] == (CHAT_FAULTS if is_chat else SINGLE_CALL_FAULTS)[fault]


def test_a_small_edit_in_a_large_context_counts(lab, tmp_path):
    program = Program(0, calls=1, turns=8, system_tokens=150_000, document_tokens=0)
    expected = saving(program, "edited result", lab, tmp_path)
    assert lab.wasted == pytest.approx(expected, rel=0.01)
    assert not any(row.is_large_miss for row in lab.rows)


def single_call(lab, *contents, system="Answer briefly."):
    messages = [{"role": "user", "content": list(contents)}]
    lab.send("/v1/messages", {}, {"model": CLAUDE, "max_tokens": 9, "system": system, "messages": messages})


def test_calls_with_little_or_nothing_in_common_waste_nothing(lab):
    rng, passages = random.Random(1), [prose(1500, number) for number in range(60)]
    for number in range(30):
        single_call(lab, text(prose(3000, f"own {number}")), *map(text, rng.sample(passages, 3)))
        lab.wait(10)
    assert (lab.wasted, causes(lab)) == (0, {})


def test_a_prefix_too_short_or_too_old_to_be_cached_wastes_nothing(lab):
    for number, (tokens, pause) in enumerate([(300, 10), (300, 10), (5000, 7200), (5000, 0)]):
        single_call(lab, text(f"Question {number}"), system=prose(tokens, tokens))
        lab.wait(pause)
    assert lab.wasted == 0


def test_calls_that_start_together_pay_for_one_prefix_twice(lab):
    for number in range(2):
        lab.provider.cache.clear()
        single_call(lab, text(prose(5000, 0)) | MARK, text(f"Question {number}"), system=prose(2000, 1))
    assert causes(lab) == {"too_early": 1}


def test_every_command_gives_the_same_figure(lab):
    Program(0).play(lab, "marker after the question")
    agent = lab.warm_agent()
    lab.wait(400)
    agent.ask("Back.")
    lab.cli("reprice")
    whatif = lab.json("whatif")
    figures = [
        lab.json("report")["wasted_usd"],
        sum(it["wasted_usd"] for it in lab.json("misses")["findings"]),
        sum(it["usd"] for it in lab.json("advise")["advice"] if not it["estimated"]),
        whatif["actual_usd"] - whatif["policies"]["misses_fixed"],
    ]
    assert figures == [pytest.approx(lab.wasted)] * 4
    lab.cli("check", "--max-wasted-usd", lab.wasted * 1.001)
    lab.cli("check", "--max-wasted-usd", lab.wasted * 0.999, status=1)


def with_the_same_key(lab, tmp_path, monkeypatch):
    """The key picks a sketch's samples, and which of its short hashes match by chance."""
    monkeypatch.setattr("ledger.recording.recorder.hash_key", lambda ledger: hash_key(lab.ledger))
    return Lab(tmp_path / "other.duckdb")


@pytest.mark.parametrize("bound", [("MAX_TRACES", 3), ("MAX_BLOCKS", 30)])
@pytest.mark.parametrize(
    ("program", "fault"),
    [(Program(0, calls=12, turns=3, document_tokens=0), "clock"), (Program(0, documents=6), "question first")],
)
def test_a_full_memory_changes_no_answer(lab, tmp_path, monkeypatch, bound, program, fault):
    program.play(lab, fault)
    monkeypatch.setattr(memory, *bound)
    forgetful = with_the_same_key(lab, tmp_path, monkeypatch)
    program.play(forgetful, fault)
    assert (forgetful.wasted, causes(forgetful)) == (pytest.approx(lab.wasted), causes(lab))


def test_a_restart_after_every_call_changes_no_answer(lab, tmp_path, monkeypatch):
    Program(0).play(lab, "question first")
    restarted = with_the_same_key(lab, tmp_path, monkeypatch)
    restarted.wait = lambda seconds: (Lab.wait(restarted, seconds), restarted.restart())
    Program(0).play(restarted, "question first")
    assert restarted.wasted == pytest.approx(lab.wasted)


def test_a_conversation_that_is_truly_gone_is_not_verified(lab, monkeypatch):
    monkeypatch.setattr(memory, "MAX_TRACES", 2)
    monkeypatch.setattr(traces, "MAX_BYTES", 5000)
    Program(0, calls=8, turns=2, document_tokens=0, tools=0, system_tokens=0, result_tokens=4000).play(lab)
    assert (lab.last.miss_cause, lab.last.miss_sort, lab.last.wasted_usd) == ("cold_start", "not verified", None)
    assert "not verified" in lab.cli("check", "--max-wasted-usd", 99, status=1).stdout


def test_one_question_to_several_models_wastes_nothing(lab):
    for model in (CLAUDE, "claude-opus-5-5"):
        Program(0, model, calls=1).play(lab)
    assert (lab.wasted, lab.last.previous_id) == (0, None)


def test_why_sets_a_first_call_beside_its_sibling(lab):
    Program(0, calls=2).play(lab, "question first")
    assert re.search(r"messages\[0\]\[0\] text +\d+ ~ messages\[0\]\[0\]", lab.cli("why", lab.last.id).output)


def retrieved(number):
    return prose(3000, f"retrieved {number}")


def shuffled_rules(number):
    return "\n".join(random.Random(number).sample(prose(5000, "rules").splitlines(), 300))


RULES = text(prose(5000, "rules")) | MARK
LAYOUTS = {  # each system prompt as written, and as fixed
    "retrieval first": lambda it: ([text(retrieved(it)), RULES], [RULES, text(retrieved(it))]),
    "retrieval in the block": lambda it: ([text(RULES["text"] + retrieved(it)) | MARK], [RULES, text(retrieved(it))]),
    "shuffled lines": lambda it: ([text(shuffled_rules(it)) | MARK], [text(shuffled_rules(0)) | MARK]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_system_prompt_that_is_badly_laid_out(lab, tmp_path, layout):
    fixed = Lab(tmp_path / "fixed.duckdb")
    for number in range(20):
        for where, system in zip((lab, fixed), LAYOUTS[layout](number), strict=True):
            single_call(where, text(f"Question {number}"), system=system)
            where.wait(10)
    expected = lab.provider.bill - fixed.provider.bill
    assert (lab.wasted, fixed.wasted) == (pytest.approx(expected, rel=0.1), 0)
    assert all(row.lost_tokens for row in lab.rows[1:])  # whatever the key that hashes them


def test_steps_that_get_one_question_and_repeat_it_are_healthy(lab):
    for number in range(8):
        single_call(lab, text(prose(60, "question")), system=[text(prose(3000, number % 4 // 2)) | MARK])
        lab.wait(10)
    assert lab.wasted == 0
    lab.cli("check", "--stable-prefix")


def test_a_marker_that_would_have_expired_saves_nothing(lab):
    lab.warm_agent(ttl=None, think_seconds=7200)
    assert (lab.last.miss_cause, lab.wasted) == ("breakpoints_missing", 0)


def test_many_parallel_tool_calls_stay_within_the_lookback(lab):
    agent = lab.warm_agent()
    for role, kind in (("assistant", "tool_use"), ("user", "tool_result")):
        agent.messages.append({"role": role, "content": [{"type": kind, "id": str(it)} for it in range(15)]})
    agent.send()
    assert (lab.last.miss_cause, lab.last.predicted_miss_cause) == (None, None)
