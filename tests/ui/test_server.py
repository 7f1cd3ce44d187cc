"""Who gets an answer from the live page's server, and how an open page follows the store."""

import http.client
import json
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from browsing import drawn, go, opened, served


def get(url, target, **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request("GET", target.replace("TOKEN", urlsplit(url).query), headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read()


@pytest.fixture
def url(store):
    with served(store.path) as address:
        yield address


def test_every_request_needs_the_token_and_a_local_host_name(url):
    for path in ("/", "/plotly.js", "/api/version"):
        assert [get(url, path + query)[0] for query in ("", "?token=", "?token=%C3%A9", "?TOKENx")] == [403] * 4
        assert get(url, f"{path}?TOKEN", Host="rebound.example")[0] == 403
        assert get(url, f"{path}?TOKEN", Host="localhost:9000")[0] == 200


def test_a_wrong_request_says_what_is_wrong(url):
    assert get(url, "/../format.json?TOKEN")[0] == 404
    status, body = get(url, "/api/run?TOKEN")
    assert (status, json.loads(body)) == (400, {"error": "the address lacks the parameter 'id'"})


def test_the_command_prints_its_address_and_stops_at_a_signal(store):
    command = [sys.executable, "-m", "trajstore", "ui"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:")
            assert get(address, "/?TOKEN")[0] == 200
        finally:
            server.terminate()
        assert urlsplit(address).query not in server.stderr.read()
    assert server.returncode == 0


def test_new_rows_appear_without_losing_the_zoom_the_scroll_position_or_the_focus(browser, store, url):
    run = store.trajectory("sweep")
    for x in range(30):
        run.append(action={"x": x}, reward=x, observation=[])
    with opened(browser, f"{url}#/run?id=sweep", viewport={"width": 1200, "height": 600}) as tab:
        box = tab.locator(".chart .nsewdrag").first.bounding_box()
        tab.mouse.move(box["x"] + 50, box["y"] + 30)
        tab.mouse.down()
        tab.mouse.move(box["x"] + 250, box["y"] + 150, steps=3)
        tab.mouse.up()
        tab.locator(".trials input").focus()
        state = "() => [document.querySelector('.chart').layout.xaxis.range, document.activeElement.tagName]"
        before, top = tab.evaluate(state), tab.locator(".trials input").bounding_box()["y"]
        assert before[0][1] < 20
        run.append(action={"x": 99}, reward=12345, observation=[])
        tab.locator(".tile", has_text="12345").wait_for()
        drawn(tab)
        assert tab.evaluate(state) == before
        assert tab.locator(".trials input").bounding_box()["y"] == pytest.approx(top, abs=2)

        go(tab, "#/run?id=nowhere")
        assert "nowhere" in tab.inner_text("#failure")
        tab.go_back()
        drawn(tab)
        assert tab.inner_text("h1") == "sweep"
        assert tab.evaluate("scrollY") > 0
