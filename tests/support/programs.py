"""Random programs that call a model, each of which can be played with one fault or with none."""

import random
from dataclasses import dataclass

from scripts.simulator.agent import prose, text, tool
from tests.support.wire import MARK

CLAUDE, GPT = "claude-sonnet-5-5", "gpt-5.4"
SINGLE_CALL_FAULTS = {
    "clock": "system_changed",
    "shuffled tools": "tools_changed",
    "question first": "history_changed",
    "question in the document's block": "history_changed",
    "no marker": "breakpoints_missing",
    "marker after the question": "breakpoints_missing",
    "marker on the system prompt": "breakpoint_stuck",
}
CHAT_FAULTS = {
    "clock": "system_changed",
    "shuffled tools": "tools_changed",
    "edited result": "history_changed",
    "no marker": "breakpoints_missing",
    "marker on the system prompt": "breakpoint_stuck",
}


@dataclass
class Program:
    seed: object
    model: str = CLAUDE
    calls: int = 12  # single calls, or chats
    turns: int = 1
    system_tokens: int = 2000
    document_tokens: int = 8000
    documents: int = 1
    question_tokens: int = 30
    result_tokens: int = 1000
    tools: int = 4
    examples: int = 0
    on_one_line: bool = False

    @classmethod
    def at_random(cls, seed, model, is_chat):
        rng = random.Random(seed)
        program = cls(seed, model, rng.randint(6, 14), tools=rng.randint(3, 6), on_one_line=rng.random() < 0.3)
        program.system_tokens, program.question_tokens = rng.randint(1500, 9000), rng.randint(10, 100)
        program.document_tokens, program.documents = rng.randint(5000, 20_000), rng.randint(1, 2)
        program.examples = 0 if is_chat else rng.choice([0, 0, 2])
        if is_chat:
            program.calls, program.turns = rng.randint(1, 4), rng.randint(5, 10)
            program.document_tokens, program.result_tokens = 0, rng.randint(800, 3000)
        return program

    def play(self, lab, fault=None):
        """Returns its bill. Chats take turns with one another."""
        first, lab.host = len(lab.rows), "api.openai.com" if self.model == GPT else "api.anthropic.com"
        for turn in range(self.turns):
            for number in range(self.calls):
                lab.send(*self._request(number, turn, fault, lab.now))
                lab.wait(15)
        return sum(row.cost_usd or 0 for row in lab.rows[first:])

    def _prose(self, tokens, *seed):
        words = prose(tokens, (self.seed, *seed))
        return words.replace("\n", " ") if self.on_one_line else words

    def _request(self, number, turn, fault, now):
        tools = [tool(f"tool{index}", 300) for index in range(self.tools)]
        if fault == "shuffled tools":
            random.Random(f"{number}/{turn}").shuffle(tools)
        clock = f"It is {int(now)}.\n" if fault == "clock" else ""
        system = [text(clock + self._prose(self.system_tokens, "system"))]
        messages, shared = self._opening(number, fault)
        for step in range(turn):
            result = self._prose(self.result_tokens, number, step)
            is_edited = fault == "edited result" and step < turn - 1
            messages.append({"role": "assistant", "content": [text(f"Step {step} of {self.seed}/{number}.")]})
            messages.append({"role": "user", "content": [text(("seen " if is_edited else "new  ") + result)]})
        if self.model == GPT:
            body = {"model": GPT, "tools": tools, "messages": [{"role": "system", "content": system}, *messages]}
            return "/v1/chat/completions", {}, body
        last = messages[-1]["content"][-1]
        marked = {"no marker": [], "marker on the system prompt": system, "marker after the question": [*system, last]}
        for block in marked.get(fault, [*system, shared if self.turns == 1 else last]):
            block |= MARK
        body = {"model": self.model, "max_tokens": 500, "tools": tools, "system": system, "messages": messages}
        return "/v1/messages", {}, body

    def _opening(self, number, fault):
        """The messages, and the block of the document."""
        question = text(f"Question {number}: {self._prose(self.question_tokens, number)}\n")
        document = text(self._prose(self.document_tokens, "document", number % self.documents))
        content = [document, question] if self.document_tokens else [question]
        if fault == "question first":
            content.reverse()
        elif fault == "question in the document's block":
            content = [document := text(question["text"] + document["text"])]
        roles = ("user", "assistant") * self.examples
        examples = [{"role": role, "content": [text(self._prose(80, at))]} for at, role in enumerate(roles)]
        return [*examples, {"role": "user", "content": content}], document
