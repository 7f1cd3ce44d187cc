"""The replacement for CloudAI's Trajectory class, on its own."""

import math
from pathlib import Path

import pandas as pd
import pytest
from cloudai_trees import Sweep
from helpers import column

from trajstore import Store
from trajstore.integrations.cloudai import Trajectory


def test_the_class_works_alone_and_writes_both_files(tmp_path):
    trajectory = Trajectory(iteration_dir=tmp_path / "out")
    action, env = {"b.x": 1, "a": "8"}, {"seq": 2048}
    assert trajectory.find(action=action, env_params=env) is None
    row = trajectory.append(
        step=2, action=action, reward=0.5, observation={"z": 1.0, "a": 2.0}, env_params=env, t={"u": 3}
    )
    expected = {"step": 2, "action.b.x": 1, "action.a": "8", "reward": 0.5, "observation.z": 1.0, "observation.a": 2.0}
    assert row == {**expected, "env_params.seq": 2048, "t.u": 3}
    assert (
        trajectory.find(action=action, env_params=env)
        == row
        == trajectory.find(action=action, env_params=env, t={"u": 3})
    )
    assert trajectory.find(action=action, env_params=env, t={"u": 3.0}) is None
    assert trajectory.find(action=action, env_params={}) is None
    assert trajectory.find(action={"b.x": 1}, env_params=env) is None
    assert trajectory.find(action=action | {"a": 8}, env_params=env) is None
    assert len(trajectory) == 1
    assert trajectory.dataframe.to_dict("records") == [row]
    written = pd.read_csv(trajectory.output_path).iloc[0]
    assert (written["step"], written["action"], written["observation"]) == (2, repr(action), "[1.0, 2.0]")
    assert trajectory.metadata_path.read_text() == "step,env_params.seq,t.u\n2,2048,3\n"
    assert column(Store(), "SELECT scope_note FROM runs") == ["it was recorded without a scope"]


def test_a_refused_append_stores_nothing(store):
    trajectory = Trajectory(iteration_dir="out", store=store)
    result = {"action": {"x": 1}, "reward": 1.0, "observation": {"m": 1.0}}
    trajectory.append(step=2, **result, env_params={"a": 1})
    for step, env, message in [(2, "a", "must increase"), (0, "a", "at least 1"), (3, "b", "expected the header")]:
        with pytest.raises(ValueError, match=message):
            trajectory.append(step=step, **result, env_params={env: 1})
    assert len(trajectory) == len(pd.read_csv(trajectory.output_path)) == 1


def test_folders_that_only_end_alike_are_separate_runs(store):
    first, second = (Trajectory(iteration_dir=Path(top, "sweep/case/0"), store=store) for top in "ab")
    first.append(step=1, action={"x": 1}, reward=1.0, observation={"m": 1.0}, env_params={})
    assert (len(second), second.find(action={"x": 1}, env_params={})) == (0, None)
    assert not first.metadata_path.exists()
    store.ingest("a")
    assert column(store, "SELECT count(*) FROM trials") == [1]


def test_a_dataframe_seeds_memory_only(store):
    row = {"step": 4, "action.x": 1, "reward": 0.5, "observation.m": 2.0}
    trajectory = Trajectory(iteration_dir="out", dataframe=pd.DataFrame([row], dtype=object), store=store)
    assert (len(trajectory), trajectory.find(action={"x": 1})) == (1, row)
    assert not trajectory.output_path.exists()
    with pytest.raises(ValueError, match="must increase"):
        trajectory.append(step=4, action={"x": 2}, reward=1.0, observation={"m": 1.0})


def test_a_hit_from_an_ingested_row_has_named_metrics(store):
    sweep = Sweep("results", metrics=("ttft", "tpot")).add({"tp": 2}, math.nan, [3.0, 4.0], env={"seq": "8"})
    store.ingest(sweep.root)
    trajectory = Trajectory(iteration_dir="out", store=store, scope=column(store, "SELECT scope FROM runs")[0])
    hit = trajectory.find(action={"tp": 2}, env_params={"seq": "8"})
    assert (hit["step"], hit["observation.ttft"], hit["observation.tpot"]) == (1, 3.0, 4.0)
    assert math.isnan(hit["reward"])
