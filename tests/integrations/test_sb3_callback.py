"""The Stable-Baselines3 callback, on real trainings. What each environment saw and gave is the right answer."""

import copy
import csv
import json
import warnings

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces
from helpers import cli

from trajstore import Store, TrajstoreError

pytest.importorskip("stable_baselines3")

import torch
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common import logger, vec_env
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise

from trajstore.integrations.sb3 import Record
from trajstore.integrations.spaces import rebuild

torch.set_num_threads(1)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
SMALL = {"policy_kwargs": {"net_arch": [8]}, "seed": 0}
ON_POLICY = {"n_steps": 8, "batch_size": 8, "n_epochs": 1, **SMALL}
OFF_POLICY = {"buffer_size": 100, "learning_starts": 8, "batch_size": 4, "train_freq": 4, "seed": 0}


class Witness(gymnasium.Wrapper):
    """Keeps the episodes as the environment itself lived them."""

    def __init__(self, env):
        super().__init__(env)
        self.lived = []

    def reset(self, *, seed=None, options=None):
        observation, info = self.env.reset(seed=seed, options=options)
        self.lived.append((seed, copy.deepcopy(observation), []))
        return observation, info

    def step(self, action):
        taken = copy.deepcopy(action)
        result = self.env.step(action)
        self.lived[-1][2].append((taken, *copy.deepcopy(result[:4])))
        return result


class Camera(gymnasium.Env):
    """It gives float64 where its space says float32, clips actions in place, and ends in both ways."""

    action_space = spaces.Box(-0.5, 0.25, (2,))

    def __init__(self):
        image, place = spaces.Box(0, 255, (36, 40, 3), np.uint8), spaces.Box(-9, 9, (2,))
        self.observation_space = spaces.Dict({"image": image, "place": place})

    def look(self):
        return {"image": self.np_random.integers(0, 256, (36, 40, 3), np.uint8), "place": self.np_random.random(2)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {"time": 0}

    def step(self, action):
        action[:] = 0
        self.time += 1
        terminated = self.np_random.random() < 0.25
        return self.look(), self.time / 4, terminated, self.time == 4 and not terminated, {"time": self.time}


def envs(kind="CartPole-v1", *, workers=False, **options):
    if isinstance(kind, str):
        options["env_kwargs"] = {"max_episode_steps": 13}
    if workers:
        options |= {"vec_env_cls": vec_env.SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    return make_vec_env(kind, 2, wrapper_class=Witness, **options)


def episodes(store, run, slot):
    query = "SELECT episode_id FROM episodes WHERE run = ? AND (metadata ->> 'slot') = ? ORDER BY position"
    return list(store.read_episodes(query, [run, str(slot)]))


def same(recorded, lived, space):
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            same(recorded[key], [item[key] for item in lived], part)
    else:
        np.testing.assert_array_equal(recorded, np.array(lived, space.dtype), strict=True)


def assert_exact(store, run, env):
    inner = env.unwrapped
    for slot, lived in enumerate(env.get_attr("lived")):
        for episode, (seed, first, steps) in zip(episodes(store, run, slot), [e for e in lived if e[2]], strict=True):
            actions, observations, rewards, terminations, truncations = zip(*steps, strict=True)
            same(episode.observations, [first, *observations], inner.observation_space)
            same(episode.actions, actions, inner.action_space)
            np.testing.assert_array_equal(episode.rewards.astype("f4"), np.array(rewards, "f4"))
            assert episode.terminations.tolist() == list(terminations)
            assert episode.truncations.tolist() == [
                cut and not end for end, cut in zip(terminations, truncations, strict=True)
            ]
            assert (episode.seed, episode.finished) == (seed, terminations[-1] or truncations[-1])
    env.close()


def curve(store, run, name):
    return store.sql("SELECT step, value FROM curves WHERE run = ? AND name = ? ORDER BY step", [run, name]).fetchall()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("shared")) as store:
        yield store


@pytest.fixture
def run(request):
    return request.node.name


@pytest.mark.parametrize("workers", [False, True])
@pytest.mark.parametrize(
    ("algorithm", "kind", "options"),
    [
        (PPO, "CartPole-v1", ON_POLICY),
        (PPO, "Pendulum-v1", {**ON_POLICY, "use_sde": True, "policy_kwargs": {"squash_output": True}}),
        (DQN, "CartPole-v1", OFF_POLICY),
        (SAC, "Pendulum-v1", OFF_POLICY),
        (PPO, Camera, ON_POLICY),
    ],
)
def test_episodes_are_raw_under_normalisation_and_stacking(shared, run, algorithm, kind, options, workers):
    env = vec_env.VecFrameStack(envs(kind, workers=workers), 3)
    env = vec_env.VecNormalize(env, norm_obs_keys=["place"] if kind is Camera else None)
    algorithm("MultiInputPolicy" if kind is Camera else "MlpPolicy", env, **options).learn(64, Record(shared, run))
    assert_exact(shared, run, env)


def test_stacked_images_and_discrete_observations_from_workers(shared, run):
    def pictures():
        return gymnasium.wrappers.TransformObservation(
            Camera(), lambda o: o["image"], Camera().observation_space["image"]
        )

    env = vec_env.VecFrameStack(envs(pictures, workers=True), 2)
    PPO("CnnPolicy", env, **ON_POLICY).learn(16, Record(shared, run))
    assert_exact(shared, run, env)
    assert episodes(shared, run, 0)[0].infos[:2] == [{"time": 0}, {"time": 1}]
    env = envs("FrozenLake-v1", workers=True)
    PPO("MlpPolicy", env, **ON_POLICY).learn(32, Record(shared, "lake", infos=False))
    assert_exact(shared, "lake", env)


def test_monitor_files_and_progress_agree_and_the_training_is_unchanged(shared, run, tmp_path):
    model = PPO("MlpPolicy", envs(monitor_dir=str(tmp_path)), **ON_POLICY)
    model.set_logger(logger.configure(str(tmp_path), ["csv"]))
    model.learn(64, Record(shared, run))
    for slot in range(2):
        rows = csv.DictReader((tmp_path / f"{slot}.monitor.csv").read_text().splitlines()[1:])
        recorded = [(each.rewards.sum(), len(each)) for each in episodes(shared, run, slot) if each.finished]
        assert recorded == [(float(row["r"]), int(row["l"])) for row in rows] != []
    rows = list(csv.DictReader((tmp_path / "progress.csv").read_text().splitlines()))
    last = dict(model.logger.name_to_value)
    model.logger.record("final/score", 5)
    model.logger.dump(64)
    for name in rows[0]:
        expected = [(int(row["time/total_timesteps"]), pytest.approx(float(row[name]))) for row in rows if row[name]]
        assert curve(shared, run, name) == expected + ([(65, last[name])] if name in last else [])
    assert curve(shared, run, "final/score") == [(64, 5)]
    unrecorded = PPO("MlpPolicy", envs(), **ON_POLICY).learn(64)
    np.testing.assert_array_equal(model.policy.parameters_to_vector(), unrecorded.policy.parameters_to_vector())


@pytest.mark.parametrize("reset", [False, True])
def test_a_second_learn_goes_on_in_the_same_run(shared, run, reset):
    model = PPO("MlpPolicy", env := envs(), **ON_POLICY)
    model.set_logger(logger.configure(".", []))
    for _ in range(2):
        model.learn(32, Record(shared, run), reset_num_timesteps=reset)
    assert_exact(shared, run, env)
    model.learn(16, reset_num_timesteps=False)
    assert [step for step, _ in curve(shared, run, "time/fps")] == [16, 32, 48, 64]


class Stop(BaseCallback):
    def __init__(self, error):
        super().__init__()
        self.error = error

    def _on_step(self):
        if self.n_calls == 11 and self.error:
            raise self.error
        return self.n_calls < 11


@pytest.mark.parametrize("error", [None, KeyboardInterrupt])
def test_a_stopped_training_keeps_every_step_and_can_go_on(shared, run, error):
    model = PPO("MlpPolicy", env := envs(), **ON_POLICY)
    model.set_logger(logger.configure(".", []))
    try:
        model.learn(64, [Stop(error), Record(shared, run)])
    except KeyboardInterrupt:
        assert error
    assert sum(len(each) for slot in range(2) for each in episodes(shared, run, slot)) == 22
    model.learn(16, Record(shared, run), reset_num_timesteps=False)
    assert_exact(shared, run, env)
    assert [step for step, _ in curve(shared, run, "time/fps")] == [16, 38]


def test_evaluation_is_logged_but_is_no_part_of_the_episodes(shared, run):
    model = PPO("MlpPolicy", env := vec_env.VecNormalize(envs()), **ON_POLICY)
    evaluation = EvalCallback(vec_env.VecNormalize(envs()), eval_freq=8, n_eval_episodes=1, verbose=0)
    model.learn(32, [evaluation, Record(shared, run)])
    assert_exact(shared, run, env)
    assert [step for step, _ in curve(shared, run, "eval/mean_reward")] == [16, 32]


def test_an_episode_never_goes_on_across_other_uses_of_the_environment(shared, run):
    model = PPO("MlpPolicy", env := envs(), **ON_POLICY).learn(16, Record(shared, run))
    evaluate_policy(model, env, 2)
    env.reset()
    env.step(np.zeros(2, int))
    model.learn(32, Record(shared, run), reset_num_timesteps=False)
    recorded = episodes(shared, run, 0)
    assert sum(map(len, recorded)) == 24
    (partial,) = [each for each in recorded if each.metadata.get("partial")]
    assert not partial.finished
    assert partial.terminations[-1] or partial.truncations[-1]
    tails = [[step[1].tolist() for step in steps] for _, _, steps in env.get_attr("lived")[0]]
    assert partial.observations.tolist() in tails


class Scaled(vec_env.VecEnvWrapper):
    factor = 1

    def reset(self):
        return self.venv.reset() * self.factor

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        rewards *= 10
        return observations * self.factor, rewards, dones, infos


def test_an_unknown_wrapper_never_puts_its_observation_in_an_episode(shared, run):
    PPO("MlpPolicy", env := Scaled(envs(workers=True)), **ON_POLICY).learn(16, Record(shared, "passed on"))
    assert_exact(shared, "passed on", env)
    env = Scaled(envs(workers=True))
    env.factor = 2
    with pytest.warns(UserWarning, match="first step of each environment is not recorded"):
        PPO("MlpPolicy", env, **ON_POLICY).learn(32, Record(shared, run))
    first = episodes(shared, run, 0)[0]
    assert first.observations.tolist() == [step[1].tolist() for step in env.get_attr("lived")[0][0][2]]
    assert (first.finished, first.seed) == (False, None)
    env.close()


def test_seeds_are_pooled_and_algorithms_are_not(store):
    with pytest.warns(UserWarning, match="recorded as 'ppo/seed1'"):
        for seed in range(2):
            PPO("MlpPolicy", envs(), **ON_POLICY | {"seed": seed}).learn(32, callback := Record(store, "ppo"))
            A2C("MlpPolicy", envs(), seed=seed).learn(30, Record(store, f"a2c/seed{seed}"))
    assert callback.run == "ppo/seed1"
    assert store.sql(
        "SELECT DISTINCT experiment, seeds FROM learning_curve('*', points := 1) ORDER BY 1"
    ).fetchall() == [
        ("a2c", 2),
        ("ppo", 2),
    ]
    with pytest.raises(TrajstoreError, match="has the hyperparameters"), warnings.catch_warnings(action="ignore"):
        A2C("MlpPolicy", envs(), seed=0).learn(10, Record(store, "ppo"))
    A2C("MlpPolicy", envs(), seed=7).learn(10, Record(store, "ppo/seed7"))
    assert store.sql("SELECT count(DISTINCT experiment) FROM runs WHERE run LIKE 'ppo%'").fetchone() == (2,)


@pytest.mark.parametrize("algorithm", [PPO, A2C, SAC, TD3])
def test_a_loaded_checkpoint_resumes_its_run(shared, run, algorithm):
    options = {"learning_rate": lambda left: left / 1000, "policy_kwargs": {"activation_fn": torch.nn.ReLU}}
    options |= {PPO: {"n_steps": 8, "batch_size": 8}, A2C: {"n_steps": 8}}.get(algorithm, OFF_POLICY)
    options |= {"action_noise": NormalActionNoise(np.zeros(1), np.ones(1))} if algorithm is TD3 else {}
    model = algorithm("MlpPolicy", envs("Pendulum-v1"), **options)
    model.learn(16, Record(shared, run, hyperparameters={"note": "x"})).save("model")
    with warnings.catch_warnings(action="error"):
        loaded = algorithm.load("model", envs("Pendulum-v1"))
        loaded.learn(16, Record(shared, run, hyperparameters={"note": "x"}), reset_num_timesteps=False)
    assert [(len(each), each.metadata.get("partial")) for each in episodes(shared, run, 1)] == [(8, None)] * 2
    (text,) = shared.sql("SELECT hyperparameters FROM agent_runs WHERE run = ?", [run]).fetchone()
    found = json.loads(text)
    assert (found["algorithm"], found["env_id"], found["note"]) == (algorithm.__name__, "Pendulum-v1", "x")
    assert found["learning_rate"] == {"schedule": [0.001, 0.00075, 0.0005, 0.00025, 0]}
    assert "seed" not in found
    loaded.gamma = 0.5
    with pytest.warns(UserWarning, match="goes on with another gamma,"):
        loaded.learn(2, Record(shared, run, hyperparameters={"note": "x"}), reset_num_timesteps=False)


def test_a_value_that_is_no_number_is_named_and_the_rest_is_kept(shared, run):
    def log(locals_, _):
        locals_["self"].logger.record("phase", "warm-up")
        locals_["self"].logger.record("mine", torch.tensor(2.0))
        return True

    with pytest.warns(UserWarning, match="'phase' is not recorded"):
        PPO("MlpPolicy", envs(), **ON_POLICY).learn(16, [ConvertCallback(log), Record(shared, run)])
    assert curve(shared, run, "mine") == [(16, 2)]


def test_minari_loads_a_training_and_recovers_its_env(store):
    PPO("MlpPolicy", "CartPole-v1", **ON_POLICY).learn(64, Record(store, "ppo"))
    cli("export", "ppo", "--format", "minari", "-o", "ppo-v0")
    dataset = minari.MinariDataset("ppo-v0/data")
    env = dataset.recover_environment()
    assert (dataset.total_steps, dataset.observation_space) == (64, env.observation_space)
    np.testing.assert_array_equal(dataset[0].observations[0], env.reset(seed=0)[0])


def test_normalised_images_in_a_dict_keep_their_own_space(shared, run):
    PPO("MultiInputPolicy", vec_env.VecNormalize(envs(Camera)), **ON_POLICY).learn(16, Record(shared, run))
    first = episodes(shared, run, 0)[0]
    assert first.observations["image"].dtype == np.uint8
    assert rebuild(first.metadata["env"]["observation_space"]) == Camera().observation_space


@pytest.mark.parametrize("scale", [1, 2])
def test_the_summary_of_monitor_is_kept_only_if_it_says_something_else(shared, run, scale):
    env = make_vec_env(Camera, wrapper_class=lambda env: gymnasium.wrappers.TransformReward(env, lambda r: r * scale))
    PPO("MultiInputPolicy", env, **ON_POLICY).learn(8, Record(shared, run))
    first = episodes(shared, run, 0)[0]
    summary = first.infos[-1].pop("episode", {})
    assert first.infos == [{"time": time} for time in range(len(first) + 1)]
    assert summary.get("r") == (None if scale == 1 else first.rewards.sum() / 2)
