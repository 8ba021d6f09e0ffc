"""The same causes on the APIs that need no markers."""

import pytest

from scripts.simulator.agent import prose


def responses(state):
    tools = [{"type": "function", "name": name, "description": about} for name, about in state.tools]
    items = [{"role": role, "content": words} for role, words in state.turns]
    body = {"model": state.model, "instructions": state.system, "tools": tools, "input": items}
    return "/v1/responses", body | {"prompt_cache_key": state.key, "reasoning": {"effort": state.effort}}


def chat(state):
    tools = [{"type": "function", "function": {"name": name, "description": about}} for name, about in state.tools]
    messages = [{"role": role, "content": words} for role, words in [("system", state.system), *state.turns]]
    body = {"model": state.model, "tools": tools, "messages": messages}
    return "/v1/chat/completions", body | {"prompt_cache_key": state.key, "reasoning_effort": state.effort}


def gemini(state):
    functions = [{"name": name, "description": about} for name, about in state.tools]
    contents = [{"role": role.replace("assistant", "model"), "parts": [{"text": it}]} for role, it in state.turns]
    body = {"tools": [{"functionDeclarations": functions}], "systemInstruction": {"parts": [{"text": state.system}]}}
    return f"/v1beta/models/{state.model.replace('gpt', 'gemini')}:generateContent", body | {"contents": contents}


class Script:
    def __init__(self, lab, dialect):
        self.lab, self.dialect, self.turns = lab, dialect, []
        self.model, self.key, self.effort, self.account = "gpt-5", "session", "low", "one"
        self.system = f"Today is 2027-01-02.\n{prose(5000, 's')}"
        self.tools = [("read", prose(600, "r")), ("shell", prose(600, "w"))]
        lab.host = "localhost"
        for _ in range(3):
            self.turn()

    def turn(self):
        self.turns += [("assistant", f"Reply {len(self.turns)}")] * bool(self.turns) + [
            ("user", prose(3000, len(self.turns)))
        ]
        path, body = self.dialect(self)
        self.lab.send(path, {"authorization": self.account}, body)
        self.lab.wait(10)
        return self.lab.last


def edit_turn(script, index, words):
    script.turns[index] = script.turns[index][0], words


CHANGES = {
    "none": (lambda it: None, None),
    "tool added": (lambda it: it.tools.insert(0, ("new", "A tool.")), "tools_changed"),
    "tools reordered": (lambda it: it.tools.reverse(), "tools_changed"),
    "date": (lambda it: setattr(it, "system", it.system.replace("01-02", "01-03")), "system_changed"),
    "first message": (lambda it: edit_turn(it, 0, it.turns[0][1] + "\n"), "history_changed"),
    "output cleared": (lambda it: edit_turn(it, 2, "[cleared]"), "history_changed"),
    "insert": (lambda it: it.turns.insert(1, ("user", "A nudge.")), "history_changed"),
    "model": (lambda it: setattr(it, "model", "gpt-5-mini"), "model_changed"),
    "account": (lambda it: setattr(it, "account", "two"), "account_changed"),
    "idle": (lambda it: it.lab.wait(900), "ttl_expired"),
    "eviction": (lambda it: it.lab.provider.cache.clear(), "unexplained"),
}


@pytest.mark.parametrize("dialect", [responses, chat, gemini])
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_named(lab, dialect, name):
    script, (change, cause) = Script(lab, dialect), CHANGES[name]
    before = lab.last
    change(script)
    row = script.turn()
    assert (row.miss_cause, row.previous_id) == (cause, before.id)


@pytest.mark.parametrize(
    ("dialect", "location"),
    [
        (responses, "tools[1].description"),
        (chat, "tools[1].function.description"),
        (gemini, "tools[0].functionDeclarations[1].description"),
    ],
)
def test_the_place_is_a_path_into_the_request_as_sent(lab, dialect, location):
    script = Script(lab, dialect)
    script.tools[1] = "shell", "Rewritten."
    assert script.turn().miss_location == location


@pytest.mark.parametrize("dialect", [responses, chat])
def test_effort_and_a_key_that_changes_on_every_call(lab, dialect):
    script = Script(lab, dialect)
    script.effort = "high"
    assert script.turn().miss_cause == "params_changed"
    for script.key in "abc":
        assert script.turn().miss_cause == "cache_key_changed"


def test_a_late_edit_does_not_explain_an_eviction(lab):
    script = Script(lab, chat)
    script.turns.append(("user", "A short note."))
    script.turns.insert(-1, ("assistant", "Yes."))
    lab.send(chat(script)[0], {"authorization": "one"}, chat(script)[1])
    lab.wait(10)
    edit_turn(script, -1, "Another note.")
    lab.provider.cache.clear()
    assert script.turn().miss_cause == "unexplained"
