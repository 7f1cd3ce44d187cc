"""A sweep's and a trial's screens, live and in a report's file. Their figures are checked against SQL."""

import gzip
import json
import math
import re
from contextlib import closing

import pytest
from browsing import drawn, go, opened, served
from cloudai_trees import Sweep
from helpers import write

from trajstore import Store
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, NotFoundError
from trajstore.report import model, text, wording
from trajstore.report.question import Question
from trajstore.ui import answers, drawn_sweeps, file

TP, VP = "trainer.strategy.tensor_model_parallel_size", "trainer.strategy.virtual_pipeline_model_parallel_size"
HOSTILE = "<img src=x onerror=alert(1)>'); --"
TRIALS = 130
CLOSE = 1e-8


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    with Store(folder / "store") as store:
        run = store.trajectory("grid", scope="shared", cache=False)
        for n in range(1, TRIALS + 1):
            action = {TP: 2 ** (n % 4), VP: n % 3, "model.tp": 2**53 + n % 2, "lr": 0.1 + n * CLOSE, "step": -n}
            action |= {"mode": ["a, b", "x and y", HOSTILE][n % 3], "dims": [n % 2, 2], "opt": {"name": f"o{n % 2}"}}
            if n % 13:
                metrics = {"latency": n * 7 % 131, "odd": math.nan if n == 1 else n}
                run.append(step=n, action=action, reward=1 + n * 37 % 131 * CLOSE, observation=metrics, elapsed_s=n)
            else:
                error = f'Traceback\n  File "{n}.py"\n{"OOM" if n > 40 else HOSTILE}'
                run.append(step=n, action=action, status="failed", error=error)
        once = store.trajectory("once", cache=False)
        for x, reward in [(1, 9.0), (1, 1.0), (2, 6.0)]:
            once.append(action={"x": x}, reward=reward, observation=[])
        jobs = Sweep(folder / "results", scenario="jobs").add({"x": 1}, 1.0).add({"x": 2}, -1.0, state="TIMEOUT")
        jobs.add({"x": 1}, 1.0, cached=True)
        study = write(folder / "study.csv", "number,value,params_x,state\n0,1,1,COMPLETE\n1,,2,RUNNING\n")
        store.ingest(jobs.root, study)
        store.retract(jobs.run, 1, reason="bad node")
    return folder


@pytest.fixture(scope="module")
def engine(folder):
    with closing(Engine(folder / "store")) as own:
        yield own


def ask(engine, name, **asked):
    return answers.registered()[0][name](engine, answers.Asked(asked))


@pytest.fixture(scope="module")
def steps(engine):
    """The match count and the steps of one page of the table."""
    head = ask(engine, "run", id="grid")

    def page(**view):
        found = ask(engine, "sweep_trials", id="grid", stamp=head["stamp"], sweep=head["runs"][0]["key"], **view)
        return found["total"], [int(row["cells"][0]) for row in found["rows"]]

    return page


@pytest.mark.parametrize(
    ("where", "holds"),
    [
        ("tensor_model_parallel_size = 8", lambda n: n % 4 == 3),
        (f"{TP}>=4, status=failed AND step < 100", lambda n: n % 4 > 1 and n % 13 == 0 and n < 100),
        (f"tp = {2**53 + 1}", lambda n: n % 2),
        ("mode = 'a, b' and dims = [1, 2]", lambda n: n % 6 == 3),
        ('mode = "x and y", opt.name != o1', lambda n: n % 6 == 4),
        (f'mode = "{HOSTILE}"', lambda n: n % 3 == 2),
        ("action.step > -3, odd > 0", lambda n: n == 2),
    ],
)
def test_a_filter_selects_what_a_plain_scan_does(steps, where, holds):
    expected = list(filter(holds, range(1, TRIALS + 1)))
    assert steps(filter=where, sort="step") == (len(expected), expected[:50])


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("tp", "is not a condition"),
        ("latncy < 3", "did you mean 'latency'"),
        ("size = 8", f"could be {TP} or {VP}"),
        ("tp = 1 OR 1 = 1", "is not one condition"),
    ],
)
def test_a_bad_filter_says_what_is_wrong(steps, where, message):
    with pytest.raises(InvalidValueError, match=message):
        steps(filter=where)


def test_pages_follow_the_ranking_or_the_chosen_column(engine, steps):
    ranked = [step for (step,) in engine.rows("SELECT step FROM top_trials('grid', k := 200) ORDER BY rank")]
    assert [step for page in "012" for step in steps(page=page)[1]] == [*ranked, *range(13, TRIALS + 1, 13)]
    assert steps(page="99") == steps(page="2")
    assert steps(sort="odd", order="desc")[1][:2] == [129, 128]
    assert steps(sort="tp", order="desc")[1][:2] == [1, 3]


def test_logs_are_the_ends_of_the_jobs_own_files(engine, folder):
    job = Sweep(folder / "results", scenario="jobs").folder
    write(job / "1/stdout.txt", "".join(f"line {n}\n" for n in range(20_000)) + "\x1b[31mred\x1b[0m\x07")
    (job / "1/stderr.txt").unlink(missing_ok=True)
    (job / "1/stderr.txt").symlink_to(write(folder / "private.txt", "secret"))
    (job / "1/stderr.txt.gz").write_bytes(gzip.compress(b"packed\n"))
    ids = dict(engine.rows("SELECT step, trial_id FROM trials WHERE starts_with(run, 'jobs')"))
    out, link, packed = ask(engine, "trial_logs", id=ids[1])["files"]
    assert out["is_cut"]
    assert len(out["text"]) < 40_000
    assert re.fullmatch(r"(line \d+\n)+red\\x07", out["text"])
    assert ("text" in link, packed["text"]) == (False, "packed\n")
    assert ask(engine, "trial_logs", id=ids[3])["files"] == [out, link, packed]
    for unknown in ({"id": "nothing"}, {"id": "0" * 16}, {"id": ids[1], "run": "another"}):
        with pytest.raises(NotFoundError):
            ask(engine, "trial", **unknown)


def test_a_trial_has_its_jobs_state_its_original_and_its_retraction(engine):
    ids = dict(engine.rows("SELECT step, trial_id FROM trials WHERE starts_with(run, 'jobs')"))
    failed, hit = (ask(engine, "trial", id=ids[step]) for step in (2, 3))
    assert (failed["cause"], failed["retractions"]) == ("the job ended as TIMEOUT", [])
    assert (hit["original"]["trial_id"], hit["retracted"]) == (ids[1], True)
    assert [(one["reason"], one["of_original"]) for one in hit["retractions"]] == [("bad node", True)]


def test_running_trials_are_counted(engine):
    (run,) = ask(engine, "run", id="study")["runs"]
    assert (run["trials"], run["counts"]["running"]) == (2, 1)
    assert "1 running" in run["text"]["counts"]


def test_a_single_sample_is_not_offered_as_the_best_on_average(engine):
    (run,) = ask(engine, "sweep_analysis", id="once").values()
    assert [(title, json.loads(code)) for title, code in run["text"]["choices"]] == [("Best trial", {"x": 1})]
    assert ("is a single sample" in run["notes"][0], run["missing"]) == (True, [])


def test_close_values_stay_distinct_in_the_text(engine):
    values = [1.0000001, 1.0000002, 0.1 + 0.2, 0.3, 1234567.1, 1234567.2, None]
    texts = ["1.0000001", "1.0000002", "0.3", "0.3", "1,234,567.1", "1,234,567.2", "n/a"]
    assert list(map(wording.telling(values), values)) == texts
    printed = "\n".join(text.report_lines(model.build(engine, Question(["grid"], details=False))))
    assert len(set(re.findall(r"^ +\d +\d+ +(1\.\d+) ", printed, re.MULTILINE))) == 5


def texts(tab, selector):
    return tab.locator(selector).all_text_contents()


REPEATED_TICKS = """() => [...document.querySelectorAll(".chart")].flatMap((chart) => [
  ...[".xtick", ".ytick"].map((ticks) => [...chart.querySelectorAll(ticks)].map((tick) => tick.textContent)),
  ...Object.values(Object.groupBy(chart.layout.annotations ?? [], (mark) => mark.x)).map((axis) => axis.map((mark) => mark.text)),
]).filter((ticks) => new Set(ticks).size < ticks.length)"""  # noqa: E501


def test_the_live_page_goes_from_a_sweep_to_its_trials(browser, engine, folder):
    ((run_id, best, step),) = engine.rows("SELECT run_id, trial_id, step FROM top_trials('grid', k := 1)")
    with served(folder / "store") as url, opened(browser, f"{url}#/run?id={run_id}") as tab:
        assert {TP, VP} <= set(texts(tab, ".shares .name"))
        tab.wait_for_function("() => !document.querySelector('.chart:not(:has(.xtick))')")
        assert tab.evaluate(REPEATED_TICKS) == []
        loaded = tab.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name.split('?')[0])")
        assert [name.rpartition("/")[2] for name in loaded].count("plotly.js") == 1
        assert tab.locator(".choice pre").evaluate("(code) => code.scrollWidth <= code.clientWidth")
        assert texts(tab, ".failures td:first-child") == ["7", "3"]
        front = engine.rows("SELECT step FROM pareto_front('grid', ['elapsed_s:min', 'reward'])")
        assert texts(tab, ".front td:first-child") == [f"step {own}" for (own,) in front]
        queries = set(texts(tab, ".queries pre"))
        assert len(queries) == 4
        assert all(engine.rows(query) for query in queries)

        def filtered(where):
            tab.locator(".trials input").fill(where)
            tab.wait_for_function("(where) => route().view['trials.filter'] === where", arg=where)
            drawn(tab)

        rows = tab.locator(".trials .scroll")
        rows.evaluate("(box) => box.scrollTo(0, 500)")
        tab.locator(".trials").get_by_role("button", name="Next").press("Enter")
        tab.wait_for_function("(box) => box.scrollTop === 0", arg=rows.element_handle())
        assert texts(tab, ".trials .pager .muted") == [f"51 to 100 of {TRIALS}"]

        filtered("nothing = 1")
        assert "No column is named 'nothing'" in texts(tab, ".trials .note")[0]
        assert tab.locator(".trials tbody tr").count() == 50
        filtered("latency < 10")
        ((matches,),) = engine.rows("SELECT count(*) FROM trials WHERE results.latency < 10")
        assert texts(tab, ".matches") == [f"{matches} of {TRIALS} match latency < 10"]

        star = tab.locator(".chart").first.locator(".scatterlayer .trace", has=tab.locator(".point")).nth(1)
        star.locator(".point").click(force=True)
        tab.wait_for_url(f"**/trial?id={best}&run={run_id}")
        drawn(tab)
        assert texts(tab, "h1") == [f"Step {step} of grid"]
        assert str(2**53 + step % 2) in texts(tab, "dd")
        tab.go_back()
        drawn(tab)
        assert tab.locator(".trials input").input_value() == "latency < 10"

        tab.get_by_label("Ranking metric").select_option("latency")
        drawn(tab)
        ((fastest,),) = engine.rows("SELECT step FROM top_trials('grid', k := 1, metric := 'latency')")
        assert texts(tab, ".tile a") == [f"step {fastest}"]
        assert texts(tab, ".trials tbody tr:first-child td:first-child") == [str(fastest)]
        assert tab.locator("main img").count() == 0


@pytest.mark.slow
def test_a_files_sample_keeps_the_failed_trials_with_their_pages(browser, engine, tmp_path, monkeypatch):
    monkeypatch.setattr(drawn_sweeps, "_POINTS_PER_RUN", 20)
    page = write(tmp_path / "page.html", file.render(engine, Question(["grid"], details=False))[1])
    with opened(browser, page.as_uri(), viewport={"width": 390, "height": 800}) as tab:
        assert texts(tab, ".trials tr.failed td:first-child a") == [str(step) for step in range(13, TRIALS + 1, 13)]
        assert tab.evaluate("document.documentElement.scrollWidth") == 390
        go(tab, tab.locator(".trials tr.failed a").first.get_attribute("href"))
        assert texts(tab, ".error p") == [HOSTILE]
        assert "13.py" in texts(tab, ".error pre")[0]
