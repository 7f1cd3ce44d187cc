"""The page in a real Chromium, served live or opened from a report's file."""

import re
import shutil
import threading
from contextlib import closing, contextmanager

import pytest

from trajstore.engine import Engine
from trajstore.ui.server import Server

_QUIET = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("no Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)


@contextmanager
def served(store_path, port=0, token=None):
    """The address of the live page, with its token."""
    with closing(Engine(store_path)) as engine, Server(engine, "127.0.0.1", port) as server:
        server.token = token or server.token
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.url
        finally:
            server.shutdown()


@contextmanager
def opened(browser, url, expected="status of 40", **options):
    """A tab at this address. It fails if the page threw an error or called any other server.

    `expected` is a pattern for the errors that the browser may log.
    """
    faults, own = [], (url.partition("?")[0].partition("#")[0], "data:", "blob:")
    with closing(browser.new_context(**options)) as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.on(
            "console",
            lambda said: said.type == "error" and not re.search(expected, said.text) and faults.append(said.text),
        )
        tab.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        tab.goto(url)
        drawn(tab)
        yield tab
    assert faults == []


def drawn(tab):
    """Wait until the screen of the present address is drawn, with its charts."""
    tab.wait_for_function("() => document.body.dataset.shown === location.hash && document.body.ariaBusy === 'false'")


def go(tab, address):
    tab.evaluate("(address) => { location.hash = address; }", address)
    drawn(tab)
