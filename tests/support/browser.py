"""Chromium, through playwright."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.live import required

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
LIGHT = ["--disable-gpu", "--disable-software-rasterizer", "--disable-extensions"]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with sync_playwright() as playwright:
        alone = {"HOME": str(tmp_path_factory.mktemp("browser")), "LANG": "C.UTF-8", "TZ": "UTC"}
        yield playwright.chromium.launch(executable_path=required("chromium"), args=[*QUIET, *LIGHT], env=alone)


@contextmanager
def new_page(browser, height=900):
    with browser.new_context(viewport={"width": 1280, "height": height}) as context:
        page = context.new_page()
        page.errors, page.fetched = [], []
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("request", lambda request: page.fetched.append(request.url))
        expect.set_options(timeout=20_000)
        yield page


@pytest.fixture
def page(browser):
    with new_page(browser) as page:
        yield page
