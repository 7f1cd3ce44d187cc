"""Ray Tune's experiments. The tests share a store, but no experiment names."""

import json
import os
from pathlib import Path

import pytest
from helpers import write
from tool_files import read
from watching import changed

from trajstore import Store
from trajstore.ingest import sources
from trajstore.ingest.formats import File
from trajstore.ingest.formats.ray_tune import experiment
from trajstore.ingest.formats.registry import companions, is_result, runs_in
from trajstore.objectives import Objective
from trajstore.watch.scanner import Scanner


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("ray") / "store") as store:
        yield store


def date(second):
    return f"2026-01-01_00-00-{second:02}"


def trial(folder, *results, first=1, start=0, config=None):
    """Append results, one a second."""
    config = config or {"lr": Path(folder).name}
    write(f"{folder}/params.json", json.dumps(config))
    lines = []
    for index, result in enumerate(results):
        usual = {"done": False, "training_iteration": first + index, "trial_id": Path(folder).name, "config": config}
        times = {"timestamp": 1000 + start + index, "date": date(start + index), "iterations_since_restore": index + 1}
        lines.append(json.dumps(usual | times | result) + "\n")
    return write(f"{folder}/result.json", "".join(lines), "a")


def crash(folder, second, cause="RuntimeError: boom"):
    trace = '\x1b[36mray::Func.train()\x1b[39m (pid=1)\n  File "t.py", line 1, in f\n    f()\n    ^^^\n'
    return write(f"{folder}/error.txt", f"Failure # 1 (occurred at {date(second)})\n{trace}{cause}\n", "a")


def save_state(folder, metric, statuses=()):
    """`statuses` has the status of each trial by its result.json."""
    trials = []
    for path, status in dict(statuses).items():
        last = json.loads(path.read_text().splitlines()[-1])
        trials.append([json.dumps({"trial_id": last["trial_id"], "status": status}), json.dumps({"last_result": last})])
    state = {"trial_data": trials, "runner_data": {"_metric": metric}, "stats": {}}
    return write(f"{folder}/experiment_state-{date(0)}.json", json.dumps(state))


def parser(path):
    return runs_in(File(sources.identify(Path(path).absolute())))[0].parser


def outcomes(store, name):
    query = "SELECT run, step, reward, status, error FROM trials WHERE experiment = ? AND NOT interim ORDER BY run"
    return store.sql(query, [name]).fetchall()


def test_the_real_experiment_has_rays_own_answer(shared, corpus):
    folder = corpus / "formats/ray_experiment"
    expected = json.loads((folder / "expected.json").read_text())
    shared.ingest(folder / "week1")
    counts = shared.sql("SELECT trials, failed, best_reward FROM experiments WHERE experiment = 'week1'").fetchall()
    assert counts == [(expected["trials"], expected["failed"], expected["best_reward"])]
    stopped = "SELECT step FROM trials WHERE experiment = 'week1' AND (extra ->> 'stopped_early') = 'true'"
    assert shared.sql(stopped).fetchall() == [(1,)] * 3


@pytest.mark.slow
def test_crashes_that_arrive_late_and_are_then_overcome(shared):
    trial("late/a", {"loss": 0.5}, {"loss": 0.1})
    trial("late/b")
    trial("late/c", {"loss": 0.9}, {"loss": 0.8, "done": True})
    shared.ingest("late")
    crash("late/a", 1)
    crash("late/b", 0, "OSError: HF_TOKEN=hf_madeUpValue123")
    crash("late/d", 0)
    write("late/d/params.json", '{"lr": 4}')
    assert not shared.ingest("late").problems
    a, b, c, d = outcomes(shared, "late")
    assert (a, c) == (("a", 2, 0.1, "failed", "RuntimeError: boom"), ("c", 2, 0.8, "ok", None))
    assert (b[:4], d[:4]) == (("b", 0, None, "failed"), ("d", 0, None, "failed"))
    assert b[4].startswith("OSError") and "madeUp" not in b[4]
    assert shared.sql("SELECT action FROM trials WHERE run = 'd'").fetchall() == [('{"lr":4}',)]
    summary = "SELECT runs, trials, failed, best_reward FROM experiments WHERE experiment = 'late'"
    assert shared.sql(summary).fetchall() == [(4, 4, 3, 0.8)]
    assert shared.sql("SELECT run FROM cache WHERE run IN ('a', 'b', 'c', 'd')").fetchall() == [("c",)]

    trial("late/a", {"loss": 0.05}, first=3, start=9)
    trial("late/b", {"loss": 0.3}, start=9)
    shared.ingest("late")
    assert shared.sql(summary).fetchall() == [(4, 4, 1, 0.05)]
    rows = "SELECT run, step, status FROM trials WHERE run IN ('a', 'b') ORDER BY ALL"
    assert shared.sql(rows).fetchall() == [("a", 1, "ok"), ("a", 2, "ok"), ("a", 3, "ok"), ("b", 1, "ok")]
    curve = "SELECT name, step, value FROM curves WHERE run = 'a' ORDER BY ALL"
    assert shared.sql(curve).fetchall() == [("loss", 1, 0.5), ("loss", 2, 0.1), ("loss", 3, 0.05)]


def test_a_stored_trial_takes_the_experiments_reward_and_doubles_nothing(shared):
    both = {"loss": 0.7, "accuracy": 0.5}
    trial("joint/second", both, both | {"loss": 0.6, "done": True}, start=5)
    shared.ingest("joint")
    assert outcomes(shared, "joint") == [("second", 2, 0.5, "ok", None)]
    trial("joint/the first", {"loss": 0.9}, both, both | {"loss": 0.2, "done": True})
    shared.ingest("joint")
    rows = "SELECT run, step, reward FROM trials WHERE experiment = 'joint' ORDER BY ALL LIMIT 3"
    assert shared.sql(rows).fetchall() == [("second", 1, 0.7), ("second", 2, 0.6), ("the first", 1, 0.9)]
    assert shared.sql("SELECT run FROM cache WHERE run IN ('second', 'the first')").fetchall() == [("the first",)]


def test_a_chosen_reward_holds_for_trials_that_arrive_later(shared, monkeypatch):
    trial("chosen/early", {"loss": 0.5, "ms": 7})
    with monkeypatch.context() as earlier_version:
        earlier_version.setattr("trajstore.ingest.formats.registry.options_folder", lambda _: None)
        shared.ingest("chosen", reward="ms", direction="maximize")
    trial("chosen/later", {"loss": 0.1, "ms": 9}, start=5)
    shared.ingest("chosen")
    assert shared.sql("SELECT runs, best_reward FROM experiments WHERE experiment = 'chosen'").fetchall() == [(2, 9)]


def test_what_other_files_say_of_a_trial_can_change_back(shared):
    trial("back/t", {"loss": 0.5, "ms": 7})
    shared.ingest("back")
    added = [crash("back/t", 5), save_state("back", "ms")]
    assert shared.ingest("back").new_rows == 0
    assert outcomes(shared, "back") == [("t", 1, 7, "failed", "RuntimeError: boom")]
    for path in added:
        path.unlink()
    shared.ingest("back")
    rows = "SELECT attempt, reward, status FROM trials WHERE experiment = 'back'"
    assert shared.sql(rows).fetchall() == [(1, 0.5, "ok")]


@pytest.mark.parametrize(
    ("retry", "crashed_at", "status", "expected"),
    [
        (None, 1, None, "failed"),
        (None, 30, None, "failed"),
        ({"start": 9}, 1, None, "ok"),
        ({"start": 9}, 9, None, "ok"),  # The retry reported within the second of the failure.
        ({"start": 9}, 12, None, "failed"),
        ({"start": 9}, 1, "ERROR", "failed"),  # The worker's clock is ahead of the driver's.
        ({"start": 9}, 12, "TERMINATED", "ok"),
    ],
)
def test_whether_a_failure_was_the_end(retry, crashed_at, status, expected):
    path = trial("e/t", {"loss": 1}, {"loss": 2})
    crash("e/t", crashed_at)
    save_state("e", None, {path: "ERROR"})  # Once the trial has reported again, this is out of date.
    if retry:
        trial("e/t", {"loss": 3}, first=3, **retry)
    if status:
        save_state("e", None, {path: status})
    *earlier, last = read(path)
    assert ({row.status for row in earlier}, last.status) == ({"ok"}, expected)


@pytest.mark.parametrize("name", ["error.txt", f"error_{date(5)}.txt"])
def test_a_failure_survives_a_bad_reward_and_a_torn_line(name):
    path = trial("e/t", {"loss": 1}, {"loss": "diverged"})
    write(path, '{"loss": 0.1, "do', "a")
    write(f"e/t/{name}", "Traceback (most recent call last):\nValueError")
    assert [(row.reward, row.status) for row in read(path)] == [(1, "ok"), (None, "failed"), (None, None)]


def test_only_a_trial_that_was_cut_short_is_marked():
    done = {"loss": 0.1, "done": True}
    paths = [
        trial("e/full", {"loss": 1}, done, config={"epochs": 2}),
        trial("e/cut", done, config={"epochs": 2}),
        trial("e/planned", done, config={"epochs": 1}),
        trial("e/running", {"loss": 1}, config={"epochs": 2}),
    ]
    marks = [(row.extra.get("stopped_early"), row.final, row.status) for row in (read(path)[-1] for path in paths)]
    assert marks == [(None, True, "ok"), (True, False, "ok"), (None, True, "ok"), (None, False, "ok")]


def test_a_trial_whose_last_result_lacks_the_reward_is_ranked_by_its_latest():
    path = trial("e/t", {"loss": 0.4}, {"loss": 0.3}, {"other": 1})
    assert [row.reward for row in read(path)] == [0.4, 0.3, None]
    save_state("e", None, {path: "TERMINATED"})
    assert [row.reward for row in read(path)] == [0.4, 0.3, 0.3]


def test_the_objective_comes_from_the_state_or_else_from_the_first_trial_to_report():
    paths = [trial("e/z", {"train_acc": 1, "val_err": 2}), trial("e/a", {"loss": 1, "val_err": 2, "ms": 3}, start=3)]
    paths.append(trial("e/silent"))

    def objectives():
        assert len({parser(path).note for path in paths[1:]}) == 1
        return {parser(path).objectives for path in paths}

    assert objectives() == {(Objective("val_err", "minimize", assumed=True),)}
    state = save_state("e", "ms")
    assert objectives() == {(Objective("ms", "minimize", assumed=True),)}
    assert state.absolute() in companions(paths[0].absolute())
    assert "no ms among its first metrics" in parser(paths[0]).note
    write(state, state.read_text()[:20])  # Ray is writing it again.
    assert objectives() == {(Objective("ms", "minimize", assumed=True),)}


def test_a_damaged_state_is_named():
    write("e/experiment_state-1.json", '{"trial_data": [')
    assert "experiment_state-1.json is damaged" in parser(trial("e/t", {"loss": 1})).note


def test_unrelated_results_are_kept_apart(tmp_path):
    paths = [
        trial("all/one", {"loss": 1, "trial_id": "aaaaa_00000"}),
        trial("all/two", {"loss": 1, "trial_id": "aaaaa_00001"}, start=1),
        trial("all/other search", {"score": 1, "trial_id": "bbbbb_00000"}, start=2),
        trial("all/other space", {"score": 1}, start=2, config={"depth": 3}),
        trial("all/nested", {"score": 1}, start=2),
        trial("all/nested/t", {"loss": 1}, start=2),
    ]
    whole, nested = str(tmp_path / "all"), str(tmp_path / "all/nested")
    assert [parser(path).experiment for path in paths] == [whole, whole, None, None, None, nested]
    assert [parser(path).direction for path in paths[1:3]] == ["minimize", "maximize"]
    assert not is_result(str(write("build/error.txt", "make: no rule").absolute()))
    assert not is_result(str(write("build/result.json", "").absolute()))


@pytest.mark.parametrize(
    ("name", "content", "step", "action"),
    [
        ("result.json", '{"episode_reward_mean": null, "mean_loss": 2, "done": null, "training_iteration": 3}', 3, {}),
        ("result.json", '{"mean_loss": 2, "training_iteration": 3, "config": {"lr": 1}}', 3, {"lr": 1}),
        ("result.json", '{"mean_loss": 2, "time_total_s": 3, "time_this_iter_s": 3, "_timestamp": 9}', None, {}),
        ("progress.csv", "mean_loss,training_iteration,timestamp,config/lr\n2,3,9,1", 3, {"lr": 1}),
    ],
)
def test_older_and_sparser_files(name, content, step, action):
    path = write(f"e/t/{name}", content + "\n")
    assert is_result(str(path.absolute()))
    (row,) = read(path)
    measured = {name: value for name, value in row.metrics.items() if value is not None}
    assert (row.step, row.reward, row.action, measured) == (step, 2, action, {"mean_loss": 2})


def test_the_events_that_ray_copies_its_results_to_are_left_out():
    trial("e/t", {"loss": 1})
    start = "\x18" + "\0" * 7 + "brain.Event:2" + " " * 100
    events = [write(f"e/t/events.out.tfevents.{len(tag)}", start + tag) for tag in ("ray/tune/loss", "own")]
    assert [is_result(str(path.absolute())) for path in events] == [False, True]


def test_every_printed_tensor_is_a_number():
    (row,) = read(trial("e/t", {"loss": "tensor(0.9000)", "top5": "tensor(0.5, device='cuda:0')", "tag": "0.10"}))
    assert (row.reward, row.metrics) == (0.9, {"loss": 0.9, "top5": 0.5, "tag": "0.10"})


def test_each_trial_of_an_experiment_is_outlined_once(monkeypatch):
    paths = [trial(f"e/t{number}", {"loss": number}) for number in range(60)]
    outlined, outline = [], experiment._outline
    monkeypatch.setattr(experiment, "may_change_unseen", lambda *_: False)
    monkeypatch.setattr(experiment, "_outline", lambda *given: outlined.append(given) or outline(*given))
    assert [read(path)[0].reward for path in paths] == list(range(60))
    assert len(outlined) == 60


@pytest.mark.parametrize("results", [[], [{"loss": 1}]])
def test_the_watcher_notices_a_crash_and_a_state(tmp_path, monkeypatch, results):
    monkeypatch.setattr("trajstore.watch.scanner.may_change_unseen", lambda *_: False)
    path = trial(tmp_path / "e/t", *results)
    scanner = Scanner([tmp_path], tmp_path / "store", pytest.fail, pytest.fail)
    assert (changed(scanner), changed(scanner)) == ([str(path)], [])
    crash("e/t", 5)
    os.utime(path.parent, (1, 1))
    assert changed(scanner) == [str(path)]
    save_state("e", "ms")
    os.utime("e", (1, 1))
    assert changed(scanner) == [str(path)]
