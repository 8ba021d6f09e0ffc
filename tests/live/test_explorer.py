"""The explorer in Chromium, served and saved."""

import re

import pytest
from playwright.sync_api import expect

from scripts.simulator.agent import tool
from scripts.simulator.story import afternoon
from tests.support.explorer import explorer
from tests.support.wire import MESSAGES, ask, message

HOSTILE = '</script><img src=x onerror="document.title=1"><a href="//evil.test">x</a>'
TABS = ("overview", "sessions", "profile", "profile?part=tool", "misses", "advice")


@pytest.fixture(params=["served", "saved"])
def visit(request, lab, page, tmp_path):
    """Opens a view of the lab's ledger. Nothing may be fetched from elsewhere, and no script may fail."""
    with explorer(lab.ledger) as served:
        path = tmp_path / "report.html"

        def open_view(view="overview"):
            lab.recorder.save()
            if request.param == "saved" and not path.exists():
                lab.cli("report", "--html", path)
            page.goto(f"{served.url if request.param == 'served' else path.as_uri()}#/{view}")
            settle(page, view.partition("?")[0])

        yield open_view
    assert page.errors == []
    own = served.root if request.param == "served" else path.as_uri()
    assert [url for url in page.fetched if not url.startswith((own, "data:"))] == []


only_served = pytest.mark.parametrize("visit", ["served"], indirect=True)
only_saved = pytest.mark.parametrize("visit", ["saved"], indirect=True)


def settle(page, view):
    expect(page).to_have_title(f"{view} · cacheprof")
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def test_a_total_leads_to_its_sessions_prompts_subagents_requests_and_blocks(lab, page, visit):
    afternoon(lab)
    visit()
    expect(page.locator("#spent")).to_have_text(f"${lab.provider.bill:.2f}")
    expect(page.locator("#wasted")).to_have_text(f"${lab.wasted:.2f}")
    expect(page.locator("article")).to_have_count(3)
    page.locator("#days .point").first.click(force=True)
    expect(page.locator(".chip")).to_contain_text("day: 2027-01-02")
    page.get_by_role("link", name=lab.last.session_id[:8]).click()
    expect(page.locator("#requests tbody tr")).to_have_count(len(lab.rows))
    page.locator(".frame.agent").click()
    subagents = [row for row in lab.rows if row.kind == "subagent"]
    expect(page.locator("#requests tbody tr")).to_have_count(len(subagents))
    page.locator("#requests a").nth(1).click()
    expect(page.locator("#request h2")).to_contain_text(subagents[1].id)
    expect(page.locator("#blocks tr.added")).to_have_count(2)
    expect(page.locator("#pieces")).to_contain_text("tool results: Read")
    page.keyboard.press("j")
    page.reload()
    expect(page.locator("#request h2")).to_contain_text(subagents[2].id)

    visit("misses")
    page.locator("#causes").get_by_text("tools_changed").click()
    expect(page.locator("#misses tbody tr")).to_have_count(1)
    page.get_by_text("See the request").click()
    missed = next(row for row in lab.rows if row.miss_cause == "tools_changed")
    expect(page.locator("#request h2")).to_contain_text(missed.id)
    expect(page.locator(".fix")).to_contain_text("Leave tool search on")
    expect(page.locator("#blocks .changed")).to_have_text(re.compile(r"tools\[3\] Bash.*edited"))

    visit("advice")
    expect(page.locator("#policies tr", has_text="best").last).to_contain_text("5m TTL and keep-warm")

    visit("profile")
    whole = page.locator(".frame.all").bounding_box()["width"]
    page.locator(".frame.agent").click()
    expect(page.locator(".frame.above")).to_have_count(4)
    assert page.locator(".frame.agent").bounding_box()["width"] == whole
    page.get_by_text("Open its requests").click()
    expect(page.locator("#requests tbody tr")).to_have_count(len(subagents))


def test_every_miss_and_every_session_can_be_reached_and_back_returns(lab, page, visit):
    healthy = lab.warm_agent()
    for _ in range(12):
        healthy.use("Read", 30_000)
    costliest = lab.last.session_id
    for _ in range(14):
        agent = lab.warm_agent()
        for _ in range(4):
            lab.wait(400)
            agent.ask("Back.")
    missed = [row for row in lab.rows if row.miss_cause == "ttl_expired"]
    visit("misses")
    links = page.locator("#misses a")
    reached = {it.get_attribute("href") for it in links.all()}
    page.get_by_text("Next").click()
    expect(links).to_have_count(len(missed) - 50)
    reached |= {it.get_attribute("href") for it in links.all()}
    assert reached == {f"#/session?request={row.id}" for row in missed}
    links.last.click()
    expect(page.locator("#verdict")).to_contain_text("MISS ttl_expired")

    visit("sessions")
    expect(page.locator("#sessions tbody tr")).to_have_count(15)
    page.locator("#sessions a").first.click()
    expect(page.locator("#session-id")).to_contain_text(costliest[:8])
    visit(f"session?request={missed[0].id}")
    expect(page.locator("#session-id")).to_contain_text(missed[0].session_id[:8])
    page.go_back()
    expect(page.locator("#session-id")).to_contain_text(costliest[:8])
    expect(page.locator("#requests tbody tr")).to_have_count(15)
    expect(page.locator("#verdict")).to_contain_text("HIT")


@only_served
def test_it_follows_new_calls_and_filters_stay_in_the_address(lab, page, visit):
    visit()
    expect(page.locator("main")).to_contain_text("No calls to show")
    lab.restart(project="shop")
    lab.warm_agent()
    lab.restart(project="blog")
    lab.wait(86_400)
    lab.agent().ask("Write.")
    lab.recorder.save()
    expect(page.locator(".figures")).to_contain_text("4 calls")
    page.locator("#project").select_option("shop")
    expect(page.locator(".figures")).to_contain_text("3 calls")
    page.reload()
    expect(page.locator("#project")).to_have_value("shop")
    page.go_back()
    page.locator("#since").fill("2027-01-03")
    expect(page.locator(".figures")).to_contain_text("1 call")
    page.get_by_role("link", name="Sessions", exact=True).click()
    expect(page.locator("#sessions tbody tr")).to_have_text([re.compile("blog")])
    for whole, shown in ((lab.last.id, "#request h2"), (lab.last.session_id, "#session-id")):
        page.locator("#find").fill(whole[:8])
        page.keyboard.press("Enter")
        page.wait_for_url(re.compile(f"={whole[:8]}"))
        settle(page, "session")
        expect(page.locator(shown)).to_contain_text(whole)


@only_served
def test_on_a_phone_nothing_is_cut_off_and_a_finger_scrolls_over_a_chart(lab, page, visit):
    agent = lab.warm_agent()
    names = [f"mcp__a_server_with_a_long_name__and_a_tool_with_a_long_name_{it}" for it in ("one", "two")]
    agent.tools[:0] = map(tool, names)
    agent.ask("Go on.")
    visit(f"session?request={lab.last.id}")
    page.locator("#timeline .bars .point").nth(2).click(force=True)
    expect(page.locator("#request h2")).to_contain_text(lab.rows[2].id)
    page.go_back()
    page.set_viewport_size({"width": 380, "height": 700})
    chart = page.locator("#timeline .main-svg").first
    page.wait_for_function("() => document.querySelector('#timeline .main-svg')?.clientWidth < 380")
    assert chart.bounding_box()["height"] == page.locator("#timeline").bounding_box()["height"] == 260
    for name in names:
        cell = page.locator("#blocks td", has_text=name)
        assert cell.evaluate("it => it.scrollWidth <= it.clientWidth")
    cache = page.locator("#blocks th", has_text="cache").bounding_box()
    assert cache["x"] + cache["width"] <= 380

    page.locator("#timeline").evaluate("it => it.scrollIntoView({block: 'center'})")
    before, browser = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    browser.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    for kind, y in (("touchStart", 400), *(("touchMove", y) for y in range(390, 250, -20))):
        browser.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": y}]})
    browser.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"() => scrollY > {before + 80}")

    for view in TABS:
        visit(view)
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
    visit()
    page.emulate_media(color_scheme="dark")
    expect(page.locator("#days .point path").first).to_have_css("fill", "rgb(86, 180, 233)")


@only_served
def test_blocks_and_entries_agree_with_what_the_provider_reported(lab, page, visit):
    lab.warm_agent(ttl=None)
    visit(f"session?request={lab.last.id}")
    expect(page.locator("#blocks .uncached").first).to_be_visible()
    expect(page.locator("#blocks .written, #blocks .read, #blocks .boundary")).to_have_count(0)

    lab.warm_agent()
    lab.agent().ask("Another session, with the same tools and system prompt.")
    visit(f"session?request={lab.last.id}")
    expect(page.locator("#alive")).to_contain_text("the prefix that it read")
    expect(page.locator("#blocks .boundary")).to_have_text("the read ended about here")


@only_saved
def test_calls_without_a_price_are_not_shown_as_free(lab, page, visit):
    lab.record(MESSAGES, ask(model="unheard-of"), message(model="unheard-of"))
    for view in TABS:
        visit(view)
        expect(page.locator("main")).not_to_contain_text(re.compile(r"within 0|\$0\.00\s*spent|Looking"))
    expect(page.locator("main")).to_contain_text("nothing to replay")
    visit()
    expect(page.locator("#spent")).to_have_text("No price")


def test_hostile_names_stay_text(lab, page, visit):
    lab.restart(project=HOSTILE)
    agent = lab.warm_agent(session=HOSTILE, model=f"claude-opus-5-5{HOSTILE}")
    agent.tools.insert(0, tool(HOSTILE))
    agent.use("<a href='//e'>x</a>", 5000)
    for view in (*TABS, f"session?request={lab.last.id}"):
        visit(view)
        expect(page.locator("img, a:not([href^='#'])")).to_have_count(0)
    expect(page.locator("#blocks")).to_contain_text(HOSTILE)


def test_a_saved_page_names_no_work_and_says_what_it_covers_and_lacks(lab, page, tmp_path, monkeypatch):
    monkeypatch.setattr("scripts.explorer.saved._OTHER_REQUESTS", 1)
    lab.restart(project="secret-project", git_branch="secret-branch", tag="secret-tag", payloads=50)
    afternoon(lab)
    session = lab.last.session_id
    lab.warm_agent(session="secret-session")
    path = tmp_path / "report.html"
    lab.cli("report", "--html", path, "--project", "secret-project", "--since", "2027-01-02")
    assert not [it for it in ("secret-", session, "cart total", "Sandbox:") if it in path.read_text()]
    page.goto(f"{path.as_uri()}#/session?session={session[:8]}")
    expect(page.locator("#selection")).to_contain_text(re.compile(r"Jan 2.* to .*project \(hidden\)"))
    expect(page.locator("#left-out")).to_contain_text(re.compile(r"blocks of all but \d of 32 calls"))
    page.locator("#requests a").nth(2).click()
    expect(page.locator("#request")).to_contain_text(f"left out of the saved page. cacheprof why {lab.rows[2].id[:8]}")

    lab.cli("report", "--html", path, "--names")
    assert [it in path.read_text() for it in ("secret-project", session, "Sandbox:")] == [True, True, False]
    assert page.errors == []


@only_served
def test_a_tools_cost_leads_to_the_request_that_added_most_of_it(lab, page, visit):
    agent = lab.warm_agent()
    agent.use("Read", 30_000)
    costliest = lab.last.id
    agent.ask("Thanks.")
    visit("profile?part=tool")
    page.get_by_role("link", name="Read", exact=True).click()
    page.locator("#origins a").first.click()
    expect(page.locator("#request h2")).to_contain_text(costliest)
    expect(page.locator("#pieces tbody tr").first).to_contain_text("tool results: Read")
