"""The report's figures against independent computations, its edge cases, and its page in a real browser."""

import csv
import io
import json
import math
import random
import re
import statistics
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from browsing import drawn, go, opened
from helpers import HEADER, cli, write
from pytest import approx

from trajstore import Store
from trajstore.engine import Engine
from trajstore.errors import NotFoundError
from trajstore.query.runs import Run, choose, matching
from trajstore.report import comparison, draft, model, sweeps, text, wording
from trajstore.report.question import Question
from trajstore.ui import file

HOSTILE = "</script><img src=x onerror=document.title='hacked'><b>\x1b[31m{{data}}"
T_975 = {1: 12.7062, 2: 4.3027, 3: 3.1824, 4: 2.7764, 29: 2.0452}


def noisy_trials():
    chance = random.Random(7)
    trials = []
    for tp, mode, repeats in ((1, "a", 30), (1, "b", 5), (2, "a", 4), (2, "b", 3), (4, "a", 2), (4, "b", 5)):
        for _ in range(repeats):
            reward = tp + (mode == "b") + chance.gauss(0, 4 if repeats == 30 else 0.1)
            metrics = {name: chance.randrange(12) for name in ("latency", "memory", "speed")}
            env = {"seq": chance.choice([1, 2])}
            trials.append(
                {"action": {"tp": tp, "mode": mode}, "env_params": env, "reward": reward, "observation": metrics}
            )
    chance.shuffle(trials)
    return [trial | {"step": 2 * index + 1, "elapsed_s": 10.0 + index} for index, trial in enumerate(trials)]


NOISY = noisy_trials()
LONG = [step / 1000 + random.Random(step).random() for step in range(5000)]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    with Store(folder / "store") as store:
        noisy = store.trajectory("noisy", cache=False)
        for trial in NOISY:
            noisy.append(**trial)
        noisy.append(step=200, action={"tp": 4, "mode": "b"}, status="failed")
        store.trajectory("failed").append(action={"x": 1}, status="failed")
        store.trajectory("unstarted")
        store.trajectory("one", direction="minimize").append(action={"x": 2**70}, reward=1.5, observation=[1])
        for name, rewards in {
            "odd": [math.nan, -math.inf, 1e308, math.inf, -1e308, 1.0],
            "flat": [0.1] * 6,
            "pair/a": [1.0, 2.0, 3.0, 4.0, 5.0],
            "pair/b": [2.0, 1.0, 3.0, None, ..., 9.0],
        }.items():
            run = store.trajectory(name, cache=False)
            for x, reward in enumerate(rewards):
                action = {"x": x % 2 if name == "flat" else x}
                if reward is not ...:
                    run.append(action=action, reward=reward, observation=[], status="ok" if reward else "failed")
        hostile = store.trajectory("hostile<i>")
        for x in range(2):
            hostile.append(action={HOSTILE: HOSTILE * x}, reward=x, observation={HOSTILE: x}, elapsed_s=1.0)
        rows = "".join(f"{step},\"{{'lr': {step}}}\",{reward},[1]\n" for step, reward in enumerate(LONG, 1))
        store.ingest(write(folder / "big_2026-01-01_00-00-00/long/0/trajectory.csv", HEADER + rows))
    return folder / "store"


@pytest.fixture(scope="module")
def engine(path):
    with closing(Engine(path)) as opened:
        yield opened


@pytest.fixture(scope="module")
def rendered(engine):
    return file.render(engine, Question(top=6))


@pytest.fixture(scope="module")
def runs(rendered):
    return {"long" if "/long/" in run["run"] else run["run"]: run for run in rendered[0]["runs"]}


def grouped(key):
    groups = defaultdict(list)
    for trial in NOISY:
        groups[key(trial)].append(trial["reward"])
    return groups


def test_the_top_and_the_best_so_far_are_those_of_a_plain_scan(runs):
    assert [trial["value"] for trial in runs["long"]["top"]] == sorted(LONG, reverse=True)[:6]
    highest = np.maximum.accumulate([-1, *LONG])
    corners = [(step, value) for step, value in enumerate(LONG, 1) if value > highest[step - 1]]
    assert runs["long"]["improvements"] == len(corners) <= sweeps.MOST_POINTS
    assert [(corner["step"], corner["value"]) for corner in runs["long"]["best_so_far"]] == corners
    assert [trial["step"] for trial in runs["flat"]["top"]] == [1, 2, 3, 4, 5, 6]


def test_configurations_are_ranked_by_their_mean_so_the_luckiest_sample_does_not_win(runs):
    run = runs["noisy"]
    groups = sorted(grouped(lambda t: json.dumps(t["action"])).items(), key=lambda group: -statistics.mean(group[1]))
    for found, (action, rewards) in zip(run["configurations"], groups, strict=True):
        mean, spread = statistics.mean(rewards), statistics.stdev(rewards)
        margin = T_975[len(rewards) - 1] * spread / math.sqrt(len(rewards))
        assert (found["action"], found["samples"]) == (json.loads(action), len(rewards))
        figures = [found[name] for name in ("mean", "stddev", "ci_low", "ci_high")]
        assert figures == approx([mean, spread, mean - margin, mean + margin], abs=1e-4)
    assert (run["best"]["action"]["tp"], run["configurations"][0]["failures"]) == (1, 1)
    assert "lucky" in run["notes"][0]


@pytest.mark.parametrize(("part", "name"), [("action", "tp"), ("action", "mode"), ("env_params", "seq")])
def test_effects_and_importance_are_those_of_a_one_way_analysis_of_variance(runs, part, name):
    groups, rewards = grouped(lambda trial: json.dumps(trial[part][name])), [trial["reward"] for trial in NOISY]
    effects = {row["level"]: row["effect"] for row in runs["noisy"]["effects"] if row["parameter"] == name}
    assert effects == approx({level: np.mean(own) - np.mean(rewards) for level, own in groups.items()})
    within = sum(np.var(own) * len(own) for own in groups.values()) / (len(rewards) - len(groups))
    (found,) = (row for row in runs["noisy"]["importance"] if row["parameter"] == name)
    assert found["importance"] == approx(max(1 - within / np.var(rewards, ddof=1), 0))


def test_a_parameter_with_many_values_is_cut_into_ranges(runs):
    means = [row["mean"] for row in runs["long"]["effects"]]
    assert means == approx([np.mean(part) for part in np.array_split(LONG, 8)])


def test_rounding_noise_is_not_importance(runs):
    assert [row["importance"] for row in runs["flat"]["importance"]] == [None]


@pytest.mark.parametrize("goals", [["latency:min", "speed"], ["latency:min", "speed:max", "memory:min"]])
def test_the_pareto_front_is_that_of_brute_force(engine, goals):
    signs = [1 if goal.endswith(":min") else -1 for goal in goals]
    points = {tuple(trial["observation"][goal.split(":")[0]] for goal in goals) for trial in NOISY}

    def beats(one, other):
        return one != other and all(s * a <= s * b for s, a, b in zip(signs, one, other, strict=True))

    found = engine.rows("SELECT objectives FROM pareto_front('noisy', ?)", [goals])
    assert sorted(tuple(row[0]) for row in found) == sorted(p for p in points if not any(beats(q, p) for q in points))


def test_any_metric_ranks_in_either_direction_under_conditions(path):
    options = ["--metric", "latency", "--direction", "minimize", "--where", "tp >= 2", "--where", "mode=b", "--top", 3]
    done = cli("--store", path, "report", "noi", *options, "--pareto", "latency:min,speed", "--format", "json")
    (run,) = json.loads(done.stdout)["runs"]
    kept = [trial for trial in NOISY if trial["action"]["tp"] >= 2 and trial["action"]["mode"] == "b"]
    kept.sort(key=lambda trial: trial["observation"]["latency"])
    assert [trial["step"] for trial in run["top"]] == [trial["step"] for trial in kept[:3]]
    assert (run["best"]["reward"], run["best"]["action"]) == (kept[0]["reward"], kept[0]["action"])
    assert run["counts"]["excluded"] == len(NOISY) - len(kept)
    assert {trial["step"] for trial in run["pareto"]["front"]} <= {trial["step"] for trial in kept}
    assert run["savings"]["observed_runtime_sec"] == sum(trial["elapsed_s"] for trial in NOISY)
    assert (run["savings"]["space_size"], run["savings"]["saved_usd"]) == (None, None)
    assert run["missing"] == []  # It was recorded from Python, so CloudAI's configuration would add nothing.


def test_runs_with_little_or_odd_in_them_are_sensible(runs):
    assert [runs[name]["trials"] for name in ("unstarted", "failed", "one")] == [0, 1, 1]
    assert (runs["unstarted"]["best"], runs["failed"]["best"], runs["failed"]["counts"]["failed"]) == (None, None, 1)
    assert "No trial can be ranked" in runs["failed"]["notes"][0]
    assert (runs["one"]["best"]["action"], runs["one"]["direction"]) == ({"x": 2**70}, "minimize")
    assert [trial["value"] for trial in runs["odd"]["top"]] == [math.inf, 1e308, 1.0, -1e308, -math.inf]
    assert runs["odd"]["counts"]["left_out"] == 1


def test_escape_codes_stay_text_in_the_terminal(rendered):
    printed = "\n".join(text.report_lines(rendered[0]))
    assert "\x1b" not in printed
    assert "<b>\\x1b[31m" in printed
    assert "1 left out for a NaN or missing reward" in printed


def test_a_large_run_says_what_was_left_out_and_takes_no_more_queries_than_all_runs(engine, monkeypatch):
    queries, real = [], engine.sql
    monkeypatch.setattr(engine, "sql", lambda *query: queries.append(query) or real(*query))
    monkeypatch.setattr(draft, "LARGE_RUN", 1000)
    monkeypatch.setattr(sweeps, "LARGE_RUN", 1000)
    monkeypatch.setattr(sweeps, "MOST_POINTS", 10)
    (run,) = (run for run in model.build(engine, Question())["runs"] if run["trials"] == len(LONG))
    assert len(queries) == 14  # However many runs there are.
    assert (run["configurations"], run["effects"]) == (None, None)
    assert "--details" in run["notes"][0]
    assert len(run["best_so_far"]) == 10
    assert (run["best_so_far"][0]["step"], run["best_so_far"][-1]["value"]) == (1, max(LONG))


def test_samples_are_bounded_and_ranges_cover_every_trial(engine, runs):
    best = runs["long"]["best"]["trial_id"]
    sample = [row[0] for row in engine.rows("SELECT trial_id FROM sampled_trials('big*', 20, keep := ?)", [[best]])]
    assert best in sample
    assert len(set(sample)) == len(sample) in (20, 21)
    ranges = engine.rows("SELECT trials, lowest, highest FROM trial_ranges('big*', 10)")
    assert ranges == [(500, min(part), max(part)) for part in np.array_split(LONG, 10)]
    ((samples,),) = engine.rows("SELECT samples FROM parameter_importance('big*', at_most := 1000)")
    assert 800 < samples < 1200


def test_runs_are_chosen_by_name_prefix_glob_or_id(engine, runs):
    def chosen(pattern):
        ((found, pooled),) = choose(engine, [pattern])
        assert not pooled
        return [run.run for run in found]

    assert chosen("pa") == chosen("pair/*") == chosen("pair") == ["pair/a", "pair/b"]
    assert chosen("one") == chosen(runs["one"]["run_id"]) == ["one"]
    with pytest.raises(NotFoundError, match="did you mean 'noisy'"):
        chosen("nosy")


def test_a_name_that_looks_like_a_glob_is_taken_as_written_first():
    runs = [Run("a", "lr[12]/0", "", None, "x", "sweep"), Run("b", "lr1", "", None, "y", "sweep")]
    assert matching(runs, "lr[12]").runs == runs[:1]
    assert matching(runs, "lr[13]").runs == runs[1:]


@pytest.mark.parametrize(
    "asked", [{"metric": "latncy"}, {"conditions": ["latncy<3"]}, {"pareto": ["latncy:min", "tp"]}]
)
def test_an_unknown_name_lists_near_matches(engine, asked):
    with pytest.raises(NotFoundError, match="did you mean 'latency'"):
        model.build(engine, Question(["noisy"], **asked))


@pytest.mark.parametrize("option", [("--where", "tp"), ("--gpu-price", "H100=nan"), ("--pareto", "tp")])
def test_a_malformed_option_is_wrong_usage(option):
    assert option[0] in cli("report", *option, status=2).stderr


def test_an_empty_store_gives_an_empty_report_and_a_page(store):
    done = cli("report", "--format", "json", "--html", "out/page.html")
    assert json.loads(done.stdout)["runs"] == []
    assert "trajstore ingest" in done.stderr
    assert Path("out/page.html").read_text().startswith("<!doctype html>")


def test_csv_has_a_row_per_run(path):
    done = cli("--store", path, "report", "failed", "odd", "--no-details", "--format", "csv")
    rows = [(row["run"], row["best_value"]) for row in csv.DictReader(io.StringIO(done.stdout))]
    assert rows == [("failed", ""), ("odd", "Infinity")]


def test_compare_matches_trials_by_identity(path, engine):
    done = cli("--store", path, "compare", "pair/a", "pair/b", "--format", "jsonl")
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(row["action"]["x"], row["verdict"], row["change"]) for row in rows] == [
        (0, "gain", 1),
        (3, "regression", None),
        (1, "regression", -1),
        (2, "same", 0),
        (4, "only_first", None),
        (5, "only_second", None),
    ]
    turned = comparison.compare(engine, Question(["pair/*"], direction="minimize"), 1)
    printed = "\n".join(text.comparison_lines(turned))
    assert "Regressions (1 of 2" in printed
    assert re.search(r"2 +1 +-1 +-50.0% +x=1", printed.partition("Regressions (")[0])
    with pytest.raises(NotFoundError, match="two different runs"):
        comparison.compare(engine, Question(["one"]), None)


@pytest.mark.slow
def test_every_report_figure_of_the_corpus_matches(corpus, store):
    trees = sorted(path.parent for path in corpus.glob("cloudai/*/expected.json"))
    for tree in trees:
        store.ingest(tree / "results", config=tree / "config" if (tree / "config").is_dir() else None)
    sources = dict(store.sql("SELECT run_id, source FROM runs").fetchall())
    steps = dict(store.sql("SELECT run_id, list(step ORDER BY position) FROM trials GROUP BY run_id").fetchall())
    with closing(Engine(Path(".trajstore"))) as engine:
        report = model.build(engine, Question(details=False))
        priced = engine.rows(
            "SELECT saved_usd, saved_gpu_hours FROM savings('*', MAP {'h100': 2}) WHERE gpu ~ '.*H100.*'"
        )
    assert {round(usd / hours, 9) for usd, hours in priced if hours} == {2}
    found = {Path(sources[run["run_id"]]).parent: run for run in report["runs"]}
    checked = 0
    for tree in trees:
        for expected in json.loads((tree / "expected.json").read_text())["trajectories"]:
            run = found[tree / expected["dir"]]
            best, savings = run["best"], run["savings"]
            assert run["trials"] == expected["row_count"]
            if expected["best_step"] is not None:  # Version 1.2 has no report.
                assert savings["space_size"] == expected["space_size"]
                assert all(best[name] == expected[f"best_{name}"] for name in ("step", "reward", "action"))
            if not (theirs := expected["report"]):
                assert savings["saved_time_sec"] is None
                continue
            checked += 1
            elapsed = {step["step"]: step["elapsed_sec"] for step in expected["steps"]}
            reused = [elapsed[step["cache_hit_of"]] for step in expected["steps"] if step["cache_hit_of"]]
            assert (savings["cache_hits"], savings["cache_saved_time_sec"]) == (len(reused), sum(reused))
            words, index = theirs.pop("text"), theirs.pop("chart_best_index")
            corrected = re.findall(r"chart_best_index should be (\d+)", " ".join(expected["notes"]))
            assert run["best_so_far"][-1]["position"] == int([index, *corrected][-1])
            assert steps[run["run_id"]][best["position"]] == best["step"]
            ours = savings | {"nnodes": savings["nodes"], "gpu_label": savings["gpu"]}
            assert {name: ours[name] for name in theirs} == approx(theirs)
            printed = str(wording.savings(run))
            assert [word for word in words.values() if word not in printed] == []
    assert checked >= 8


PROBE = """() => {
  const all = (selector) => [...document.querySelectorAll(`main ${selector}`)];
  return {
    titles: all("h2").map((title) => title.textContent),
    undrawn: all(".chart").filter((chart) => !chart.querySelector("svg")).length,
    traces: Object.fromEntries((all(".chart")[0]?.data ?? []).map((trace) => [trace.name, trace.x])),
    firstStep: all(".trials td")[0]?.textContent,
    copy: all(".choice pre").map((code) => code.textContent),
    text: document.body.innerText,
    injected: all(":is(img, i, script)").length,
  };
}"""


@pytest.mark.slow
def test_the_page_draws_every_kind_of_run_in_a_browser(browser, rendered, runs, tmp_path):
    assert len(rendered[1]) < 2_500_000
    seen = {}
    with opened(browser, write(tmp_path / "page.html", rendered[1]).as_uri()) as tab:
        for run in runs.values():
            if not run["run"].startswith(("pair", "flat")):
                go(tab, run["run_id"])
                for _ in range(2 * (run["run"] == "noisy")):
                    tab.locator(".trials").get_by_role("button", name="reward", exact=True).click()
                    drawn(tab)
                tab.wait_for_function("() => !document.querySelector('.chart:not(:has(svg))')")
                seen[run["run"]] = tab.evaluate(PROBE)
    assert [name for name, one in seen.items() if one["undrawn"] or one["injected"]] == []
    noisy, best = seen["noisy"], runs["noisy"]["best"]
    assert {"Parameter effects", "Parallel coordinates", "Pareto front", "Trials"} <= set(noisy["titles"])
    assert (noisy["traces"]["best"], noisy["traces"]["failed"]) == ([best["step"]], [200])
    assert noisy["firstStep"] == str(best["step"])
    assert list(map(json.loads, noisy["copy"])) == [{"tp": 4, "mode": "b"}, best["action"]]
    assert json.loads(seen["one"]["copy"][0]) == {"x": 2**70}
    assert json.loads(seen["hostile<i>"]["copy"][0]) == {HOSTILE: HOSTILE}
    assert "of 5,000 trials" in seen[runs["long"]["run"]]["text"]


@pytest.mark.parametrize(
    ("header", "lines", "options"),
    [
        ("step,action,observation,reward", ["1,{'tp': 1},[2.0],0.5", "2,{'tp': 2},[7.0],9.5"], ()),
        ("tp,score", ["1,0.5", "2,9.5"], ("--reward", "score")),
    ],
    ids=["trajectory", "table"],
)
def test_a_best_trial_whose_line_may_be_cut_short_gets_a_note(header, lines, options):
    path = write("results/trajectory.csv" if not options else "results/table.csv", "\n".join([header, *lines]))
    cli("ingest", path, *options)
    assert "may be cut short" in cli("report").stdout
    assert "may be cut short" not in cli("report", "--direction", "minimize").stdout
    write(path, "e-05\n", "a")
    cli("ingest", path, *options)
    report = cli("report").stdout
    assert re.search(r"Best +\w+ 0.5 ", report)
    assert "may be cut short" not in report
