"""`cacheprof ui` over real sockets, without a browser."""

import os
import socket

import duckdb
import psutil
import pytest
import requests

from tests.support.explorer import explorer
from tests.support.lab import cli


def test_it_answers_only_its_owner_and_changes_nothing(lab):
    lab.warm_agent()
    spent = lab.json("report")["cost_usd"]
    before = lab.ledger.read_bytes()
    with explorer(lab.ledger) as served:
        listening = [it.laddr.ip for it in psutil.Process(served.pid).net_connections() if it.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        assert served.get("overview").json()["totals"]["cost_usd"] == pytest.approx(spent)
        for path in ("", "api/overview", "api/names", "api/version", "open"):
            for token in ("", "wrong", "é"):
                assert requests.get(served.root + path, {"token": token}).status_code == 403
        assert requests.get(served.url, headers={"Host": "evil.test"}).status_code == 403
        assert requests.post(served.url).status_code == 405
        assert lab.ledger.read_bytes() == before
        duckdb.connect(lab.ledger).close()  # which needs the write lock


def test_the_browser_is_given_an_address_that_works_once(ledger, tmp_path):
    given = tmp_path / "address"
    os.mkfifo(given)
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\nprintf %s "$1" > {given}\n')
    browser.chmod(0o700)
    with explorer(ledger, "--open", BROWSER=str(browser)) as served:
        address = given.read_text()
        assert served.token not in address
        assert requests.get(address).url == served.url
        assert requests.get(address).status_code == 403


def test_bad_input_is_named(lab):
    lab.warm_agent()
    lab.recorder.save()
    with explorer(lab.ledger) as served:
        for view, asked, reason in (
            ("overview", {"since": "soon"}, "'soon' is not like 2027-01-31"),
            ("breakdown", {"by": "id; DROP"}, "$.by"),
            ("sessions", {"limit": "0"}, "$.limit"),
            ("request", {"request": "x'"}, "No request has the id x'."),
            ("session", {"session": "' OR true --"}, "No session starts with"),
        ):
            answer = served.get(view, **asked)
            assert (answer.status_code, reason in answer.text) == (400, True)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Address already in use" in cli("ui", "--port", taken.getsockname()[1], status=2).output
