"""A trajectory as a sequence of exact, immutable entries."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from helpers import column

from trajstore import Store, TrialResult


def add(run, x, reward=1.0, **more):
    return run.append(action={"x": x}, reward=reward, observation=[reward], **more)


def test_it_is_an_ordered_sequence_with_gaps(store):
    run = store.trajectory("a")
    entries = [add(run, step, step=step) for step in (1, 2, 7)]
    assert (len(run), list(run), run[-1], run[1:], run.next_step) == (3, entries, entries[2], entries[1:], 8)
    assert run[0].get(TrialResult) == TrialResult({"x": 1}, 1.0, [1.0])
    with pytest.raises(IndexError):
        run[3]
    with pytest.raises(AttributeError):
        run[0].reward = 2.0


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"step": 0}, ValueError, "at least 1"),
        ({"step": True}, ValueError, "whole number"),
        ({"step": 6.0}, ValueError, "whole number"),
        ({"step": 5}, ValueError, "the last step is 5, got 5"),
        ({"action": [1]}, TypeError, "action must be a mapping"),
        ({"action": {"f": object()}}, TypeError, r"action\['f'\]"),
        ({"reward": "1"}, TypeError, "reward must be a number"),
        ({"status": "good"}, ValueError, "status must be one of"),
        ({"elapsed_s": -1}, ValueError, "duration"),
        ({"colour": 1}, TypeError, "unknown field 'colour'"),
    ],
)
def test_a_refused_trial_leaves_no_trace(store, change, error, message):
    run = store.trajectory("a")
    add(run, 1, step=5)
    with pytest.raises(error, match=message):
        run.append(**{"action": {"x": 2}, "reward": 1.0, "observation": []} | change)
    assert (len(run), run.next_step, len(Store(store.path).trajectory("a"))) == (1, 6, 1)


def test_no_change_by_the_caller_reaches_a_stored_value(store):
    run = store.trajectory("a")
    action, observation, env = {"x": [1]}, {"o": np.array([1, 2])}, {"e": [1]}
    entry = run.append(action=action, reward=1, observation=observation, env_params=env)
    action["x"].append(2), env["e"].append(2), observation["o"].fill(0)
    for given in (entry, run.find({"x": [1]}, env_params={"e": [1]})):
        given.action["x"].append(3), given.env_params["e"].append(3), given.observation["o"].fill(0)
    hit = run.find({"x": [1]}, env_params={"e": [1]})
    assert (hit.action, hit.env_params, hit.observation["o"].tolist()) == ({"x": [1]}, {"e": [1]}, [1, 2])


EXACT = [
    [2**64, -(10**400), 2**53 + 1, 1e22, 1.0, 1, True, "1", None],
    [math.nan, math.inf, -math.inf, -0.0, 5e-324, 10**30],
    {1: "int", "1": "text", (1, 2): "pair", None: 0},
    [b"\xff\0", "\ud800", "\0é\n"],
    np.arange(6, dtype="uint8").reshape(2, 3),
    np.array([0.1, np.nan], dtype="float32"),
    {},
]


def test_values_come_back_exactly(store, state):
    run = store.trajectory("a")
    for value in EXACT:
        run.append(action={"v": value}, reward=math.nan, observation=value)
    run = Store(store.path).trajectory("a")
    for entry, value in zip(run, EXACT, strict=True):
        for found in (entry, pickle.loads(pickle.dumps(run.find({"v": value})))):
            assert repr((found.action, found.observation, found.reward)) == repr(({"v": value}, value, math.nan))


@pytest.mark.many_cases
def test_reopening_resumes_the_entries_the_step_and_the_scope(store, state):
    run = store.trajectory("a", "s", direction="minimize")
    add(run, 1, step=3)
    run.append(action={"x": 2}, status="failed", error="oom")
    store.close()
    run = Store(store.path).trajectory("a")
    add(run, 3)
    assert [(entry.step, entry.status, entry.error) for entry in run] == [
        (3, "ok", None),
        (4, "failed", "oom"),
        (5, "ok", None),
    ]
    assert run.scope == "s"
    with pytest.raises(ValueError, match="has the scope 's', not 't'"):
        store.trajectory("a", "t")
    with pytest.raises(ValueError, match="has the direction 'minimize'"):
        store.trajectory("a", direction="maximize")


def test_two_handles_share_one_run_even_after_close(store):
    first, second = store.trajectory("a"), store.trajectory("a")
    add(first, 1), add(second, 2)
    store.close()
    add(first, 3)
    assert [entry.step for entry in second] == [1, 2, 3]
    assert second.find({"x": 3}).step == 3
    assert column(store, "SELECT step FROM trials ORDER BY position") == [1, 2, 3]


def test_trials_that_are_not_ok_are_never_hits_and_never_best(store):
    run = store.trajectory("a")
    for status in ("failed", "rejected", "pruned"):
        add(run, 1, 9.0, status=status)
    assert run.find({"x": 1}) is None
    add(run, 1, 2.0)
    assert run.find({"x": 1}).step == 4
    assert column(store, "SELECT step FROM best_trials") == [4]


def test_recording_into_a_fresh_store_loads_no_heavy_package():
    code = """if True:
        import sys, trajstore
        for step in (1, 2):
            with trajstore.Store() as store:
                run = store.trajectory("a", "s", iteration_dir="out")
                run.append(step=step, action={"x": 1}, reward=1, observation=[])
                assert run.find({"x": 1}) and not run.find({"x": 2})
                store.cached("s")(lambda x: x)(1)
        print([name for name in ("duckdb", "pyarrow", "typer") if name in sys.modules])
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
