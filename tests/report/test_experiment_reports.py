"""Objectives, experiments, tags and curves in the macros, `report`, `compare` and the best configuration."""

import base64
import gzip
import json
import math
import re
import tomllib
from contextlib import closing

import numpy as np
import pytest
from helpers import cli, write
from pytest import approx

from trajstore import Store
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, NotFoundError, QueryError
from trajstore.export.best_config import best_configs
from trajstore.query.runs import select_runs
from trajstore.report import comparison, intervals, model, progress, text
from trajstore.report.question import Question
from trajstore.ui import file

# The first trial has the lowest loss of all on its way, but the second ends best.
LOSSES = {0.1: [0.9, 0.01, 0.7], 0.2: [0.8, 0.5, 0.3], 0.3: [0.6, 0.4], 0.4: [0.2], 0.5: []}
FRONT = [(1.0, 1.0), (2.0, 5.0), (2.0, 5.0), (3.0, 4.0), (4.0, 9.0)]
# For each seed, each worker's episodes as (return, length).
MONITORS = {
    "good": [[[(10, 10), (30, 30), (50, 60)], [(20, 20), (40, 30)]], [[(5, 100), (70, 40), (90, 60)]]],
    "bad": [[[(1, 50), (2, 90), (4, 10), (9, 50)]], [[(3, 75), (5, 75)]]],
}


def write_ray(folder):
    for index, (lr, losses) in enumerate(LOSSES.items()):
        trial = folder / "tune" / f"train_ab12c_{index:05}"
        common = {"config": {"lr": lr, "even": index % 2 == 0}, "trial_id": f"ab12c_{index:05}", "time_this_iter_s": 2}
        rows = [common | {"training_iteration": i, "loss": loss, "done": False} for i, loss in enumerate(losses, 1)]
        if lr <= 0.3:
            rows[-1]["done"] = True
        write(trial / "result.json", "".join(f"{json.dumps(row)}\n" for row in rows))
        write(trial / "params.json", json.dumps(common["config"]))
        if lr > 0.3:
            write(trial / "error.txt", f'Traceback (most recent call last):\n  File "t.py"\nValueError: lr {lr}\n')


def write_study(folder):
    lines = [{"op_code": 0, "worker_id": "w", "study_name": "two", "directions": [1, 2]}]
    for number, values in enumerate(FRONT):
        start = {"op_code": 4, "worker_id": "w", "study_id": 0, "datetime_start": "2026-01-01T00:00:00"}
        end = {"op_code": 6, "worker_id": "w", "trial_id": number, "state": 1, "values": values}
        lines += [start, end | {"datetime_complete": "2026-01-01T00:00:01"}]
    write(folder / "study.log", "".join(f"{json.dumps(line)}\n" for line in lines))


def write_sb3(folder):
    for name, seeds in MONITORS.items():
        for seed, workers in enumerate(seeds):
            for worker, episodes in enumerate(workers):
                rows = "".join(f"{total},{length},{t}\n" for t, (total, length) in enumerate(episodes))
                head = f'#{{"t_start": {seed}.{worker}, "env_id": "{name}"}}\nr,l,t\n'
                write(folder / name / f"seed{seed}" / f"{worker}.monitor.csv", head + rows)
    points = [{"time/total_timesteps": 100 * i, "rollout/ep_rew_mean": value} for i, value in enumerate([1, 7, 4], 1)]
    rows = "".join(",".join(map(str, point.values())) + "\n" for point in points)
    write(folder / "logged/progress.csv", ",".join(points[0]) + "\n" + rows)
    write(folder / "logged/progress.json", "".join(f"{json.dumps(point)}\n" for point in points))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiments")
    for writer in (write_ray, write_study, write_sb3):
        writer(folder / "files")
    with Store(folder / "store") as store:
        store.ingest(folder / "files")
        for name, direction, rewards in [
            ("grid/seed0", "maximize", [1, 5]),
            ("grid/seed1", "maximize", [3, 6]),
            ("up", "maximize", [1, 9]),
            ("down", "minimize", [2, 8]),
        ]:
            run = store.trajectory(name, direction=direction, cache=False)
            for x, reward in enumerate(rewards):
                run.append(action={"x": x}, reward=reward, observation={"latency": 10 - reward, "speed": x})
        for name, last in {
            "a/seed0": 5,
            "a/seed1": 9,
            "a/seed2": 6.5,
            "a/seed3": 8,
            "b/seed0": 1,
            "b/seed1": 2,
        }.items():
            for step, loss in enumerate([20, 0.5, last]):
                store.log(name, {"val_loss": loss, "lr": 0.1}, step=10 * step)
        for step, loss in [(0, 20), (20, 99), (20, 4), (40, 3)]:
            store.log("b/seed2", {"val_loss": loss}, step=step)
        store.log("b/seed3", {"val_loss": 1000}, step=5)
        for seed in range(2):
            run = store.trajectory(f"reused/seed{seed}", "shared")
            run.append(action={"x": 1}, reward=3, observation=[], cached=run.find({"x": 1}) is not None)
        store.log("diverged", {"val_loss": 1}, step=0)
        store.log("diverged", {"val_loss": math.nan}, step=20)
        store.retract("b/seed3", reason="a bad node")
        store.tag("up", experiment="mixed")
        store.tag("down", experiment="mixed")
        store.tag("grid/seed1", driver="570", note="after the \x1b upgrade")
    return folder / "store"


@pytest.fixture(scope="module")
def engine(path):
    with closing(Engine(path)) as opened:
        yield opened


@pytest.fixture(scope="module")
def whole(engine):
    return model.build(engine, Question())


@pytest.fixture(scope="module")
def entries(whole):
    return {entry["experiment"]: entry for entry in whole["experiments"]}


@pytest.fixture(scope="module")
def printed(whole):
    return "\n".join(text.report_lines(whole))


@pytest.mark.slow
def test_a_metric_without_a_direction_goes_by_its_name_and_the_report_says_so(engine):
    report = model.build(engine, Question(["up"], metric="latency", pareto=["latency", "speed:min"]))
    (run,) = report["runs"]
    assert (run["best"]["value"], run["direction"], run["direction_assumed"]) == (1, "minimize", True)
    assert ([row["objectives"] for row in run["pareto"]["front"]], run["pareto"]["assumed"]) == (
        [[1, 1], [9, 0]],
        ["latency"],
    )
    assert "--direction maximize" in run["notes"][0]
    assert "latency:min" in run["notes"][1]


def test_a_study_ranks_by_its_own_directions_and_shows_its_front_with_equal_trials(engine, entries):
    assert [row["step"] for row in entries["two"]["pareto"]["front"]] == [0, 1, 2, 4]
    assert not entries["two"]["direction_assumed"]
    best = "SELECT value FROM top_trials('two', k := 1, metric := ?)"
    assert [engine.rows(best, [name]) for name in ("values_0", "values_1")] == [[(1,)], [(9,)]]
    assert engine.rows("SELECT step FROM pareto_front('two', ['values_0', 'values_1'])") == [(0,), (1,), (4,)]


def test_a_ray_experiment_has_its_trials_last_results_and_its_errors(entries, printed):
    tune = entries["tune"]
    assert (tune["kind"], tune["trials"], tune["counts"]["failed"]) == ("sweep", 5, 2)
    assert [(row["action"]["lr"], row["value"]) for row in tune["top"]] == [(0.2, 0.3), (0.3, 0.4), (0.1, 0.7)]
    assert [row["value"] for row in tune["best_so_far"]] == [0.7, 0.3]
    assert {row["parameter"]: row["samples"] for row in tune["importance"]} == {"lr": 3, "even": 3}
    assert tune["savings"]["observed_runtime_sec"] == 2 * sum(map(len, LOSSES.values()))
    assert [(row["name"], row["points"], row["last"]) for row in tune["curves"]] == [("loss", 3, 0.3)]
    assert all(f"ValueError: lr {lr}" in printed for lr in (0.4, 0.5))
    assert "Of the trials, 1 ended sooner than the longest" in printed
    assert "train_ab12c_00001\n===" not in printed


def test_runs_answer_as_runs_when_they_are_named_as_runs(engine, whole):
    assert engine.rows("SELECT value FROM top_trials('train_*', k := 1) LIMIT 2") == [(0.01,), (0.3,)]
    assert engine.rows("SELECT run, trials FROM trial_counts('grid/*')") == [("grid/seed0", 2), ("grid/seed1", 2)]
    assert engine.rows("SELECT run, trials FROM trial_counts('experiment:gr*')") == [("grid", 4)]
    staged = [run for run in whole["runs"] if run["experiment"] in ("tune", "logged")]
    assert len(staged) == 7
    assert all(run["configurations"] == [] and run["in_experiment"] for run in staged)


def test_every_experiment_has_the_keys_of_a_run(whole, entries, engine):
    assert sorted(entries) == [name for (name,) in engine.rows("SELECT experiment FROM experiments ORDER BY 1")]
    assert len(entries) == len(whole["experiments"])
    assert all(set(whole["runs"][0]) - {"in_experiment"} <= set(entry) for entry in entries.values())


def test_the_seeds_of_a_sweep_are_repeats_and_tags_choose_among_them(engine, entries, printed):
    assert [(row["samples"], row["mean"]) for row in entries["grid"]["configurations"]] == [(2, 5.5), (2, 2)]
    assert "after the \\x1b upgrade (grid/seed1)" in printed
    (entry,) = model.build(engine, Question(tags=["driver=570"]))["experiments"]
    assert (entry["runs"], entry["trials"], entry["tags"]) == (["grid/seed1"], 2, {"driver": "570"})


def test_a_hit_on_another_run_of_the_experiment_is_no_further_sample(entries, whole):
    reused = entries["reused"]
    assert (reused["counts"]["cached"], reused["configurations"][0]["samples"], len(reused["top"])) == (1, 1, 1)
    assert [len(run["top"]) for run in whole["runs"] if run["experiment"] == "reused"] == [1, 1]


def test_runs_that_disagree_on_the_direction_have_no_best_together(engine, entries, printed):
    assert (entries["mixed"]["best"], entries["mixed"]["trials"]) == (None, 4)
    assert "disagree" in entries["mixed"]["notes"][0]
    assert "down\n====" in printed
    with pytest.raises(QueryError, match="disagree"):
        engine.rows("FROM top_trials('mixed')")
    assert engine.rows("SELECT run, value FROM top_trials('mixed', k := 1, goal := 'minimize')") == [("up", 1)]
    with pytest.raises(InvalidValueError, match="disagree"):
        list(best_configs(engine, select_runs(engine, ["mixed"]), ["mixed"]))


def test_an_experiment_exports_one_best_configuration(engine):
    (config,) = best_configs(engine, select_runs(engine, ["tune"]), ["tune"])
    assert tomllib.loads(config.text)["cmd_args"] == {"lr": 0.2, "even": False}
    assert len(list(best_configs(engine, select_runs(engine, ["grid/*"]), ["grid/*"]))) == 2


def test_sweeps_are_compared_as_experiments(engine):
    found = comparison.compare(engine, Question(["grid", "up"]), None)
    assert [(row["verdict"], row["first"], row["second"]) for row in found["runs"][0]["trials"]] == [
        ("gain", 5.5, 9),
        ("regression", 2, 1),
    ]


def test_the_workers_of_a_training_are_one_seed(entries):
    curve = [(point["seeds"], point["mean"]) for point in entries["good"]["learning_curve"]]
    assert curve == [(2, 7.5), (2, 45), (2, 60), (1, 40), (1, 50)]


def test_curves_are_summed_up_over_seeds(entries):
    def figures(name):
        main = entries[name]["curves"][0]
        return [main[key] for key in ("name", "seeds", "points", "last", "best", "best_step")]

    assert figures("a") == ["val_loss", 4, 12, 7.125, 0.5, 10]
    assert figures("b") == ["val_loss", 3, 9, 2, 0.5, 10]
    assert figures("logged") == ["rollout/ep_rew_mean", 1, 3, 4, 7, 200]
    assert figures("diverged") == ["val_loss", 1, 2, approx(math.nan, nan_ok=True), 1, 0]
    assert entries["a"]["curves"][0]["ci_high"] == approx(7.125 + 3.182446 * np.std([5, 9, 6.5, 8], ddof=1) / 2)
    assert (entries["logged"]["kind"], entries["logged"]["best"], entries["logged"]["curves"][0]["ci_low"]) == (
        "curve",
        None,
        None,
    )


def test_a_progress_run_is_reported_by_its_name_as_curves(path):
    printed = cli("--store", path, "report", "logged/progress").stdout
    assert "rollout/ep_rew_mean" in printed
    assert not any(word in printed for word in ("onfiguration", "95%", "Trials"))


def test_the_page_has_an_experiment_once_and_a_line_per_trial_or_seed(engine):
    markup = file.render(engine, Question(["tune", "b"]), every_run=False)[1]
    filed = json.loads(gzip.decompress(base64.b64decode(re.search(r'id="data">(.*?)<', markup)[1])))
    (data,) = (item["data"] for item in filed if item["name"] == "report")
    (tune,), (b,) = data["runs"], data["experiments"]
    assert len(json.loads(tune["points_json"])) == 5
    assert [line["y"] for line in tune["charts"]["lines"][0]] == [losses for losses in LOSSES.values() if losses]
    assert [line["is_best"] for line in tune["charts"]["lines"][0]] == [False, True, False, False]
    assert [line["y"][-1] for line in b["charts"]["lines"][0]] == [1, 2, 3]
    assert b["labels"] == [["Retracted", "1: b/seed3"]]


def test_flat_rows_have_each_curve(whole):
    rows = [(row["curve"], row["last"]) for row in model.rows(whole) if row["experiment"] == "a"]
    assert rows == [("val_loss", 7.125), ("lr", approx(0.1))]


@pytest.mark.parametrize(
    ("freedom", "from_scipy"), [(1, 12.7062047), (1.37, 6.8850732), (4.5, 2.6589123), (5000, 1.9604386)]
)
def test_the_quantile_is_scipys(freedom, from_scipy):
    assert intervals.student_t(freedom) == approx(from_scipy, rel=1e-6)


def test_curves_are_compared_where_all_seeds_have_been_with_welchs_interval(engine):
    found = comparison.compare(engine, Question(["b", "a", "diverged"]), None)
    a, diverged = found["runs"]
    assert (found["metric"], found["direction"], found["at"]) == ("val_loss", "minimize", 20)
    assert (found["baseline"]["values"], found["baseline"]["retracted_runs"]) == ([1, 2, 4], ["b/seed3"])
    # As scipy.stats.ttest_ind([5, 9, 6.5, 8], [1, 2, 4], equal_var=False).confidence_interval() gives it.
    assert [a["difference"][end] for end in ("ci_low", "ci_high")] == approx([1.5544120, 8.0289214])
    assert [row["verdict"] for row in progress.rows(found)] == ["regression", "undecided"]
    assert diverged["final"]["ci_low"] is None


@pytest.mark.parametrize(
    ("by", "at", "mark", "bad", "good"),
    [
        ("steps", None, 150, [3, 5], [50, 80]),
        ("episodes", None, 2, [2, 5], [20, 70]),
        ("steps", 200, 200, [9], [90]),
    ],
)
def test_episodes_are_compared_by_env_steps_or_by_episodes(engine, by, at, mark, bad, good):
    found = comparison.compare(engine, Question(["bad", "good"]), None, by, at)
    assert (found["at"], found["baseline"]["values"], found["runs"][0]["values"]) == (mark, bad, good)
    printed = "\n".join(text.comparison_lines(found))
    assert "No verdict" in printed
    assert ("has one seed" in printed) == ("95%" not in printed) == (len(bad) == 1)


@pytest.mark.parametrize(
    ("asked", "error", "message"),
    [
        (Question(["tune", "good"]), InvalidValueError, "'tune' has trials, 'good' has episodes"),
        (Question(["good", "a"]), InvalidValueError, "neither episodes nor a curve in common"),
        (Question(["a", "b"], metric="val_los"), NotFoundError, "did you mean 'val_loss'"),
        (Question(["a", "b/seed3"]), NotFoundError, "is retracted"),
        (Question(["mixed", "grid"]), InvalidValueError, "disagree"),
    ],
)
def test_what_cannot_be_compared_is_refused(engine, asked, error, message):
    with pytest.raises(error, match=message):
        comparison.compare(engine, asked, None)
