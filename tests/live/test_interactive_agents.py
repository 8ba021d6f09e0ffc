"""The real Codex and Claude Code at a terminal, with their daemons: recorded, and unharmed afterwards."""

import json

import pytest

from tests.support.desk import ANSWER, desk
from tests.support.live import eventually

TURNS = "SELECT project, git_branch, tag FROM requests WHERE kind = 'main' ORDER BY started_at"
SHOP, BLOG = ("shop", "shop-branch", None), ("blog", "blog-branch", None)


@pytest.fixture
def user(agents):
    with desk(agents) as user:
        yield user


def chat_with_codex(user, command):
    user.start(command)
    user.wait_for("? for shortcuts")
    user.type("hello there")
    user.wait_for(ANSWER)
    user.type("/quit")
    return user.finish()


def background_task(user, command, task):
    summary = user.run(f"{command} --bg {task}")
    user.wait_until_served(task)
    return summary


def wait_for_turns(user, *turns):
    eventually(lambda: len(user.rows(TURNS)) >= len(turns))
    assert user.rows(TURNS) == list(turns)


def test_codex_works_after_a_run_and_is_recorded_beside_its_daemon(user):
    assert "Spent $" in chat_with_codex(user, "cacheprof run --tag first -- codex")
    chat_with_codex(user, "codex")  # this starts its daemon
    assert "Spent $" in chat_with_codex(user, "cd ../blog; cacheprof run --tag second -- codex")
    wait_for_turns(user, ("shop", "shop-branch", "first"), ("blog", "blog-branch", "second"))


def test_a_daemon_that_codex_starts_inside_a_run_outlives_it_and_lends_no_labels(user):
    chat_with_codex(user, "cacheprof run --tag first -- sh -c codex")
    chat_with_codex(user, "cd ../blog; codex")
    wait_for_turns(user, SHOP, BLOG)


def test_claude_codes_background_sessions_are_recorded_and_work_afterwards(user):
    background_task(user, "claude", "before-any-run")
    assert "background sessions are recorded" in background_task(user, "cacheprof run --tag a -- claude", "in-a-run")
    wait_for_turns(user, SHOP)
    background_task(user, "cd ../blog; claude", "after-the-run")
    wait_for_turns(user, SHOP, BLOG)


def test_a_session_that_is_sent_to_the_background_goes_on(user):
    user.start("cacheprof run --tag a -- claude --permission-mode default")
    user.wait_for("? for shortcuts")
    user.type("hello there")
    user.wait_for(ANSWER)
    user.type("/background carry-on-alone")
    user.wait_until_served("carry-on-alone")
    wait_for_turns(user, ("shop", "shop-branch", "a"), SHOP)


def test_claude_code_is_recorded_though_its_settings_name_the_route(user):
    settings = user.home / ".claude/settings.json"
    user.run("printenv HTTPS_PROXY > ~/address")
    variables = {
        "https_proxy": (user.home / "address").read_text().strip(),
        "NODE_EXTRA_CA_CERTS": str(user.home / "simulator/simulator-ca-cert.pem"),
        "ANTHROPIC_BASE_URL": "https://gateway.test",
    }
    settings.write_text(json.dumps({"env": variables}))
    output = user.run("unset HTTPS_PROXY SSL_CERT_FILE NODE_EXTRA_CA_CERTS; cacheprof run --tag a -- claude -p hello")
    assert ANSWER in output
    wait_for_turns(user, ("shop", "shop-branch", "a"))


def test_on_records_plain_agents_and_off_restores_every_file(user):
    files = [user.home / name for name in (".bashrc", ".claude/settings.json", ".codex/config.toml")]
    before = [path.read_bytes() for path in files]
    user.run("cacheprof on --yes && . ~/.bashrc")
    chat_with_codex(user, "codex")
    chat_with_codex(user, "cd ../blog; codex")
    background_task(user, "claude", "while-on")
    wait_for_turns(user, SHOP, BLOG, BLOG)
    assert user.run("cacheprof doctor").count("always recorded") == 2

    user.run("cacheprof off")
    assert [path.read_bytes() for path in files[:2]] == before[:2]
    assert "cacheprof" not in files[2].read_text()
    assert not (user.home / ".profile").exists()
    background_task(user, "claude", "after-off")
    chat_with_codex(user, "codex")
    assert user.rows(TURNS) == [SHOP, BLOG, BLOG]


@pytest.mark.agents
def test_the_status_line_catches_up_with_a_turn_and_counts_down_while_the_user_is_idle(user):
    user.run("cacheprof on claude --yes && . ~/.bashrc")
    user.start("claude --permission-mode default")
    user.wait_for("cacheprof: no usage yet")
    user.type("hello there")
    user.wait_for("| 5h ")
    user.wait_for("cold in 4.8m")
