"""The wrappers and the Minari export, on the real libraries."""

import importlib
from collections import defaultdict

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import RecordEpisodeStatistics
from helpers import cli
from pettingzoo.test import api_test, parallel_api_test

from trajstore import Store, TrajstoreError
from trajstore.export import formats
from trajstore.export.destination import Destination
from trajstore.integrations.gymnasium import RecordEpisodes, RecordVectorEpisodes
from trajstore.integrations.pettingzoo import RecordAECEpisodes, RecordParallelEpisodes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("shared")) as store:
        yield store


def episodes_of(store, run):
    return list(store.read_episodes("SELECT episode_id FROM episodes WHERE run = ? ORDER BY position", [run]))


def equal(left, right):
    if isinstance(right, dict | tuple):
        assert (type(left), len(left)) == (type(right), len(right))
        for key in right if isinstance(right, dict) else range(len(right)):
            equal(left[key], right[key])
    else:
        np.testing.assert_array_equal(left, right, strict=True)


def play(env, seed):
    env.action_space.seed(seed)
    observations, actions, done = [env.reset(seed=seed)[0]], [], False
    while not done:
        actions.append(env.action_space.sample())
        observation, _, terminated, truncated, info = env.step(actions[-1])
        observations.append(observation)
        done = terminated or truncated
    return observations, actions, info


def replay(env, episode):
    observations = [env.reset(seed=episode.seed)[0]]
    steps = [env.step(action) for action in episode.actions]
    equal(episode.observations, np.array(observations + [step[0] for step in steps]))
    for index, recorded in enumerate([episode.rewards, episode.terminations, episode.truncations], 1):
        assert recorded.tolist() == [step[index] for step in steps]


def test_the_gymnasium_wrapper_passes_the_api_check(shared):
    check_env(RecordEpisodes(gymnasium.make("CartPole-v1"), shared, "check"), skip_render_check=True)
    assert episodes_of(shared, "check")[0].metadata["env_id"] == "CartPole-v1"


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
def test_returns_are_those_of_gymnasium_and_episodes_replay(shared, name):
    env = RecordEpisodeStatistics(RecordEpisodes(gymnasium.make(name), shared, name))
    theirs = [play(env, seed)[2]["episode"] for seed in range(3)]
    ours = shared.sql("SELECT total_reward, steps FROM episodes WHERE run = ? ORDER BY position", [name]).fetchall()
    assert ours == [(pytest.approx(episode["r"], rel=1e-12), episode["l"]) for episode in theirs]
    for episode in episodes_of(shared, name):
        replay(gymnasium.make(name), episode)


def short_cartpole():
    return RecordEpisodeStatistics(gymnasium.make("CartPole-v1", max_episode_steps=18))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_slot_of_a_vector_env_replays_as_a_single_env(shared, mode):
    inner = SyncVectorEnv([short_cartpole] * 3, copy=False, autoreset_mode=mode)
    envs = RecordVectorEpisodes(inner, shared, mode.value)
    envs.reset(seed=7)
    envs.action_space.seed(0)
    for _ in range(80):
        _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        if mode is AutoresetMode.DISABLED and (terminated | truncated).any():
            envs.reset(options={"reset_mask": terminated | truncated})
    episodes = episodes_of(shared, mode.value)
    assert {(each.terminations[-1], each.truncations[-1]) for each in episodes if each.finished} >= {(1, 0), (0, 1)}
    for slot in range(3):
        own, env = [episode for episode in episodes if episode.metadata["slot"] == slot], short_cartpole()
        assert [episode.seed for episode in own] == [7 + slot] + [None] * (len(own) - 1)
        finished = [episode for episode in own if episode.finished]
        assert [episode.rewards.sum() for episode in finished] == list(inner.envs[slot].return_queue)
        for episode in own:
            replay(env, episode)
        for episode in finished:
            assert episode.infos[:-1] == [{}] * len(episode)
            assert episode.infos[-1]["episode"]["l"] == len(episode)


def test_a_natively_vectorised_env_claims_no_seed_for_a_slot(shared):
    envs = RecordVectorEpisodes(gymnasium.make_vec("CartPole-v1", 2), shared, "native")
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(envs)
    envs.reset(seed=3)
    for _ in range(30):
        envs.step(np.ones(2, dtype=int))
    episodes = episodes_of(shared, "native")
    assert (episodes[1].seed, episodes[1].metadata["vector_seed"]) == (None, 3)
    assert sorted(episode.rewards.sum() for episode in episodes if episode.finished) == sorted(envs.return_queue)


class Camera(gymnasium.Env):
    """It clips its action in place."""

    observation_space = spaces.Dict(
        pixels=spaces.Box(0, 255, (84, 84, 3), np.uint8),
        parts=spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2), spaces.MultiDiscrete([2, 5])]),
        text=spaces.Text(5),
    )
    action_space = spaces.Box(-1, 1, (2,))
    extra = 0

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observation_space.sample(), {"extra": 0}

    def step(self, action):
        self.steps += 1
        action.clip(-1, 1, out=action)
        return self.observation_space.sample(), np.float32(0.1), self.steps == 4, False, {"extra": self.extra}


def test_an_episode_does_not_go_on_past_a_step_that_was_not_recorded(shared):
    env = RecordEpisodes(Camera(), shared, "gap")
    env.reset()
    env.step(np.full(2, 5.0))
    env.unwrapped.extra = object()
    with pytest.raises(TrajstoreError, match=r"info\['extra'\]"):
        env.step(np.zeros(2))
    env.unwrapped.extra = 0
    for _ in range(2):
        env.step(np.zeros(2))
    (episode,) = episodes_of(shared, "gap")
    assert (episode.finished, episode.actions.tolist()) == (False, [[5, 5]])
    assert episode.rewards.tolist() == [float(np.float32(0.1))]


def game(path):
    return importlib.import_module(f"pettingzoo.{path}")


TICTACTOE, RPS = "classic.tictactoe.tictactoe", "classic.rps.rps"


def test_the_pettingzoo_wrappers_pass_the_api_checks(shared):
    for path in (TICTACTOE, RPS, "test.example_envs.generated_agents_env_v0"):
        api_test(RecordAECEpisodes(game(path).env(), shared, "zoo"), num_cycles=20)
    for path in (RPS, "test.example_envs.generated_agents_parallel_v0"):
        parallel_api_test(RecordParallelEpisodes(game(path).parallel_env(), shared, "zoo"), num_cycles=20)
    assert shared.sql("SELECT count(*) FROM steps WHERE rejected").fetchall() == [(0,)]


def returns_of(store, run):
    query = "SELECT seed, agent, raw_return FROM agent_returns JOIN episodes USING (episode_id) WHERE run = ?"
    return {(seed, agent): total for seed, agent, total in store.sql(query, [run]).fetchall()}


@pytest.mark.parametrize("path", [TICTACTOE, RPS])
def test_an_aec_agent_gets_what_last_gave_it(shared, path):
    env, turns, chance = RecordAECEpisodes(game(path).env(), shared, path), defaultdict(list), np.random.default_rng(0)
    for seed in range(4):
        env.reset(seed=seed)
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            action = None
            if not (terminated or truncated):
                mask = observation["action_mask"] if path == TICTACTOE else [1, 1, 1]
                action = chance.choice(np.flatnonzero(mask))
            seen = observation["observation"] if path == TICTACTOE else observation
            turns[seed, agent].append((np.array(seen), reward, terminated, truncated, action))
            env.step(action)
    assert returns_of(shared, path) == {key: sum(turn[1] for turn in own) for key, own in turns.items()}
    episodes = episodes_of(shared, path)
    assert len(episodes) == 8
    query = """SELECT seed, agent_id, list(reward ORDER BY r.position), count(observation), bool_or(is_terminal)
        FROM rlds_steps r JOIN episodes USING (episode_id) WHERE run = ? GROUP BY ALL"""
    rlds = {row[:2]: row[2:] for row in shared.sql(query, [path])}
    for episode in episodes:
        seen, rewards, terminations, truncations, actions = map(
            list, zip(*turns[episode.seed, episode.agent], strict=True)
        )
        equal(episode.observations["observation"] if path == TICTACTOE else episode.observations, np.array(seen))
        assert (episode.finished, episode.actions.tolist(), episode.rewards.tolist()) == (
            True,
            actions[:-1],
            rewards[1:],
        )
        assert (episode.terminations.tolist(), episode.truncations.tolist()) == (terminations[1:], truncations[1:])
        assert rlds[episode.seed, episode.agent] == ([*rewards[1:], 0], len(seen), terminations[-1])


def test_parallel_agents_share_step_numbers_and_replay(shared):
    env, totals = RecordParallelEpisodes(game(RPS).parallel_env(max_cycles=5), shared, "parallel"), defaultdict(float)
    env.reset(seed=1)
    while env.agents:
        for agent, reward in env.step({agent: env.action_space(agent).sample() for agent in env.agents})[1].items():
            totals[1, agent] += reward
    assert returns_of(shared, "parallel") == totals
    query = "SELECT steps, terminated, truncated, finished FROM episodes WHERE run = 'parallel'"
    assert shared.sql(query).fetchall() == [(5, False, True, True)]
    parts, fresh = episodes_of(shared, "parallel"), game(RPS).parallel_env(max_cycles=5)
    seen = [fresh.reset(seed=parts[0].seed)[0]]
    seen += [fresh.step({part.agent: part.actions[t] for part in parts})[0] for t in range(5)]
    (batch,) = shared.read_transitions("SELECT episode_id FROM episodes WHERE run = 'parallel'")
    for part in parts:
        equal(part.observations, np.array([each[part.agent] for each in seen]))
        assert batch["observation"][batch["agent"] == part.agent].tolist() == part.observations[:-1].tolist()


def export(store, where, path):
    query = f"SELECT episode_id FROM episodes WHERE {where} ORDER BY position"
    form = formats.ExportFormat.minari
    return formats.export(formats.Request(store._engine, form, Destination(store._engine, path), query=query))


def test_minari_loads_an_export_and_recovers_its_env(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = RecordEpisodes(gymnasium.make("Blackjack-v1"), shared, "cards")
    played = [play(env, seed) for seed in range(3)]
    env.reset()
    env.close()
    done = cli("export", "cards", "--format", "minari", "-o", tmp_path / "games/cards-v0", "--store", shared.path)
    assert "wrote 3 episodes" in done.stderr and "no step: 1" in done.stderr
    dataset = minari.load_dataset("games/cards-v0")
    assert (dataset.id, dataset.recover_environment().spec.id) == ("games/cards-v0", "Blackjack-v1")
    assert [each["seed"] for each in dataset.storage.get_episode_metadata(range(3))] == [0, 1, 2]
    for episode, (observations, actions, _) in zip(dataset, played, strict=True):
        equal(episode.observations, tuple(map(np.array, zip(*observations, strict=True))))
        equal(episode.actions, np.array(actions))


def test_images_and_nested_spaces_reach_minari_unchanged(shared, tmp_path):
    observations, actions, _ = play(RecordEpisodes(Camera(), shared, "camera"), 0)
    export(shared, "run = 'camera'", tmp_path / "camera-v1")
    dataset = minari.MinariDataset(tmp_path / "camera-v1" / "data")
    assert (dataset.observation_space, dataset.action_space) == (Camera.observation_space, Camera.action_space)
    expected = {key: [each[key] for each in observations] for key in ("pixels", "parts", "text")}
    expected["parts"] = tuple(map(np.array, zip(*expected["parts"], strict=True)))
    equal(dataset[0].observations, expected)
    equal(dataset[0].actions, np.array(actions))
    equal(dataset[0].infos, {"extra": np.zeros(5, int)})
    assert (dataset[0].terminations.tolist(), dataset[0].truncations.any()) == ([False] * 3 + [True], False)


def test_an_export_without_spaces_infers_them_and_one_with_two_is_refused(shared, tmp_path):
    for size in (2, 3):
        shared.episode("bare", np.zeros(size, "u1"), seed=size).step(
            action=1, reward=2, observation=np.ones(size, "u1")
        )
    outcome = export(shared, "run = 'bare' AND seed = 2", tmp_path / "bare-v0")
    assert "unfinished episodes marked as truncated: 1" in outcome.notes
    equal(minari.MinariDataset(tmp_path / "bare-v0" / "data")[0].observations, np.array([[0, 0], [1, 1]], "u1"))
    with pytest.raises(TrajstoreError, match="different spaces"):
        export(shared, "run = 'bare'", tmp_path / "both-v0")
    assert not (tmp_path / "both-v0").exists()
