"""The live page ends up right, in whatever order its requests are answered and whichever of them is lost."""

import re
from contextlib import closing, contextmanager

import pytest
from browsing import drawn, go, served

from trajstore import Store


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("late")) as store:
        for number in range(26):
            store.log(f"training {number}", {"return": 7}, step=0)
        store.trajectory("sweep").append(action={"x": 1}, reward=1, observation=[])
    with served(store.path) as address:
        yield address


@contextmanager
def holding(browser, url, *names):
    """A tab, and a function that waits for the first request of one of these names, which gets no answer by itself."""
    held = {}

    def request(name):
        tab.wait_for_function("(name) => name in window", arg=f"held {name}")
        return held[name]

    def hold(route):
        name = re.search(r"api/(\w+)", route.request.url)[1]
        if name not in names or name in held:
            return route.fallback()
        held[name] = route
        tab.evaluate("(name) => { window[name] = true; }", f"held {name}")

    with closing(browser.new_context()) as context:
        tab = context.new_page()
        tab.route("**/api/*", hold)
        tab.goto(url)
        yield tab, request


def answered(tab, name):
    """Wait until the page has had an answer of this name."""
    tab.wait_for_function("(name) => [...remembered].some(([key, { size }]) => key.startsWith(name) && size)", arg=name)


def test_the_best_values_of_curves_are_shown_if_they_come_before_the_rest_of_the_screen(browser, url):
    with holding(browser, url, "overview_totals") as (tab, request):
        answered(tab, "overview_curves")
        request("overview_totals").continue_()
        tab.get_by_text("↑ max return").first.wait_for()


@pytest.mark.slow
def test_a_late_page_of_the_list_does_not_turn_the_page_back(browser, url):
    with holding(browser, url, "overview_list") as (tab, request):
        first = request("overview_list")
        go(tab, "#/overview?list.page=1")
        first.continue_()
        tab.wait_for_function("() => remembered.get('overview_list?').size")
        drawn(tab)
        assert "26 to 27 of 27" in tab.inner_text(".pager")
        go(tab, "#/overview?list.page=9")
        assert "1 to 25 of 27" in tab.inner_text(".pager")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("address", "name", "text"),
    [("#/overview", "overview_curves", "↑ max return"), ("#/run?id=sweep", "sweep_analysis", "Progress of reward")],
)
def test_a_lost_answer_is_asked_for_again_although_the_store_has_not_changed(browser, url, address, name, text):
    with holding(browser, url) as (tab, _):
        drawn(tab)
        tab.route(f"**/api/{name}?*", lambda route: route.abort())
        tab.goto(url + address)
        tab.reload()
        tab.locator("#problem").wait_for()
        with tab.expect_response(f"**/api/{name}?*"):
            tab.unroute(f"**/api/{name}?*")
        tab.get_by_text(text).first.wait_for()


@pytest.mark.slow
def test_a_screen_that_fails_while_the_store_is_polled_is_drawn_again(browser, url):
    with holding(browser, url + "#/sql", "overview_totals") as (tab, request):
        drawn(tab)
        polls = []
        with tab.expect_request("**/api/version?*"):
            tab.route("**/api/version?*", lambda route: route.fallback() if polls else polls.append(route))
        tab.evaluate("location.hash = '#/overview'")
        request("overview_totals").abort()
        tab.get_by_text("Nothing to show").wait_for()
        polls[0].continue_()
        tab.get_by_text("Running now").wait_for()


@pytest.mark.slow
def test_a_filter_that_was_just_typed_stays_with_its_screen(browser, url):
    with holding(browser, url) as (tab, _):
        drawn(tab)
        tab.get_by_label("Search names, tags and notes").evaluate(
            "(box) => { box.value = 'x'; box.dispatchEvent(new Event('input')); location.hash = '#/compare'; }"
        )
        assert tab.evaluate("new Promise((done) => setTimeout(() => done(location.hash), 300))") == "#/compare"
