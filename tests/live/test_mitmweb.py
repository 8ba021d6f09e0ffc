"""mitmweb, in Chromium. The tests share one of each."""

import json
import os
import re
import socket
from unittest import mock

import pytest
import wsproto
from playwright.sync_api import expect
from wsproto import events

from scripts.simulator.agent import Agent, prose, text, tool
from scripts.simulator.provider import Provider
from scripts.simulator.server import serving
from tests.support.browser import new_page
from tests.support.captures import Capture
from tests.support.lab import query
from tests.support.live import ROOT, eventually, free_port, mitm
from tests.support.wire import MARK, MESSAGES, ask, message, sse, stream_events, usage

TURNS = 25
MANUAL = (ROOT / "docs/mitmweb.md").read_text()
HOSTILE = '<img src=x onerror="document.title=1">'
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": f"Overloaded {HOSTILE}"}}


def socket_turns():
    for number in range(TURNS):
        rules = f"{prose(3000, 'rules')}\nMode: {'plan' if number < 2 else 'edit'}"
        asked = {"role": "user", "content": f"Step {number}. {prose(300, number)}"}
        yield {"instructions": rules, "tools": [tool("shell", 50)], "input": [asked]}


def story():
    capture = Capture()
    agent = Agent(capture, system=["You keep a shop.", prose(5000, "shop")])
    agent.ask("Fix the cart.")
    agent.use("Read", 3000)
    agent.subagent("explorer").ask("Find the callers.")
    agent.errand("You are a security monitor for autonomous AI", "ls")
    del agent.tools[3]
    agent.system[0] = "You keep two shops."
    agent.messages[2]["content"][0]["content"] = "[Old result cleared]"
    agent.use("Edit", 50)

    threaded = Agent(capture, system=[prose(4000, "thread")], options={"thread": {"type": "create"}})
    threaded.ask("Begin a thread.")
    for head in ({}, {"tools": threaded.tools, "system": [text(f"Be brief.\n{threaded.system[0]}")]}):
        thread = {"type": "continue", "previous_message_id": capture.provider.served[-1].whole["id"]}
        body = ask([text("Go on with the thread.") | MARK], model=threaded.model, thread=thread, **head)
        capture.send(MESSAGES, threaded.headers | {"x-claude-code-session-id": threaded.session}, body)

    capture.add(MESSAGES, ask("Break."), sse([*stream_events(usage(read=5000))[:2], OVERLOADED]))
    call = {"type": "tool_use", "id": "t", "name": "Edit", "input": {"force": True, "old": None}}
    content = [text("A long line. " * 40), call]
    capture.add(MESSAGES, ask("Go far."), message(content=content, stop_reason="max_tokens"))
    noted = capture.add(MESSAGES, ask("Noted before."), message())
    noted.comment, noted.marked = "from an earlier day", ":star:"
    capture.socket(socket_turns())
    return capture


class Web:
    def __init__(self, page, proxy, ledger):
        self.page, self.proxy, self.ledger = page, proxy, ledger
        self.rows = page.locator(".flow-table tbody tr:has(.col-path)")
        self.view = page.locator(".flow-detail .contentview pre")

    def flows(self):
        return self.page.evaluate("fetch('/flows').then(it => it.json())")

    def search(self, expression, count, rows=None):
        box = self.page.get_by_placeholder("Search")
        self.page.get_by_text("Flow List", exact=True).click()
        box.fill("~m NONE")  # so that the rows of the last search cannot pass for this one's
        expect(self.rows).to_have_count(0)
        box.fill(expression)
        expect(rows or self.rows).to_have_count(count)
        box.blur()

    def open(self, expression, tab="Request"):
        """The one flow that a filter finds."""
        self.search(expression, 1)
        self.rows.locator(".col-path").click()
        self.page.locator(".flow-detail nav").get_by_text(tab, exact=True).click()

    def shows(self, *texts):
        for shown in texts:
            expect(self.view).to_contain_text(shown)

    def notes(self):
        return {it["id"]: (it["marked"], it["comment"]) for it in self.flows()}

    def calls_in_ledger(self):
        return query(self.ledger, "SELECT count(*) FROM requests")[0][0]


@pytest.fixture(scope="module")
def web(tmp_path_factory, browser):
    folder, port, capture = tmp_path_factory.mktemp("mitmweb"), free_port(), story()
    saved, ledger, home = folder / "story.mitm", folder / "data/ledger.duckdb", folder / "home"
    capture.save(saved)
    saved.write_bytes((ROOT / "flows/misses.mitm").read_bytes() + saved.read_bytes())
    home.mkdir()
    environment = {name: os.environ[name] for name in ("PATH", "CI", "TMPDIR") if name in os.environ}
    options = ["--web-port", port, "--no-web-open-browser", "--set", "web_password=test", "-r", saved]
    with (
        mock.patch.dict(os.environ, environment | {"HOME": str(home), "LANG": "C.UTF-8"}, clear=True),
        serving(Provider()) as server,
        mitm(ledger, server.url, *options, tool="mitmweb") as proxy,
        new_page(browser, height=1800) as shared_page,  # the list draws only the rows in sight
    ):
        eventually(lambda: "Web server listening" in proxy.output)
        shared_page.goto(f"http://127.0.0.1:{port}/?token=test#/flows")
        web = Web(shared_page, proxy, ledger)
        eventually(lambda: any(f"{TURNS} turns" in comment for _, comment in web.notes().values()))  # the last flow
        yield web
        assert shared_page.errors == []
        assert "cacheprof could not" not in proxy.output


def test_mitmweb_marks_filters_and_shows_each_call(web):
    web.open('~comment "MISS tools_changed" & ~bq Sandbox')
    expect(web.rows).to_contain_text("❌")
    web.shows("main MISS", "edited tools[3] Bash", "+ Sandbox:·on", "breakpoint, 5m")
    web.page.locator(".flow-detail").get_by_text("Response", exact=True).click()
    web.shows(re.compile(r"read 0, written [\d,]+, uncached 0, output 400.*Done\.", re.DOTALL))


def test_every_documented_filter_finds_exactly_its_calls(web):
    misses = ["main MISS system_changed", "main MISS tools_changed", "main MISS tools_changed", "main MISS ttl_expired"]
    found = {
        '~comment "^[a-z_]+ MISS"': misses,
        '~comment "MISS ttl_expired"': ["main MISS ttl_expired"],
        '~comment "BUILD cold_start"': ["main BUILD cold_start"] * 4 + ["subagent BUILD cold_start"],
        '~comment "^subagent "': ["subagent BUILD cold_start"],
        '~comment "^main MISS"': misses,
        '~comment "^[a-z_ ]+ FAILED"': ["main FAILED error"],
        "~m TURN": ["main BUILD cold_start", *["main HIT"] * (TURNS - 2), "main MISS system_changed"],
    }
    assert re.findall(r"^\| `(~.*?)` \|", MANUAL, re.MULTILINE) == list(found)
    recorded = web.rows.filter(has_not_text="/live/")  # another test adds that socket
    for expression, headings in found.items():
        web.search(expression, len(headings), recorded)
        comments = recorded.locator(".col-comment").all_inner_texts()
        assert sorted(comment.partition(" | ")[0] for comment in comments) == headings


def test_the_list_shows_each_kind_and_only_documented_markers(web):
    web.search('~comment "^permission_check "', 1)
    expect(web.rows.get_by_text("permission_check")).to_be_visible()
    ours = {marker for marker, _ in web.notes().values()} - {"⭐", "🔴", ""}
    assert ours == set(re.findall(r"^\| ([^\w`])\ufe0f? \|", MANUAL, re.MULTILINE))


def test_a_stream_that_ends_in_an_error_is_no_hit_and_shows_the_error_as_text(web):
    web.open("~bq Break", "Response")
    expect(web.rows).to_contain_text("⚠")
    web.shows(": failed", f"overloaded_error: Overloaded {HOSTILE}")
    expect(web.page.locator(".flow-detail img")).to_have_count(0)


def test_a_reply_says_where_it_was_cut_and_fits_the_pane(web):
    web.open('~bq "Go far"', "Response")
    web.shows("cut at the token limit (max_tokens)", "[tool_use Edit]", '"force": true', '"old": null')
    assert web.view.evaluate("it => it.scrollWidth <= it.clientWidth")


def test_a_request_shows_each_change_and_fits_the_pane(web):
    web.open('~bq "two shops"')
    web.shows("1 removed, 2 edited, 2 appended", "removed tools[3] Bash", "+ [Old·result·cleared]")
    assert web.view.evaluate("it => it.scrollWidth <= it.clientWidth")


def test_a_thread_request_is_compared_with_the_history_that_the_provider_holds(web):
    web.open('~bq "Be brief"')
    web.shows("1 edited, 1 appended", "+ Be·brief.", "The provider holds 2 earlier blocks")


def test_each_turn_of_a_socket_has_its_views(web):
    web.open("~m TURN & ~comment MISS")
    web.shows("1 edited, 1 appended", "- Mode:·plan", "+ Mode:·edit", "Step 2.")
    web.open('~m TURN & ~bq "Step 0"', "Response")
    web.shows("gpt-5.5: complete", "Done.")
    web.search(f'~comment "socket: {TURNS} turns, 1 missed"', 1)
    expect(web.rows).to_contain_text("❌")


def test_a_live_turn_is_listed_while_its_socket_is_open_and_has_no_credential(web):
    client = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
    opening = events.Request("localhost", "/live/responses?key=secret", extra_headers=[(b"authorization", b"secret")])
    with socket.create_connection(("127.0.0.1", web.proxy.port)) as line:
        line.sendall(client.send(opening))
        client.receive_data(line.recv(9999))
        turn = {"type": "response.create", "model": "gpt-5.5", "input": "Hello, live."}
        line.sendall(client.send(events.TextMessage(json.dumps(turn))))
        web.open("~m TURN & ~u live & ~comment read")
        web.shows("Hello, live.")
        expect(web.page.locator(".flow-detail")).not_to_contain_text("secret")


def test_saving_and_reopening_doubles_nothing_and_keeps_what_the_user_wrote(web, tmp_path):
    web.open('~m TURN & ~bq "Step 7"', "Comment")
    editor = web.page.locator(".flow-detail .kv-value")
    editor.click()
    expect(editor).to_be_focused()
    editor.fill(f"{editor.inner_text()} look here")
    editor.blur()
    eventually(lambda: any(said.endswith("look here") for _, said in web.notes().values()))
    web.page.get_by_text("Flow", exact=True).click()
    web.page.get_by_text("Mark▾").click()
    web.page.get_by_text("red circle").click()
    eventually(lambda: any(it == "🔴" and said.endswith("look here") for it, said in web.notes().values()))
    before = web.notes()
    assert any(it == "⭐" and said.endswith(" | from an earlier day") for it, said in before.values())
    calls = sum(not said.startswith("socket") for _, said in before.values())

    web.page.get_by_text("File", exact=True).click()
    with web.page.expect_download() as download:
        web.page.get_by_text("Save", exact=True).click()
    last = Capture()
    last.add(MESSAGES, ask("The last."), message())
    last.save(tmp_path / "last.mitm")
    saved = tmp_path / "saved.mitm"
    saved.write_bytes(download.value.path().read_bytes() + (tmp_path / "last.mitm").read_bytes())
    web.page.get_by_text("File", exact=True).click()
    web.page.locator("header input[type=file]").set_input_files(saved)
    web.page.keyboard.press("Escape")

    eventually(lambda: web.notes().get(last.flows[0].id, ("", ""))[1])  # so all before it have been analysed again
    after = web.notes()
    del after[last.flows[0].id]
    assert after == before
    eventually(lambda: web.calls_in_ledger() > calls)
    assert web.calls_in_ledger() == calls + 1
