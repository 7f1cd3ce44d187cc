"""MLflow's folder mlruns, and its SQLite store."""

import json
import sqlite3
import time
from contextlib import closing

import pytest
from helpers import column, write
from tracker_files import mlflow_run, rows_of, runs_of
from watching import changed

from trajstore import Store
from trajstore.errors import InvalidValueError
from trajstore.watch.scanner import Scanner


def database(path, stage="active"):
    with closing(sqlite3.connect(write(path, b""))) as connection:
        connection.executescript(f"""
            CREATE TABLE experiments (experiment_id, name, lifecycle_stage);
            CREATE TABLE runs (run_uuid, name, status, start_time, end_time, lifecycle_stage, experiment_id);
            CREATE TABLE metrics (key, value, timestamp, run_uuid, step, is_nan);
            CREATE TABLE params (key, value, run_uuid);
            CREATE TABLE tags (key, value, run_uuid);
            INSERT INTO experiments VALUES (1, 'in sql', 'active'), (2, 'gone', 'deleted');
            INSERT INTO runs VALUES ('a', 'first', 'FINISHED', 1000, 2000, '{stage}', 1),
                ('b', 'deleted', 'FINISHED', 1000, 2000, 'deleted', 1), ('c', 'gone', 'FAILED', 1, 2, 'active', 2);
            INSERT INTO metrics VALUES ('loss', 0.5, 9, 'a', 0, 0), ('loss', 0.25, 8, 'a', 1, 0),
                ('x', 0, 8, 'a', 0, 1), ('val_acc', 1, 8, 'b', 0, 0);
            INSERT INTO params VALUES ('lr', '0.1', 'a');
        """)
    return path


@pytest.mark.slow
def test_an_experiment_from_its_start_to_another_reward(tmp_path):
    root = tmp_path / "mlruns"
    for name, loss, status in (("good", 2, 3), ("poor", 3, 3), ("failed", 0, 4), ("killed", 0, 5), ("going", 1, 1)):
        mlflow_run(root / "1", name, {"val/loss": [9, loss], "acc": [loss]}, {"lr": f"0.{loss}"}, status=status)
    mlflow_run(root / "1", "early", {"acc": [0]})
    mlflow_run(root / "1", "deleted", {"val/loss": [0], "val/acc": [1]}, stage="deleted")
    mlflow_run(root / ".trash/2", "trashed", {"val/loss": [0]})
    write(root / "1/good/tags/team", "vision")
    write(root / "1/models/m-1/meta.yaml", "experiment_id: '1'\nmodel_id: m-1\nsource_run_id: id-good\nstatus: 2\n")
    write(root / "models/m/version-1/meta.yaml", "name: m\nrun_id: id-good\nstatus: READY\n")
    totals = "SELECT experiment, runs, trials, failed, best_reward FROM experiments"
    with Store(tmp_path / "store") as store:
        summary = store.ingest(root)
        assert summary.problems == []
        assert any("val/loss is taken as the reward, to minimize" in note.message for note in summary.warnings)
        assert store.sql(totals).fetchall() == [("sweep 1", 6, 6, 2, 2)]
        assert column(store, "SELECT DISTINCT objectives ->> '$[0].name' FROM runs") == ["val/loss"]
        assert json.loads(*column(store, "SELECT tags FROM runs WHERE run = 'good'")) == {"team": "vision"}
        assert column(store, "SELECT elapsed_s FROM trials WHERE run = 'good'") == [5]

        mlflow_run(root / "1", "going", {"val/loss": [9, 1, 0.5]})
        store.ingest(root)
        assert store.sql(totals).fetchall() == [("sweep 1", 6, 6, 2, 0.5)]
        for reward, best in (("acc", 3), ("val/loss", 0.5), ("acc", 3)):
            store.ingest(root, reward=reward)
            assert store.sql(totals).fetchall() == [("sweep 1", 6, 6, 2, best)]
        history = "SELECT value FROM curves WHERE run = 'going' AND name = 'val/loss' ORDER BY step"
        assert column(store, history) == [9, 1, 0.5]


@pytest.mark.slow
def test_later_runs_renaming_deleting_and_restoring(tmp_path):
    root = tmp_path / "mlruns"
    for name, value in (("a", 1), ("b", 2)):
        mlflow_run(root / "1", name, {"x/m": [value], "y/m": [0], "loss": [7]}, status=1 if name == "a" else 3)
    mlflow_run(root / "2", "other", {"x/m": [0]})
    best = "SELECT experiment, best_reward FROM experiments WHERE best_reward IS NOT NULL"
    with Store(tmp_path / "store") as store:
        store.ingest(root, reward="x/m")
        mlflow_run(root / "1", "b", {}, stage="deleted")
        mlflow_run(root / "1", "later", {"x/m": [1.5], "loss": [7]})
        write(root / "1/meta.yaml", "name: team/sweep\n")
        (root / ".trash").mkdir()
        (root / "2").rename(root / ".trash/2")
        store.ingest(root)
        assert store.sql(best).fetchall() == [("team/sweep", 1.5)]
        mlflow_run(root / "1", "b", {})
        write(root / "1/a/metrics/x/m", "1710000000009 5 1\n", "a")
        store.ingest(root)
        assert store.sql(best).fetchall() == [("team/sweep", 2)]
        assert column(store, "SELECT reward FROM trials WHERE run = 'a'") == [5]


def test_the_watcher_follows_a_metric_that_began_later(tmp_path):
    path = mlflow_run(tmp_path / "mlruns/1", "a", {"loss": [1]}, status=1)
    scanner = Scanner([tmp_path / "mlruns"], tmp_path / "store", print, print)
    for name in ("loss", "val/acc", "val/acc"):
        write(path.parent / "metrics" / name, "1710000000009 5 1\n", "a")
        time.sleep(0.05)  # A file that has only just changed is looked at again in any case.
        assert changed(scanner) == [str(path)]


def test_parameters_are_typed_only_where_that_is_safe(tmp_path):
    typed = {"1e-05": 1e-5, "3e-4": 3e-4, "-3": -3, "0.5\n": 0.5, "True": True, "None": None, "(1, 'a')": [1, "a"]}
    texts = ["52e1907", "1e5", "1.10", "007", "1_000", "adam", "[1, 2", "", "'a'"]
    wanted = typed | dict(zip(texts, texts, strict=True))
    params = {f"opt/p{index}": text for index, text in enumerate(wanted)} | {"python_version": "3.11", "grid": "4"}
    [row], _ = rows_of(runs_of(mlflow_run(tmp_path, "a", {}, params))[0])
    assert row["action"] == dict(zip(params, [*wanted.values(), "3.11", 4], strict=True))


def test_the_latest_value_is_that_of_the_last_step_and_then_of_the_last_time(tmp_path):
    metrics = {
        "a": "1 1.0 5\n2 2.0 4\n",
        "b": "2 1.0 0\n1 2.0 0\n",
        "c": "1 2.0\n1 1.0\n",
        "d": "1 1 7 set 0a\n2 2 0\n",
    }
    trial, curves = runs_of(mlflow_run(tmp_path, "a", metrics))
    assert rows_of(trial)[0][0]["observation"] == {"a": 1, "b": 1, "c": 2, "d": 1}
    assert len(rows_of(curves)[0]) == 8
    assert "has no known reward among its metrics (a, b, c, d); --reward" in trial.parser.note


@pytest.mark.parametrize(
    ("names", "reward"),
    [
        (["train_accuracy", "loss", "test_acc", "val_loss"], "val_loss"),
        (["eval_loss", "eval_accuracy", "eval_runtime"], "eval_accuracy"),
        (["training_score", "rmse", "rmse_std"], "rmse"),
        (["bleu", "system/cpu_utilization_percentage"], "bleu"),
    ],
)
def test_the_assumed_reward(tmp_path, names, reward):
    trial, _ = runs_of(mlflow_run(tmp_path, "a", {name: [1] for name in names}))
    assert trial.parser.objectives[0].name == reward


def test_damage_is_named(tmp_path):
    rows, bad = rows_of(runs_of(mlflow_run(tmp_path, "a", {"acc": "1 0.5 0\n2 tensor(1) 1\n"}))[1])
    assert len(rows) == 1
    assert bad == [(2, "metrics/acc, line 2: expected time, value and step, found '2 tensor(1) 1'")]
    with pytest.raises(InvalidValueError, match="status: expected one of MLflow's, found '9'"):
        runs_of(mlflow_run(tmp_path, "b", {}, status=9))
    meta = mlflow_run(tmp_path, "c", {})
    with pytest.raises(InvalidValueError, match="lacks its id"):
        runs_of(write(meta, meta.read_text().replace("id-c", "null")))


def test_the_sqlite_store(tmp_path):
    trial, curves = runs_of(database(tmp_path / "mlflow.db"))[:2]
    [row], _ = rows_of(trial)
    assert (trial.source.run, row["action"], row["reward"]) == ("first", {"lr": 0.1}, 0.25)
    assert repr(row["observation"]) == "{'loss': 0.25, 'x': nan}"
    assert trial.parser.experiment.endswith("/in sql")
    assert len(rows_of(curves)[0]) == 3
