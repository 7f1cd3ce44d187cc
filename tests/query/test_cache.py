"""What is a hit, and which one."""

import math
import random
import shutil
import time
from dataclasses import make_dataclass
from datetime import timedelta

import numpy as np
import pytest
from cloudai_trees import Sweep
from helpers import HEADER, column, row, write

from trajstore import Store, identity, values
from trajstore.record.trial_values import STATUSES


def add(run, x, reward=1.0, **more):
    return run.append(action={"x": x}, reward=reward, observation=[reward], **more)


def test_only_an_equal_identity_in_the_scope_hits(store, state):
    store.trajectory("a", "s").append(action={"x": 1, "y": [0.0, math.nan]}, reward=1, observation=[])
    run, y = store.trajectory("b", "s"), [0.0, math.nan]
    assert run.find({"y": (-0.0, math.nan), "x": np.int64(1)}, env_params={}).run == "a"
    others = [{"x": 1.0, "y": y}, {"x": True, "y": y}, {"x": "1", "y": y}, {"x": 1, "y": y[::-1]}, {"x": 1}, {}]
    assert run.find_many(others) == [None] * 6
    assert run.find({"x": 1, "y": y}, env_params={"e": None}) is None
    assert run.find({"x": 1}, env_params={"y": y}) is None
    assert store.trajectory("c", "t").find({"x": 1, "y": y}) is None
    assert store.trajectory("d").find({"x": 1, "y": y}) is None


@pytest.mark.parametrize(
    "action", [{"a": -0.0}, {"a": -math.nan}, {"a": 2**64}, {1: 2}, {"\ud800": 1}, {"é": 1, "z": 2}]
)
def test_the_shortcut_for_flat_actions_gives_the_same_digest(action):
    assert identity.digest_if_flat(action) in (None, identity.digest(values.plain(action)))


def test_a_trial_has_one_identity_from_csv_jsonl_and_python(store, tmp_path):
    action, env = {"tp": 4, "lr": 1e-05, "name": "é'\"", "on": True, "big": 2**62}, {"seq": 2048}
    for generation in ("legacy", "pr-csv", "pr-jsonl", "merged"):
        store.ingest(Sweep(tmp_path / "results", generation, scenario=generation).add(action, 0.5, env=env).root)
    (scope,) = column(store, "SELECT DISTINCT scope FROM runs")
    run = store.trajectory("live", scope)
    entry = run.append(action=action, reward=0.7, observation=[], env_params=env)
    assert column(store, "SELECT DISTINCT identity FROM trials") == [entry.identity]
    assert [sample.reward for sample in run.samples(action, env_params=env)] == [0.5, 0.5, 0.5, 0.5, 0.7]
    hit = run.find(action, env_params=env)
    assert (hit.action, hit.env_params, hit.observation) == (action, env, [0.5])


def test_an_ingested_row_hits_once_its_job_is_known_to_have_completed(store, tmp_path):
    sweep = (
        Sweep(tmp_path / "results").add({"x": 1}, 1.0).add({"x": 2}, 2.0, state="FAILED").add({"x": 3}, 3.0, state=None)
    )
    store.ingest(sweep.root)
    run = store.trajectory("live", column(store, "SELECT scope FROM runs")[0])
    assert [hit and hit.step for hit in run.find_many([{"x": 1}, {"x": 2}, {"x": 3}])] == [1, None, None]
    (sweep.folder / "3" / "slurm-job.toml").write_text((sweep.folder / "1" / "slurm-job.toml").read_text())
    Store(store.path).ingest(sweep.root)
    assert run.find({"x": 3}).reward == 3.0


def test_min_samples_counts_measurements_and_not_cached_repeats(store, state):
    run = store.trajectory("a", min_samples=2)
    add(run, 1, 1.0)
    assert run.find({"x": 1}) is None
    assert run.find({"x": 1}, min_samples=1).reward == 1.0
    assert add(run, 1, 1.0).cached
    assert run.find({"x": 1}) is None
    assert not add(run, 1, 1.0).cached  # After a miss, an equal result is a new measurement.
    assert run.find({"x": 1}).step == 1
    assert [sample.step for sample in run.samples({"x": 1})] == [1, 3]


def test_every_repeat_of_a_hit_is_cached_whichever_handle_appends_it(store):
    run, other = store.trajectory("a"), store.trajectory("a")
    add(run, 1)
    run.find_many([{"x": 1}] * 3)
    assert [add(run, 1).cached, add(run, 1).cached, add(other, 1).cached] == [True, True, True]
    assert [add(run, 1, 2.0).cached, add(run, 1, cached=False).cached] == [False, False]


def test_find_many_takes_one_dataclass_as_the_env_params_of_all(store):
    run, env = store.trajectory("a"), make_dataclass("Env", ["seq"])(8)
    entry = add(run, 1, env_params=env)
    assert run.find_many([{"x": 1}, {"x": 2}], env_params=env) == [entry, None]


def test_max_age_passes_over_old_samples(store, state, monkeypatch):
    run, now = store.trajectory("a"), time.time_ns()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: now - 7200 * 10**9)
        add(run, 1, 1.0)
    assert run.find({"x": 1}, max_age=3600) is None
    add(run, 1, 2.0)
    assert run.find({"x": 1}).reward == 1.0
    assert run.find({"x": 1}, max_age=timedelta(hours=1)).reward == 2.0
    assert run.find({"x": 1}, max_age=3600, min_samples=2) is None


def test_a_hit_from_memory_does_not_outlive_a_retraction(store, monkeypatch):
    for module in ("query.cache.follower", "record.retraction"):
        monkeypatch.setattr(f"trajstore.{module}.LEASE_NS", 10**9)  # Longer than the retraction's own queries take.
    run = store.trajectory("a")
    add(run, 1)
    store.sql("FROM trials")
    assert run.find({"x": 1}).step == 1
    store.retract("a", reason="bad node")
    assert run.find({"x": 1}) is None


@pytest.mark.parametrize("step", [1, None])
def test_a_retraction_holds_for_a_trial_that_arrives_after_it(store, step):
    """As during a merge, or when another host's segment is slow to show."""
    with Store("elsewhere") as elsewhere:
        add(elsewhere.trajectory("a", "s"), 1)
        elsewhere.close()
        recorded = set((elsewhere.path / "log").iterdir())
        elsewhere.retract("a", step, reason="bad node")
    run = store.trajectory("b", "s")
    for segments in (set((elsewhere.path / "log").iterdir()) - recorded, recorded):
        for segment in segments:
            shutil.copy(segment, store.path / "log")
        assert run.find({"x": 1}) is None
    assert column(store, "SELECT retracted FROM trials") == [True]


def test_a_large_scope_finds_each_of_its_trials_and_no_other(store):
    store.ingest(write("sweep/trajectory.csv", HEADER + "".join(map(row, range(1, 3001)))))
    run = store.trajectory("live", column(store, "SELECT scope FROM runs")[0])
    hits = run.find_many({"x": x} for x in range(1, 6001))
    assert [hit and hit.step for hit in hits] == [*range(1, 3001), *[None] * 3000]


def test_the_cache_can_be_turned_off(store, monkeypatch):
    add(store.trajectory("a"), 1)
    assert store.trajectory("a", cache=False).find({"x": 1}) is None
    monkeypatch.setenv("TRAJSTORE_CACHE", "off")
    assert store.trajectory("a").find_many([{"x": 1}]) == [None]
    monkeypatch.setenv("TRAJSTORE_CACHE", "maybe")
    with pytest.raises(ValueError, match="on or off"):
        store.trajectory("a")


@pytest.mark.many_cases
def test_python_answers_as_the_cache_view_does(store, state):
    """Two stores stand for two processes. With a small log there are no retractions, which would end that state."""
    chance, stores = random.Random(state), [store, Store(store.path)]
    runs = [stores[number % 2].trajectory(f"run{number}", f"scope{number // 2}") for number in range(4)]
    actions, withdrawn = [{"x": x} for x in (1, 1.0, True, "1", None, [1])], []
    for round_number in range(3):
        for _ in range(16):
            run, action = chance.choice(runs), chance.choice(actions)
            hit = run.find(action) if state != "memo" and chance.random() < 0.3 else None
            status = "ok" if hit else chance.choice(["ok", "ok", "failed"])
            run.append(action=action, reward=hit.reward if hit else chance.random(), observation=[], status=status)
        query = "SELECT scope, identity, trial_id, reward, samples FROM cache"
        view = store.sql(query).fetchall()
        for pair in (runs[::2], runs[1::2]):
            answers = [
                (run.scope, hit.identity, hit.trial_id, hit.reward, len(run.samples(action)))
                for run in pair
                for action in actions
                if (hit := run.find(action))
            ]
            assert view and sorted(answers) == sorted(view)
        if state != "small log" and round_number < 2:
            withdrawn.append(next(filter(None, chance.choice(runs).find_many(actions))))
            store.retract(withdrawn[-1].run, withdrawn[-1].step if round_number else None, reason="bad node")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.many_cases
def test_the_log_tail_and_sql_apply_the_same_cache_rule(store, seed):
    """A lookup judges new trials in Python, to stay fast. It must reuse exactly those that internal.reusable lists."""
    chance = random.Random(seed)
    runs = [store.trajectory(f"run{number}", "s") for number in range(4)]
    for run, cache_only in zip(runs, (False, True), strict=False):
        add(run, 0)
        store.retract(run.name, reason="early", cache_only=cache_only)
    assert runs[3].samples({"x": 0}) == []  # From here on, the trials are in the tail.
    for _ in range(60):
        how = {"status": chance.choice(STATUSES), "cached": chance.random() < 0.2} if chance.random() < 0.5 else {}
        add(chance.choice(runs), chance.randrange(5), **how, _event={"settled": chance.random() < 0.8})
    from_tail = [entry.trial_id for x in range(5) for entry in runs[3].samples({"x": x})]
    query = "SELECT internal.trial_id(trial) FROM internal.reusable ORDER BY action::VARCHAR, trial_order"
    assert from_tail == column(store, query) != []
