"""Withdrawing trials and runs."""

import pytest
from helpers import HEADER, cli, column, row, write

from trajstore import TrajstoreError


def add(run, x, reward):
    return run.append(action={"x": x}, reward=reward, observation=[])


def test_a_running_process_sees_a_retraction_and_its_undo_at_once(store):
    run = store.trajectory("a")
    add(run, 1, 9.0), add(run, 1, 2.0)
    assert add(run, 1, run.find({"x": 1}).reward).cached
    assert cli("retract", "a", "--step", 1, "--reason", "bad node").stdout == "retracted step 1 of a\n"
    assert run.find({"x": 1}).reward == 2.0
    assert column(store, "SELECT step FROM best_trials") == [2]  # Not the cached repeat of step 1 either.
    assert cli("retract", "a", "--step", 1, "--undo").stdout == "restored step 1 of a\n"
    assert run.find({"x": 1}).reward == 9.0
    history = store.sql("SELECT undo, reason FROM retractions ORDER BY made_at").fetchall()
    assert history == [(False, "bad node"), (True, None)]


def test_a_retracted_run_gives_no_hit_even_from_later_trials(store):
    run = store.trajectory("a")
    add(run, 1, 1.0)
    store.retract("a", reason="wrong driver")
    assert run.find({"x": 1}) is None
    add(run, 2, 2.0)
    assert run.find({"x": 2}) is None
    assert column(store, "SELECT retracted FROM trials") == [True, True]
    with pytest.raises(TrajstoreError, match="restored as a whole"):
        store.retract("a", 1, undo=True)
    store.retract("a", undo=True)
    assert run.find({"x": 2}).step == 2


def test_a_target_is_never_guessed(store):
    store.ingest(write("sweep/trajectory.csv", HEADER + row(1) + row(1, 5.0)))
    for run, step, message in (("swe", None, "no run is named"), ("sweep", 2, "no step 2"), ("sweep", 1, "2 times")):
        with pytest.raises(TrajstoreError, match=message):
            store.retract(run, step, reason="why")
    assert "say why" in cli("retract", "sweep", status=2).stderr
    store.retract("sweep", trial_id=column(store, "SELECT trial_id FROM best_trials")[0], reason="why")
    assert column(store, "SELECT reward FROM best_trials") == [1.0]
