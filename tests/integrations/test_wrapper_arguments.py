"""The wrappers declare their run as `Store.episode` does, and take rewards of shape (1,)."""

import json

import gymnasium
import numpy as np
import pytest
from helpers import PROJECT
from pettingzoo.classic.rps import rps

from trajstore import Store, TrajstoreError
from trajstore.integrations.gymnasium import RecordEpisodes, RecordVectorEpisodes
from trajstore.integrations.pettingzoo import RecordAECEpisodes, RecordParallelEpisodes


def single(store, run, shaped, **declared):
    env = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: shaped())
    env = RecordEpisodes(env, store, run, **declared)
    return env, lambda: env.step(0)


def vector(store, run, shaped, **declared):
    env = gymnasium.make_vec("CartPole-v1", 2)
    env = gymnasium.wrappers.vector.TransformReward(env, lambda rewards: np.stack([shaped(), shaped()]))
    env = RecordVectorEpisodes(env, store, run, **declared)
    return env, lambda: env.step(np.zeros(2, int))


def parallel(store, run, shaped, **declared):
    inner = rps.parallel_env()
    step = inner.step

    def reshaped(actions):
        observations, rewards, *rest = step(actions)
        return observations, dict.fromkeys(rewards, shaped()), *rest

    inner.step = reshaped
    env = RecordParallelEpisodes(inner, store, run, **declared)
    return env, lambda: env.step(dict.fromkeys(env.agents, 0))


def in_turns(store, run, shaped, **declared):
    inner = rps.raw_env()
    step = inner.step

    def reshaped(action):
        step(action)
        inner.rewards = dict.fromkeys(inner.rewards, shaped())

    inner.step = reshaped
    env = RecordAECEpisodes(inner, store, run, **declared)
    return env, lambda: env.step(0)


WRAPPERS = [single, vector, parallel, in_turns]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("shared")) as store:
        store.components.register(PROJECT / "examples/agent/agentos.ini")
        yield store


def rewards_of(store, run):
    query = "SELECT DISTINCT reward FROM steps JOIN episodes USING (episode_id) WHERE run = ?"
    return [reward for (reward,) in store.sql(query, [run])]


def test_every_wrapper_declares_its_run_and_takes_a_reward_of_one_element(shared):
    for make in WRAPPERS:
        settings = {"lr": 0.1}
        env, step = make(shared, make.__name__, lambda: np.array([2.5], "f4"), agent="agent", hyperparameters=settings)
        settings["lr"] = "changed after the call"
        for _ in range(2):
            env.reset(seed=0)
            step()
    declared = shared.sql("SELECT run, agent, hyperparameters FROM agent_runs").fetchall()
    assert {run: (agent, json.loads(text)) for run, agent, text in declared} == {
        make.__name__: ("agent", {"lr": 0.1}) for make in WRAPPERS
    }
    assert [rewards_of(shared, make.__name__) for make in WRAPPERS] == [[2.5]] * 4
    env, _ = single(shared, "single", float, agent="agent", hyperparameters={"lr": 0.2})
    for _ in range(2):
        with pytest.raises(TrajstoreError, match="has the hyperparameters"):
            env.reset()


@pytest.mark.parametrize("make", WRAPPERS)
@pytest.mark.parametrize("shape", [(2,), (1, 1), (0,)])
def test_a_wrapper_refuses_a_reward_of_another_shape(shared, make, shape):
    env, step = make(shared, "refused", lambda: np.ones(shape))
    env.reset()
    with pytest.raises(TrajstoreError, match=r"reward must be a number or have the shape \(1,\), got ndarray of shape"):
        step()


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_an_episode_takes_arrays_and_tensors_of_one_element(shared, library):
    module = pytest.importorskip(library)
    episode = shared.episode(library, 0)
    for reward in (module.asarray([1.5]), module.asarray(1.5), module.asarray([3]) / 2):
        episode.step(action=0, reward=reward)
    with pytest.raises(TrajstoreError, match=r"of shape \(2,\)"):
        episode.step(action=0, reward=module.asarray([1.0, 2.0]))
    assert (episode.steps, rewards_of(shared, library)) == (3, [1.5])


@pytest.mark.parametrize("make", WRAPPERS)
def test_a_wrapper_refuses_metadata_that_is_no_mapping(shared, make):
    with pytest.raises(TrajstoreError, match="metadata must be a mapping, got list"):
        make(shared, "refused", float, metadata=["seed"])
