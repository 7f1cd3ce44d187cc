"""Pickled and deep copies record to the same store, and double nothing."""

import copy
import os
import pickle
import runpy
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import cloudpickle
import gymnasium
import pytest
from helpers import PROJECT, column
from pettingzoo.classic.rps import rps

from trajstore import TrajstoreError
from trajstore.integrations.gymnasium import RecordEpisodes, RecordVectorEpisodes
from trajstore.integrations.pettingzoo import RecordAECEpisodes, RecordParallelEpisodes
from trajstore.log import copies


def elsewhere(value):
    """A copy such as another process would get."""
    pickled = cloudpickle.dumps(value)
    copies._by_token.clear()
    return pickle.loads(pickled)


@pytest.fixture(autouse=True)
def _closed():
    yield
    copies._recent.clear()


def add(run, x=0, **more):
    return run.append(action={"x": x}, reward=1.0, observation=[], **more).step


def check_job(store, *arguments):
    script = PROJECT / "tests/support/worker_jobs.py"
    done = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    assert sorted(map(int, Path("calls").read_text().split())) == [*range(8)]
    assert column(store, "SELECT step FROM trials WHERE run = 'trials' ORDER BY position") == [*range(1, 11)]
    for query in ("reward FROM rollouts", "value FROM curves", "seed FROM episodes WHERE steps = 1"):
        assert sorted(column(store, f"SELECT {query}")) == [*range(8)]
    assert column(store, "SELECT count(*) FROM writers WHERE run = 'trials'")[0] <= 3


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_pool_workers_lose_nothing_although_they_are_terminated(store, start):
    check_job(store, start)


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["joblib", "torch"])
def test_other_tools_workers(store, tool):
    pytest.importorskip(tool)
    check_job(store, tool)


@pytest.mark.slow
def test_ray_tasks(store, monkeypatch):
    pytest.importorskip("ray")
    scale_out = runpy.run_path(str(PROJECT / "tests/ingest/test_scale_out.py"))
    for name, value in (scale_out["RAY_ON_LOOPBACK"] | {"HOME": os.getcwd()}).items():
        monkeypatch.setenv(name, value)
    with tempfile.TemporaryDirectory(prefix="ray") as folder:
        command = [sys.executable, "-c", scale_out["RAY_CLUSTER"], folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as head:
            try:
                address = head.stdout.readline().strip()
                assert address.startswith("127.0.0.1:")
                check_job(store, "ray", address)
                head.communicate(timeout=60)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(head.pid, signal.SIGKILL)


@pytest.mark.slow
def test_the_environments_of_a_subproc_vec_env(store):
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    envs = vec_env.SubprocVecEnv([lambda: RecordEpisodes(gymnasium.make("CartPole-v1"), store, "run")] * 2)
    envs.reset()
    for _ in range(50):
        envs.step([0, 1])
    envs.close()
    assert column(store, "SELECT count(*) FROM steps") == [100]


@pytest.mark.parametrize("copied", [copy.deepcopy, elsewhere])
def test_copies_of_a_trajectory_share_its_entries_and_step_numbers(store, copied):
    run = store.trajectory("run", "s", min_samples=2)
    add(run)
    first, second = copied(run), copied(run)
    assert second.find({"x": 0}) is None
    assert [add(first), add(run), add(second), add(first, step=9), add(run)] == [2, 3, 4, 9, 10]
    assert second.find({"x": 0}).step == 1
    for one in (run, first, second):
        assert ([entry.step for entry in one], one.next_step, one.scope) == ([1, 2, 3, 4, 9, 10], 11, "s")
        with pytest.raises(ValueError, match="step"):
            add(one, step=9)


def test_workers_may_give_steps_in_any_order(store):
    run = elsewhere(store.trajectory("run"))
    assert [add(run, step=3), add(run, step=1), add(run)] == [3, 1, 4]


def test_a_process_has_one_copy_however_often_it_is_sent(store):
    pickled = pickle.dumps(store)
    assert pickle.loads(pickled) is copy.deepcopy(store) is store
    copies._by_token.clear()
    assert pickle.loads(pickled) is pickle.loads(pickled) is not store


def test_a_copy_of_a_cached_function_has_the_same_key_and_its_own_captures(store):
    def make(factor):
        calls = 0

        @store.cached("s")
        def scaled(x):
            nonlocal calls
            calls += 1
            return [factor * x, calls]

        return scaled

    double = make(2)
    assert double(5) == elsewhere(double)(5) == double(5) == [10, 1]
    assert elsewhere(make(3))(5) == [15, 1]
    assert [(entry.step, entry.cached) for entry in store.trajectory("scaled@s")] == [
        (1, False), (2, True), (3, True), (4, False)
    ]  # fmt: skip


def test_a_copy_gets_no_result_of_an_object_that_cannot_be_in_a_key(store):
    class Model:
        weight = 1

    model = Model()

    @store.cached("s")
    def weight():
        return model.weight

    with pytest.warns(UserWarning, match="cannot be in a key"):
        assert weight() == 1
        model.weight = 2
        assert elsewhere(weight)() == 2


WRAPPED = {
    "one": (lambda *to: RecordEpisodes(gymnasium.make("CartPole-v1"), *to), 0, 1),
    "vector": (lambda *to: RecordVectorEpisodes(gymnasium.make_vec("CartPole-v1", 2, "sync"), *to), [0, 1], 2),
    "turns": (lambda *to: RecordAECEpisodes(rps.env(), *to), 0, 1),
    "together": (lambda *to: RecordParallelEpisodes(rps.parallel_env(), *to), {"player_0": 0, "player_1": 1}, 1),
}


@pytest.mark.slow
def test_the_episode_in_progress_stays_with_the_original_environment(store):
    expected = []
    for copied in (copy.deepcopy, elsewhere):
        for name, (wrap, action, count) in WRAPPED.items():
            env = wrap(store, run := f"{name} {copied.__name__}")
            env.reset(seed=0)
            env.step(action)
            other = copied(env)
            if name in ("one", "vector"):  # PettingZoo's games are made anew by a copy, and must be reset.
                with pytest.warns(UserWarning, match="copied in the middle of an episode"):
                    other.step(action)
            env.step(action)
            other.reset(seed=1)
            other.step(action)
            other.close()
            expected += [(run, 1), (run, 2)] * count
    assert sorted(store.sql("SELECT run, steps FROM episodes").fetchall()) == sorted(expected)


def test_a_copy_of_a_team_starts_with_a_reset(store):
    team = store.team("run", gymnasium.make("CartPole-v1"), {"roles": {"pilot": {"0": {}}}})
    team.reset()
    other = elsewhere(team)
    with pytest.raises(TrajstoreError, match="reset"):
        other.step("pilot", 0)
    other.reset()
    assert other.step("pilot", 0).reward == team.step("pilot", 0).reward == 1
    assert other.episode.episode_id != team.episode.episode_id


def test_what_cannot_be_copied_says_why(store):
    for copied in (copy.copy, copy.deepcopy, pickle.dumps):
        with pytest.raises(TypeError, match="an episode cannot be pickled or copied"):
            copied(store.episode("run"))
    mirrored = store.trajectory("mirrored", iteration_dir="out")
    assert add(copy.deepcopy(mirrored)) == len(mirrored) == 1
    with pytest.raises(TypeError, match="only one process may write its mirror"):
        pickle.dumps(mirrored)
