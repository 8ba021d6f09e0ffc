"""Every rule has a case that it must match, and the near misses stay `main`."""

import json

import pytest

from classifier.tables import Tables
from ledger.config import load_config
from tests.support.wire import MESSAGES, ask, message

CLASS = "x-claude-code-request-class"
AGENTS = {
    "any": {},
    "claude-code": {"user-agent": "claude-cli/2.1.0 (external, cli)"},
    "codex": {"user-agent": "codex_exec/0.1"},
    "opencode": {"user-agent": "opencode/1.0"},
    "pi": {"user-agent": "pi/1.0"},
    "gemini-cli": {"user-agent": "GeminiCLI-tui/0.1"},
    "aider": {"x-title": "Aider"},
    "cline": {"x-title": "Cline"},
    "goose": {"agent-session-id": "1"},
    "roo-code": {"user-agent": "RooCode/3"},
}


def case(kind, user="Hello", headers=None, tools=(), **body):
    blocks = [{"type": "text", "text": user}, {"type": "text", "text": "and more"}]
    messages = [{"role": "user", "content": blocks}, {"role": "system", "content": "A trailing note"}]
    return kind, headers or {}, ask(messages=messages, tools=[{"name": name} for name in tools], **body)


def codex(**metadata):
    return {"x-codex-turn-metadata": json.dumps(metadata)}


CASES = {
    "any.prewarm": case("prewarm", generate=False),
    "any.prewarm-option": case("prewarm", prompt_cache_options={"prewarm": True}),
    "any.prewarm-no-output": case("prewarm", max_tokens=0),
    "claude-code.class-main": case("main", "[SUGGESTION MODE: typed by the user", {CLASS: "main"}),
    "claude-code.manual-compaction": case("compaction", headers={"x-claude-code-compaction": "manual"}),
    "claude-code.class-compaction": case("compaction", headers={CLASS: "compaction"}),
    "claude-code.class-subagent": case("subagent", headers={CLASS: "subagent"}),
    "claude-code.class-auxiliary": case("unknown", headers={CLASS: "auxiliary"}),
    "claude-code.title": case("title", system="You are naming a coding session"),
    "claude-code.rename": case("title", system="Generate a short kebab-case name"),
    "claude-code.permission": case("permission_check", system="You are a security monitor for autonomous AI"),
    "claude-code.progress": case(
        "progress", headers={"x-claude-code-agent-id": "a"}, system="You write a 3-5 word progress label"
    ),
    "claude-code.job-state": case("progress", system="A user kicked off a Claude Code agent"),
    "claude-code.job-label": case("title", "2-4 word lowercase label for this job."),
    "claude-code.hook": case("hook", system="You are evaluating a stop-condition hook"),
    "claude-code.compaction": case("compaction", "CRITICAL: Respond with TEXT ONLY."),
    "claude-code.recap": case("recap", "The user stepped away and is coming back."),
    "claude-code.suggestion": case("suggestion", "[SUGGESTION MODE: go]"),
    "claude-code.side-question": case("side_question", "<system-reminder>This is a side question from the user"),
    "claude-code.web-fetch": case("web_fetch", "\nWeb page content:\n---\ntext"),
    "claude-code.web-search": case("web_search", "Perform a web search for the query: x", tools=["web_search"]),
    "claude-code.quota": case("quota", "quota", max_tokens=1),
    "claude-code.probe": case("probe", "Hi", max_tokens=1),
    "claude-code.keepalive": case("keepalive", tools=["Bash"], max_tokens=1),
    "claude-code.agent-id": case("subagent", headers={"x-claude-code-agent-id": "a"}),
    "claude-code.subagent-flag": case("subagent", system="x-anthropic-billing-header: cc_is_subagent=true;"),
    "claude-code.explore": case("subagent", system="You are a file search specialist"),
    "claude-code.plan": case("subagent", system="You are a software architect and planning specialist"),
    "claude-code.general": case("subagent", system="You are an agent for Claude Code"),
    "claude-code.guide": case("subagent", system="You are the Claude guide agent"),
    "claude-code.statusline": case("subagent", system="You are a status line setup agent"),
    "claude-code.fork": case("subagent", "<fork-boilerplate>"),
    "codex.manual-compaction": case("compaction", client_metadata=codex(compaction={"trigger": "manual"})),
    "codex.compaction": case("compaction", client_metadata=codex(request_kind="compaction")),
    "codex.compaction-header": case("compaction", headers=codex(request_kind="compaction")),
    "codex.title": case("title", headers=codex(thread_source="thread_title")),
    "codex.side-chat": case("side_question", headers=codex(thread_source="tui_side_chat")),
    "codex.guardian": case("permission_check", headers={"x-openai-subagent": "guardian"}),
    "codex.checkpoint": case("compaction", "A CONTEXT CHECKPOINT COMPACTION"),
    "codex.subagent": case("subagent", headers={"x-openai-subagent": "review"}),
    "codex.subagent-source": case("subagent", headers=codex(thread_source="subagent")),
    "codex.title-prompt": case("title", "Generate a concise, single-line task title"),
    "codex.recap": case("recap", "Write a brief catch-up", codex(thread_source="system")),
    "opencode.title": case("title", system="You are a title generator"),
    "opencode.compaction": case("compaction", system="You are a context summarization agent"),
    "opencode.subagent": case("subagent", headers={"x-opencode-parent-session-id": "p"}),
    "opencode.explore": case("subagent", system="You are a file search specialist"),
    "pi.compaction": case("compaction", system="You are a context summarization assistant"),
    "pi.keepalive": case("keepalive", max_tokens=1),
    "gemini-cli.router": case("router", system="\nYou are a specialized Task Routing AI"),
    "gemini-cli.compaction": case("compaction", system="A part for distilling chat history"),
    "gemini-cli.next-speaker": case("router", "Analyze *only* the content and structure"),
    "gemini-cli.subagent": case("subagent", tools=["complete_task"]),
    "aider.commit": case("commit_message", system="One that generates concise, one-line Git commit messages"),
    "aider.summary": case("compaction", system="*Briefly* summarize this partial conversation"),
    "aider.editor": case("subagent", system="Act as an expert software developer who edits source code"),
    "aider.keepalive": case("keepalive", max_tokens=1),
    "cline.compaction": case("compaction", system="Summarize the provided coding session"),
    "cline.subagent": case("subagent", tools=["run_commands"], system="You help."),
    "goose.subagent": case("subagent", system="A subagent within the goose AI framework"),
    "goose.title": case("title", system="Generate a short title"),
    "goose.compaction": case("compaction", system="Sum up.\n**Conversation History:**"),
    "roo-code.compaction": case(
        "compaction", system="You are a helpful AI assistant tasked with summarizing conversations"
    ),
    "roo-code.condense": case("compaction", "CRITICAL: This summarization request is a SYSTEM OPERATION"),
}


def test_every_rule_has_a_case():
    tables = Tables()
    assert {rule.id for harness in tables.harnesses for rule in tables.kind_rules(harness.name)} == set(CASES)


@pytest.mark.parametrize("rule", CASES)
def test_a_rule_matches_its_case_but_not_a_quotation_of_it(lab, rule):
    kind, headers, body = CASES[rule]
    agent = AGENTS[rule.partition(".")[0]]
    row = lab.record(MESSAGES, body, message(), agent | headers)
    assert (row.rule, row.kind) == (rule, kind)

    phrases = [body.get("system", ""), body["messages"][0]["content"][0]["text"]]
    quoted = [f"These are the project's notes, which go on for a while.\n{'.' * 400}\nOne says: {it}" for it in phrases]
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": it} for it in phrases]}
    for near_miss in (ask(quoted[1], system=quoted[0]), ask(messages=[result])):
        assert lab.record(MESSAGES, near_miss, message(), agent).kind == "main"


@pytest.mark.parametrize(
    "body",
    [
        ask(system="Mind the disk quota and the usage limit."),
        ask("Create a detailed summary of the README."),
        ask("quota"),
        ask("Perform a web search for the query: cats", tools=[{"name": "Bash"}]),
        ask(
            messages=[
                {"role": "user", "content": "CRITICAL: Respond with TEXT ONLY."},
                {"role": "assistant", "content": "A summary."},
                {"role": "user", "content": "Carry on."},
            ]
        ),
    ],
)
def test_near_misses_stay_main(lab, body):
    assert lab.record(MESSAGES, body, message(), AGENTS["claude-code"]).kind == "main"


def test_a_subagent_takes_its_type_from_the_header_or_else_its_prompt(lab):
    body, headers = ask(system="You are a file search specialist"), AGENTS["claude-code"] | {CLASS: "subagent"}
    assert lab.record(MESSAGES, body, message(), headers).agent_type == "Explore"
    assert (
        lab.record(MESSAGES, body, message(), headers | {"x-claude-code-agent-type": "custom"}).agent_type == "custom"
    )


def test_pi_with_an_oauth_token_is_pi(lab):
    system = ["You are Claude Code, a CLI.", "An assistant running inside pi, a coding agent harness."]
    body = ask(system=[{"type": "text", "text": it} for it in system])
    row = lab.record(
        MESSAGES, body, message(), {"user-agent": "claude-cli/2.1.3", "authorization": "Bearer sk-ant-oat01"}
    )
    assert (row.harness, row.subscription) == ("pi", True)


def test_a_script_is_unknown_and_main_and_its_calls_share_a_session(lab):
    rows = []
    for pause in (0, 60, 7200):
        lab.wait(pause)
        rows.append(lab.record(MESSAGES, ask(f"Question {pause}"), message(), {"user-agent": "Anthropic/Python 2"}))
    assert {(row.harness, row.kind) for row in rows} == {("unknown", "main")}
    assert rows[0].session_id == rows[1].session_id != rows[2].session_id


def test_an_agent_without_ids_keeps_its_side_calls_in_the_session(lab):
    bodies = [CASES["gemini-cli.router"][2], ask("First task"), CASES["gemini-cli.subagent"][2], ask("Another task")]
    sessions = [lab.record(MESSAGES, body, message(), AGENTS["gemini-cli"]).session_id for body in bodies]
    assert sessions[0] == sessions[1] == sessions[2] != sessions[3]


def test_a_user_can_add_an_agent_and_a_rule(lab, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(
        "harnesses: [{name: ours, when: [{header.User-Agent: ^ours/}], session: [body.metadata.run]}]\n"
        "rules: [{id: our-judge, harness: ours, kind: hook, when: {system: ^You judge}}]"
    )
    lab.restart(load_config(config))
    row = lab.record(MESSAGES, ask(system="You judge.", metadata={"run": "r7"}), message(), {"user-agent": "ours/1"})
    assert (row.harness, row.kind, row.rule, row.session_id) == ("ours", "hook", "our-judge", "r7")
