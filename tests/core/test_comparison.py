"""The comparison of two prompts that `why` and mitmweb show."""

import random

import pytest

from classifier.cache.alignment import compare
from classifier.cache.blocks import Block, Fingerprinter
from classifier.cache.textdiff import text_diff
from classifier.dialects import anthropic
from scripts.simulator.agent import prose, text, tool
from tests.support.lab import squeezed
from tests.support.wire import MARK, MESSAGES, ask


def blocks(tools="", system="", said="a"):
    """Each letter is a tool or a text. A tool's capital stands for another description."""
    definitions = [{"name": it.lower(), "description": it} for it in tools]
    body = ask([text(it) for it in said], tools=definitions, system=[text(it) for it in system])
    return Fingerprinter(b"").blocks(anthropic.read_request(body).parts)


def titles(old, new):
    return [it.title for it in compare(old, new).changes]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (blocks("ab", "s"), blocks("a", "t"), ["removed tools[1] b", "edited system[0] text"]),
        (blocks("a", "s"), blocks("ab", "t"), ["added tools[1] b", "edited system[0] text"]),
        (blocks("ab"), blocks("ac"), ["removed tools[1] b", "added tools[1] c"]),
        (blocks("abc"), blocks("aC"), ["removed tools[1] b", "edited tools[2] c, now tools[1]"]),
        (blocks("abcd"), blocks("bcda"), ["moved tools[0] a, now tools[3]"]),
        (blocks("abcd"), blocks("bcdA"), ["edited tools[0] a, now tools[3]"]),
        (blocks(said="abcd"), blocks(said="bcdxa"), ["moved messages[0][0] text, now messages[0][4]"]),
        (blocks(system="s", said="a"), blocks(said="xa"), ["removed system[0] text", "added messages[0][0] text"]),
        (blocks(said="a"), blocks(said="aab"), []),
    ],
)
def test_each_change_is_told_once_and_only_like_is_paired_with_like(old, new, expected):
    assert titles(old, new) == expected


@pytest.mark.parametrize("seed", range(30))
def test_every_block_is_in_exactly_one_pairing(seed):
    choose = random.Random(seed)
    old, new = (blocks(*("".join(choose.choices("abcdAB", k=choose.randrange(7))) for _ in range(3))) for _ in "12")
    pairings = compare(old, new).pairings
    assert sorted(it.old_index for it in pairings if it.old) == list(range(len(old)))
    assert [it.new_index for it in pairings if it.new] == list(range(len(new)))


@pytest.mark.parametrize("length", [100, 5000])
def test_the_new_text_shows_when_a_long_one_is_replaced(length):
    lines = text_diff("".join(f"{number}\n" for number in range(length)), "[cleared]")
    assert lines[-2:] == [f"@ {length - 6:,} more lines removed", "+ [cleared]"]


def test_a_diff_says_what_it_leaves_out():
    old = [f"line {number}\n" for number in range(3000)]
    new = [f"changed {line}" if number % 100 == 0 else line for number, line in enumerate(old)]
    lines = text_diff("".join(old), "".join(new))
    assert "@ 95 lines unchanged" in lines
    assert lines[-2:] == ["@ changed in 14 more places", "@ changed further on, past the 2,000 lines that are compared"]


def test_each_long_line_is_shown_around_its_own_change():
    old = f"{'a' * 500}1\nsame\n{'b' * 900}3"
    shown = [line[-2:] for line in text_diff(old, old.replace("1", "2").replace("3", "4")) if line[0] in "+-"]
    assert shown == ["1↵", "2↵", "b3", "b4"]


def test_why_says_how_many_diffs_it_leaves_out_and_keeps_each_sign_beside_its_text(lab):
    lab.restart(payloads=5)
    agent = lab.agent(tools=[tool(f"tool{number}", 50) for number in range(12)])
    agent.ask("Go.")
    for it in agent.tools:
        it["description"] += "\n" + "more words " * 15
    agent.ask("Again.")
    output = lab.cli("why", lab.last.id).output
    assert "12 edited, 2 appended" in output
    assert "… and 2 more diffs" in output
    assert output.count("  + more·words") == 10
    assert lab.cli("why", lab.last.id, "--all").output.count("  + more·words") == 12


def continue_thread(lab, agent, **head):
    thread = {"type": "continue", "previous_message_id": lab.last.response_id}
    body = ask([text("Go on.") | MARK], model=agent.model, thread=thread, **head)
    lab.send(MESSAGES, agent.headers | {"x-claude-code-session-id": agent.session}, body)


def test_why_has_a_diff_for_a_thread_whose_system_prompt_was_sent_long_ago(lab):
    lab.restart(payloads=2)
    agent = lab.agent(tools=[], system=["Be long."], options={"thread": {"type": "create"}})
    agent.ask("Go.")
    for _ in range(4):
        continue_thread(lab, agent)
    continue_thread(lab, agent, system="Be brief.")
    found = lab.json("why", lab.last.id)
    assert [it["lines"] for it in found["diffs"]] == [["- Be·long.", "+ Be·brief."]]
    assert [it["change"] for it in found["blocks"]] == ["edited", *["same"] * 5, "added"]  # repeats are all there


def test_why_has_a_diff_for_a_request_with_a_previous_response_id(lab):
    lab.restart(payloads=2)
    lab.host, parent = "api.openai.com", {}
    for mode in ("plan", "plan", "edit"):
        body = {"model": "gpt-5.5", "instructions": f"{mode}\n{prose(3000, 1)}", "input": "Go on."}
        lab.send("/v1/responses", {}, body | parent)
        parent = {"previous_response_id": lab.last.response_id}
    assert "- plan↵ + edit↵" in squeezed(lab.cli("why", lab.last.id).output)
    assert lab.json("why", lab.last.id)["summary"] == "1 edited, 1 appended"


def test_replies_that_the_provider_held_are_no_change_when_the_whole_history_is_sent_again(lab):
    agent = lab.agent(options={"thread": {"type": "create"}})
    agent.ask("Go.")
    continue_thread(lab, agent)
    agent.messages += [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": [text("Go on.")]}]
    agent.ask("And on.")
    assert lab.json("why", lab.last.id)["summary"].startswith("none changed, 2 appended; 1 reply block that")


@pytest.mark.parametrize(
    ("later", "verdict", "estimate", "read"),
    [("abXde", "MISS", 4, 2), ("abXde", "MISS", 1, 1), ("abcde", "HIT", 2, 4), ("abcde", "MISS", 4, 3)],
)
def test_the_estimated_end_of_a_read_never_contradicts_the_verdict(later, verdict, estimate, read):
    def blocks(letters):
        return [Block(f"messages[{i}]", "messages", "user", "text", None, 9, ord(it)) for i, it in enumerate(letters)]

    assert compare(blocks("abcd"), blocks(later)).blocks_read(estimate, verdict) == read
