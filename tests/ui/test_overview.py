"""The overview and the comparisons, in Chromium, with their figures checked against SQL and the commands."""

import json
import subprocess
import sys
from urllib.parse import urlencode

import pytest
from browsing import drawn, go, opened, served
from helpers import cli

from trajstore import Store
from trajstore.errors import TrajstoreError
from trajstore.query.runs import list_runs
from trajstore.report import comparison, model
from trajstore.report.question import Question
from trajstore.ui import file
from trajstore.ui.answers import Asked
from trajstore.ui.answers.compare import compared
from trajstore.ui.answers.overview import overview_curves, overview_list
from trajstore.ui.answers.run import run as run_head

MARKUP = "<img src=x onerror=alert(1)>"
HUGE = 2**53 + 1
WORKER = """
import sys
from trajstore import Store
with Store(sys.argv[1]).trajectory("live", "cluster").claim({"x": 1}):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """The newer sweep is slower exactly where tp is 8. Lower is better in both."""
    folder = tmp_path_factory.mktemp("overview")
    (folder / "torn").mkdir()
    (folder / "torn/trajectory.csv").write_text("step,action,reward,observation\n1,{'x': 1},2,[2]\n2,{'x',3,[3]\n")
    with Store(folder / "store") as store:
        store.ingest(folder / "torn")
        (folder / "agent.yaml").write_text('specs: {unused: {type: Agent, part: "spec:a part"}, a part: {type: Part}}')
        store.components.register(folder / "agent.yaml")
        for name, first in (("old", 0), ("new", 1)):
            run = store.trajectory(name, name, direction="minimize")
            for tp in (1, 8):
                for size in range(first, first + 16):
                    reward = 100 + size + first * (20 if tp == 8 else -10)
                    run.append(action={"tp": tp, MARKUP: HUGE + size}, reward=reward, observation=[], elapsed_s=90)
        store.retract("old", step=1, reason="a bad node")
        store.tag("new", driver=570, note=MARKUP)
        for name, slope in (("ppo", 2), ("a2c", 1)):
            for seed in range(3):
                for step in range(5):
                    store.log(f"{name}/seed{seed}", {"return": 10 * slope * step + seed}, step=step)
        yield store


def cells(tab, selector):
    script = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent.trim()))"
    return tab.locator(f"{selector} tbody tr").evaluate_all(script)


def names(tab):
    return tab.locator(".overview-list td.wraps > a").all_inner_texts()


@pytest.mark.slow
def test_from_the_overview_to_a_comparison_of_sweeps_and_of_curves(browser, filled):
    with served(filled.path) as url, opened(browser, url, viewport={"width": 390, "height": 800}) as tab:
        tab.get_by_text("↑ max return").first.wait_for()
        shown = dict(zip(names(tab), (row[2:4] for row in cells(tab, ".overview-list")), strict=True))
        for name, best in filled.sql("SELECT experiment, best_reward FROM experiments WHERE kind = 'sweep'"):
            assert float(shown[name][0]) == best
        assert (shown["new"], shown["ppo"]) == (["91", "↓ min reward"], ["82", "↑ max return (assumed)"])
        ((path, line, reason),) = filled.sql("SELECT path, line, reason FROM bad_lines")
        assert [row[:3] for row in cells(tab, "#bad-lines")] == [[path, str(line), reason]]

        assert cells(tab, ".overview-components") == [["unused", "", "1", "0"], ["a part", "", "1", "0"]]
        assert tab.get_by_role("link", name="unused").get_attribute("href") == "#/agent?id=unused"

        tab.get_by_label("Select old").press("Space")
        drawn(tab)
        tab.get_by_text("driver=570").click()
        drawn(tab)
        assert names(tab) == ["new"]
        tab.get_by_label("Select new").check()
        drawn(tab)
        assert tab.evaluate("document.documentElement.scrollWidth") == 390
        tab.get_by_text("Compare 2").click()
        drawn(tab)

        (expected,) = comparison.compare(filled._engine, Question(["old", "new"]), None)["runs"]
        assert expected["counts"] == dict(zip(comparison.VERDICTS, (15, 15, 0, 1, 2, 0), strict=True))
        assert cells(tab, ".compare-sides")[1][1:] == ["91", *map(str, expected["counts"].values())]
        assert tab.locator(".compare-levels caption").first.inner_text() == "tp explains 100%"
        assert [row[:3] for row in cells(tab, ".compare-levels:first-child")] == [["1", "", "15"], ["8", "15", ""]]
        assert tab.evaluate("document.querySelector('.chart').data.map((trace) => trace.x.length)") == [2, 15, 15, 0]
        queries = tab.locator(".query pre").all_text_contents()
        assert [len(filled.sql(query).fetchall()) for query in queries] == [30, 7, 25]
        tab.get_by_text("only in B 2").click()
        drawn(tab)
        assert [row[2:7] for row in cells(tab, ".compare-jobs")] == [
            ["106", "", "", "1", str(HUGE + 16)],
            ["136", "", "", "8", str(HUGE + 16)],
        ]
        assert tab.evaluate("document.documentElement.scrollWidth") == 390
        assert tab.locator("main img").count() == 0

        go(tab, "#/compare?" + urlencode({"runs": '["experiment:a2c", "experiment:ppo"]'}))
        (expected,) = comparison.compare(filled._engine, Question(["a2c", "ppo"]), None)["runs"]
        low, high = (f"{expected['difference'][end]:.6g}" for end in ("ci_low", "ci_high"))
        assert cells(tab, ".compare-sides")[1][4:] == ["+40", f"{low} to {high}", "better than A"]
        _, band, _, line = tab.evaluate("document.querySelector('.chart').data.map((trace) => trace.y)")
        assert line == [1, 21, 41, 61, 81]
        assert band[4:6] == pytest.approx([expected["final"]["ci_high"], expected["final"]["ci_low"]])

        go(tab, "#/compare?" + urlencode({"runs": '["old", "experiment:ppo"]'}))
        assert "'old' has trials, 'ppo' has curves" in tab.inner_text("#failure")
        go(tab, "#/overview?experiment=ppo&list.sort=run")
        assert names(tab) == ["ppo/seed0", "ppo/seed1", "ppo/seed2"]
        go(tab, "#/overview?experiment=nowhere")
        assert "no experiment is named 'nowhere'" in tab.inner_text("#failure")


@pytest.mark.slow
def test_an_empty_store_fills_while_a_worker_claims_a_job_and_dies(browser, store):
    with served(store.path) as url, opened(browser, url) as tab:
        assert f"--store {store.path} ingest" in tab.inner_text(".overview-empty")
        command = [sys.executable, "-c", WORKER, store.path]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
            try:
                worker.stdout.readline()
                tab.get_by_text("1 job claimed").wait_for()
                assert cells(tab, ".overview-workers")[0][::3] == ["live", str(worker.pid)]
                tab.get_by_label("Select live").check()
            finally:
                worker.kill()
        tab.locator(".overview-state", has_text="presumed dead").wait_for()
        assert "1 abandoned (holder died)" in tab.inner_text(".overview-workers")
        assert tab.get_by_label("Select live").is_checked()


def test_the_list_of_runs_has_the_figures_of_the_command(filled):
    rows = overview_list(filled._engine, Asked(of="runs", sort="best", order="desc"))["rows"]
    assert [row["name"] for row in rows[:2]] == ["old", "new"]
    assert {row["id"]: (row["best"], row["trials"], row["state"]) for row in rows} == {
        run["run_id"]: (run["best_reward"], run["trials"], run["state"]) for run in list_runs(filled._engine)[1]
    }
    found = overview_list(filled._engine, Asked(filter="SEED2 pp", kind="curve", page="7"))
    assert ([row["name"] for row in found["rows"]], found["page"]) == (["ppo"], 0)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"runs": "[1]"}, "JSON list of texts"),
        ({"runs": '["old", "nowhere"]'}, "no run is named 'nowhere'"),
        ({"runs": '["old"]'}, "two different runs"),
        ({"where": "tp"}, "'tp' is not a condition"),
        ({"at": "3"}, "the field “By” and the field “At” are for episodes"),
        ({"verdict": "' OR true"}, "the verdict must be one of"),
    ],
)
def test_what_cannot_be_compared_says_why(filled, asked, message):
    with pytest.raises(TrajstoreError, match=message):
        compared(filled._engine, Asked({"runs": '["old", "new"]'} | asked))


@pytest.mark.parametrize("between", [", ", "; ", " and "])
def test_a_comparison_takes_conditions_as_the_table_of_trials_does(filled, between):
    found = compared(filled._engine, Asked(runs='["old", "new"]', where=f"tp = 8{between}reward > 0"))
    assert found["conditions"] == ["tp = 8", "reward > 0"]
    assert [found["sides"][1]["counts"][verdict] for verdict in ("gain", "regression")] == [0, 15]


def test_rollouts_are_not_compared_and_the_message_has_a_query_that_does(store):
    for name, reward in (("chats", 1), ("trl", 0)):
        store.rollouts(name).add(messages=[{"role": "user", "content": "Hello"}], reward=reward, group="g")
    with pytest.raises(TrajstoreError, match="'chats' has rollouts, and only sweeps, episodes and curves") as caught:
        compared(store._engine, Asked(runs='["chats", "trl"]'))
    assert sorted(store.sql(str(caught.value).partition("SQL: ")[2])) == [("chats", 1, 1), ("trl", 1, 0)]


def test_a_seed_whose_episodes_have_no_steps_gives_no_result(store, tmp_path):
    for name, steps in (("a/seed0", 0), ("a/seed1", 5), ("b/seed0", 5)):
        (tmp_path / "logs" / name).mkdir(parents=True)
        (tmp_path / "logs" / name / "monitor.csv").write_text(f'#{{"t_start": 1}}\nr,l,t\n1.0,{steps},1\n')
    store.ingest(tmp_path / "logs")
    first, second = compared(store._engine, Asked(runs='["a", "b"]'))["sides"]
    assert (first["at_own_end"]["value"], second["verdict"]) == (1, "no_result")


@pytest.mark.slow
def test_the_file_holds_comparisons_and_says_what_it_left_out(browser, filled, tmp_path):
    (tmp_path / "report.html").write_text(file.render(filled._engine, Question())[1], encoding="utf-8")
    with opened(browser, (tmp_path / "report.html").as_uri() + "#/compare") as tab:
        assert cells(tab, "main") == [["new against old", "15 gains, 15 regressions"], ["a2c against ppo", "curves"]]
        assert "Other pairs of the 3 sweeps" in tab.inner_text("main")
        tab.get_by_text("new against old").click()
        drawn(tab)
        tab.get_by_text("regression 15").click()
        drawn(tab)
        assert [row[3] for row in cells(tab, ".compare-jobs")] == ["+20"] * 15


def test_a_curve_that_counts_progress_is_not_ranked_unless_it_is_asked_for(store):
    for step in (1, 2):
        names = ("epoch", "train/learning_rate", "train/grad_norm", "perplexity", "time/epoch")
        store.log("sft", dict.fromkeys(names, step), step=step)

    def bests(*asked):
        (entry,) = model.build(store._engine, Question((), *asked))["experiments"]
        return [(curve["name"], curve["best"], curve["direction"]) for curve in entry["curves"]]

    assert bests() == [
        ("perplexity", 1, "minimize"),
        ("time/epoch", 1, "minimize"),
        ("epoch", None, None),
        ("train/grad_norm", None, None),
        ("train/learning_rate", None, None),
    ]
    assert bests("epoch") == [("epoch", 2, "maximize")]
    assert overview_curves(store._engine, Asked(experiments='["sft"]'))["experiment:sft"]["best"] == 1


def test_an_experiment_of_rollouts_has_their_best_reward_on_the_page_and_in_the_command(store):
    for uid, reward in enumerate((1, 2, 3, float("nan"))):
        store.rollouts("chats").add([{"role": "user", "content": "Hello"}], reward, "g", uid=str(uid))
    store.retract("chats", uids=["2"], reason="a leak")
    (row,) = overview_list(store._engine, Asked())["rows"]
    (printed,) = json.loads(cli("runs", "--experiments", "--format", "json", "--store", store.path).stdout)
    assert (row["rollouts"], row["best"]) == (printed["rollouts"], printed["best_reward"]) == (4, 2)


def test_the_head_of_a_run_of_rollouts_leaves_the_rewards_by_step_to_its_chart(store):
    store.rollouts("chats").add([{"role": "user", "content": "Hello"}], 1, "g", step=3)
    ((live,), (reported,)) = (
        found["buffers"]
        for found in (run_head(store._engine, Asked(id="chats")), model.build(store._engine, Question()))
    )
    assert ("by_step" in live, [row["first_step"] for row in reported["by_step"]]) == (False, [3])
