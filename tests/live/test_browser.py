"""The HTML report and mitmweb, in Chromium."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from scripts.simulator.agent import tool
from scripts.simulator.story import afternoon
from tests.support.live import ROOT, eventually, free_port, mitm, required

HOSTILE = '</script><img src=x onerror="document.title=1"><a href="//evil.test">x</a>'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=required("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.errors, page.fetched = [], []
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("request", lambda request: page.fetched.append(request.url))
        expect.set_options(timeout=20_000)
        yield page
        browser.close()


def open_report(lab, page, tmp_path):
    path = tmp_path / "report.html"
    lab.cli("report", "--html", path)
    page.goto(path.as_uri())
    assert (page.errors, page.fetched) == ([], [path.as_uri()])
    return path.read_text()


def test_the_report_answers_first_and_a_click_shows_a_request(lab, page, tmp_path):
    lab.restart(project="secret-project", git_branch="secret-branch", payloads=9)
    afternoon(lab)
    source = open_report(lab, page, tmp_path)
    assert not any(private in source for private in ("secret-", lab.last.session_id, "cart total"))
    expect(page.locator("#spent")).to_have_text(f"${lab.provider.bill:.2f}")
    expect(page.locator("#wasted")).to_have_text(f"${lab.wasted:.2f}")
    expect(page.locator("article")).to_have_count(3)
    expect(page.locator(".js-plotly-plot")).to_have_count(5)
    expect(page.locator("#timeline .annotation", has_text="ttl_expired")).to_have_count(2)
    expect(page.locator("#verdict")).to_contain_text("tools[3].description (Bash)")

    page.locator("#timeline .bars .point").nth(2).click(force=True)
    expect(page.locator("#verdict")).to_contain_text("HIT")
    expect(page.locator("#blocks tbody tr")).to_have_count(6 + 3 + 5)
    expect(page.locator("#blocks .fresh")).to_have_count(2)
    expect(page.locator("#blocks .marked")).to_have_count(2)
    expect(page.locator("#alive")).to_contain_text("this conversation")

    page.emulate_media(color_scheme="dark")
    expect(page.locator("#kinds .point path").first).to_have_css("fill", "rgb(86, 180, 233)")


def test_hostile_names_stay_text_in_the_report(lab, page, tmp_path):
    agent = lab.warm_agent(session=HOSTILE, model=f"claude-opus-5-5{HOSTILE}")
    agent.tools.insert(0, tool(HOSTILE))
    agent.use("<a href='//e'>x</a>", 5000)
    open_report(lab, page, tmp_path)
    expect(page.locator("#blocks")).to_contain_text(HOSTILE)
    expect(page.locator("#context")).to_contain_text("<a href")
    expect(page.locator("main img, main a")).to_have_count(0)
    assert page.title() == "cacheprof report"


def test_an_empty_report_says_so(lab, page, tmp_path):
    open_report(lab, page, tmp_path)
    expect(page.locator("main")).to_contain_text("No calls to show")


def test_mitmweb_marks_filters_and_shows_each_call(ledger, page):
    port = free_port()
    web = ["--web-port", port, "--no-web-open-browser", "--set", "web_password=test", "-r", ROOT / "flows/misses.mitm"]
    with mitm(ledger, None, *web, tool="mitmweb") as proxy:
        eventually(lambda: "Web server listening" in proxy.output)
        page.goto(f"http://127.0.0.1:{port}/?token=test#/flows?s=~comment tools_changed")
        rows = page.locator(".flow-table tbody tr:has(.col-path)")
        expect(rows).to_have_count(1)
        expect(rows).to_contain_text("❌")
        rows.click()
        detail = page.locator(".flow-detail")
        for shown in ("main MISS", "edited tools[3] Bash", "+ Sandbox:·on", "breakpoint, 5m"):
            expect(detail).to_contain_text(shown)
        detail.get_by_text("Response", exact=True).click()
        expect(detail).to_contain_text(re.compile(r"read 0, written [\d,]+, uncached 0, output 400.*Done\.", re.DOTALL))
