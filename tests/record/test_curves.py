"""Store.log, and the view curves."""

import math
import os

import numpy as np
import pytest
from helpers import cli, column

from trajstore import Store, TrajstoreError

POINTS = "SELECT name, step, value FROM curves ORDER BY name, step, time"


def test_any_step_several_calls_and_any_scalar(store):
    store.log("train", {"loss": np.float32(0.5), "eval": {"acc": np.array([1]), "none": None}}, step=np.int64(7))
    store.log("train", {"loss": 2}, step=0)
    store.log("train", {"lr": math.inf, "loss": True}, step=7.0)
    store.log("train", {"loss": 0.25})
    expected = [("eval/acc", 7, 1), ("loss", 0, 2), ("loss", 7, 0.5), ("loss", 7, 1), ("loss", 8, 0.25)]
    assert store.sql(POINTS).fetchall() == [*expected, ("lr", 7, math.inf)]
    assert store.sql("SELECT run, kind, state FROM runs").fetchall() == [("train", "curve", "running")]
    assert column(store, "SELECT count(*) FROM trials") == [0]
    assert cli("show", "train").stdout.splitlines()[-2].split() == ["loss", "4", "0", "8", "0.25", "0.25", "2.0"]
    assert [line.split(",")[3:6] for line in cli("export", "train").stdout.splitlines()[1:3]] == [
        ["eval/acc", "7", "1.0"],
        ["loss", "0", "2.0"],
    ]
    with Store(store.path) as resumed:
        resumed.log("train", {"z": math.nan})
    assert column(store, "SELECT step FROM curves WHERE isnan(value)") == [9]


def test_a_refused_call_stores_nothing(store):
    for values, step, cause in [
        ({"a": 1, "b": "2"}, 0, "b must be one number, got str"),
        ({"a": np.zeros(2)}, 0, r"ndarray of shape \(2,\)"),
        ({"a": 1}, -1, "step must be from 0"),
        ({"a": 1}, 0.5, "whole number"),
        ({"a/b": 1, "a": {"b": 2, "c": None}}, 0, "the same name"),
        ({1: 1}, 0, "name must be text"),
        (0.5, 0, "mapping"),
    ]:
        with pytest.raises(TrajstoreError, match=cause):
            store.log("train", values, step)
    assert store.sql(POINTS).fetchall() == store.sql("FROM runs").fetchall() == []


def test_logging_settles_nothing_about_the_run(store):
    store.log("search", {"gpu_memory": 1}, 0)
    store.log("play", {"epsilon": 1}, 0)
    store.flush()
    store.trajectory("search", "shared", direction="minimize").append(action={"x": 1}, reward=1.0, observation=[])
    store.episode("play", 0).step(action=1, reward=1.0)
    found = store.sql("SELECT run, kind, direction, scope = 'shared' FROM runs ORDER BY run").fetchall()
    assert found == [("play", "episodes", "maximize", False), ("search", "sweep", "minimize", True)]
    assert column(store, "SELECT run FROM curves ORDER BY run") == ["play", "search"]


def test_a_forked_child_and_a_retried_write_double_nothing(store, monkeypatch):
    store.log("train", {"loss": 1}, 0)
    if (child := os.fork()) == 0:
        store.log("train", {"loss": 2}, 1)
        store.flush()
        os._exit(0)
    os.waitpid(child, 0)
    store.flush()
    with monkeypatch.context() as patch:
        patch.setattr(store._engine.disk, "sync", lambda _: os.fsync(999))
        store.log("train", {"loss": 3}, 2)
        with pytest.raises(TrajstoreError, match="calls of log are only in memory"):
            store.flush()
    assert column(store, "SELECT value FROM curves ORDER BY step") == [1, 2, 3]
