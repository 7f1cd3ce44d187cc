"""Who gets an answer from the live page's server, and how an open page follows the store."""

import http.client
import json
import re
import shutil
import socket
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from browsing import drawn, go, opened, served
from helpers import PROJECT, cli

from trajstore import Store
from trajstore.engine import Engine
from trajstore.errors import TrajstoreError
from trajstore.ui.server import Server, is_own_host, public_name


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


def test_a_server_on_all_addresses_answers_to_its_own_name_and_address_only():
    assert public_name("0.0.0.0", "0.0.0.0") == public_name("::", "::") == socket.gethostname()
    assert public_name("node7", "192.0.2.7") == "node7"
    own = ["Node7:80", "192.0.2.7", "localhost:1", "[::1]:9"]
    others = ["node7.example", "192.0.2.8", "0.0.0.0", "", "[", "x@localhost", "localhost/x", "localhost:x"]
    assert [host for host in own + others if is_own_host(host, "node7", "::ffff:192.0.2.7")] == own


def test_a_wrong_request_says_what_is_wrong(url, capsys):
    assert get(url, "/../format.json?TOKEN")[0] == 404
    status, body = get(url, "/api/run?TOKEN")
    assert (status, json.loads(body)) == (400, {"error": "the address lacks the parameter 'id'"})
    target, host = f"/?{urlsplit(url).query}", "Host: localhost\r\n"
    for request, status in {
        **{f"{method} {target} HTTP/1.1\r\n{host}": 405 for method in ("POST", "PUT", "DELETE", "OPTIONS", "X")},
        f"POST / HTTP/1.1\r\n{host}": 403,
        f"GET {target} HTTP/1.0\r\n": 403,
        f"GET {target} HTTP/1.1\r\n{host}Host: other.example\r\n": 403,
        f"GET {target} HTTP/1.1\r\n{host}Content-Length: 5\r\n": 400,
        f"GET //[{target} HTTP/1.1\r\n{host}": 404,
        f"HEAD {target} HTTP/1.1\r\n{host}": 200,
        "\x16\x03\xff nonsense\r\n": 400,
    }.items():
        with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=60) as connection:
            connection.sendall(f"{request}\r\n".encode("latin-1"))
            assert connection.recv(12) == b"HTTP/1.1 %d" % status, request
    assert capsys.readouterr().err == ""


def test_a_port_in_use_and_a_missing_store_are_explained(store, url):
    with closing(Engine(store.path)) as engine, pytest.raises(TrajstoreError, match="in use; give another --port"):
        Server(engine, "127.0.0.1", urlsplit(url).port)
    assert "there is no store at absent" in cli("ui", "--store", "absent", status=1).stderr
    assert not Path("absent").exists()


@pytest.mark.slow
def test_the_server_follows_a_store_that_is_rebuilt_compacted_removed_and_replaced(store, url):
    def trials():
        (run,) = json.loads(get(url, "/api/run?id=sweep&TOKEN")[1])["runs"]
        return run["trials"]

    store.trajectory("sweep").append(action={"x": 1}, reward=1, observation=[])
    assert trials() == 1
    store.close()
    cli("rebuild")
    cli("compact")
    assert trials() == 1
    before = get(url, "/api/version?TOKEN")
    shutil.rmtree(store.path)
    status, body = get(url, "/api/version?TOKEN")
    assert (status, b"is gone" in body, store.path.exists()) == (503, True, False)
    with Store(store.path) as other:
        for x in (1, 2):
            other.trajectory("sweep").append(action={"x": x}, reward=x, observation=[])
    assert get(url, "/api/version?TOKEN") != before
    assert trials() == 2


def test_no_two_files_of_the_front_end_declare_the_same_name():
    """They share one scope, where a second function of a name silently replaces the first."""
    declaration = re.compile(r"^(?:(?:async )?function\*? |class |const |let |(?=screens\.\w+ =))([\w.$]+)", re.M)
    scripts = (PROJECT / "trajstore/ui/assets").glob("*.js")
    names = Counter(name for path in scripts for name in declaration.findall(path.read_text(encoding="utf-8")))
    assert {"redraw", "screens.sql"} <= set(names)
    assert [name for name, times in names.items() if times > 1] == []


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_frame_outlasts_the_server_and_keeps_what_the_user_holds(browser, store):
    with ExitStack() as first:
        url = first.enter_context(served(store.path))
        port, token = urlsplit(url).port, url.partition("token=")[2]
        with opened(browser, f"{url}#/sql", expected="status of (40|503)|net::ERR_") as tab:
            tab.keyboard.press("Tab")
            tab.keyboard.press("Enter")
            assert tab.evaluate("[document.activeElement.tagName, location.hash]") == ["MAIN", "#/sql"]

            first.close()
            tab.locator("header", has_text="Not updating").wait_for()
            assert tab.inner_text("h1") == "SQL"
            with served(store.path, port):
                tab.locator("#problem", has_text="new token").wait_for()
            with served(store.path, port, token):
                tab.locator("#problem").wait_for(state="detached")
                assert tab.evaluate(_MANY_ANSWERS) == 100
            assert tab.evaluate(_REORDERED) == ["c 10b 10a 10", "c", "c", False]


_MANY_ANSWERS = """async () => {
  await Promise.all([...Array(110).keys()].map((number) => ask("version", { number })));
  return remembered.size;
}"""
_REORDERED = """() => {
  const row = (key, number) => element("details", { key, id: key, open: true, tabIndex: 0 }, `${key} ${number}`);
  const list = document.body.appendChild(element("div", {}, [..."abc"].map((key) => row(key, 9))));
  list.firstChild.open = false;
  list.lastChild.focus();
  getSelection().setBaseAndExtent(list.lastChild.firstChild, 0, list.lastChild.firstChild, 1);
  patchChildren(list, [..."cba"].map((key) => row(key, 10)));
  return [list.textContent, document.activeElement.id, String(getSelection()), list.lastChild.open];
}"""
