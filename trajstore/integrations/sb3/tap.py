"""Seeing what passes through the innermost vector environment, before a wrapper normalises, stacks or transposes it.

The tap replaces three methods on that one object. It is not a wrapper, because `EvalCallback` needs the training and
evaluation environments to have the same wrappers. It stays after a training, to notice whether the environment is used
before the next. It holds only the latest step and never records anything itself.
"""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv

from trajstore.integrations.env_recorder import kept
from trajstore.integrations.sb3 import vec_envs

_ATTRIBUTE = "_trajstore_tap"
_LARGEST_SEED = 2**64  # An environment that was never given a seed reports 128 bits of entropy instead.


class State(NamedTuple):
    """The sub-environments between two steps. Those that are `fresh` have just been reset.

    `observations` is None if they are unknown. If they are `inferred`, they were worked out from a wrapper's.
    """

    observations: Any
    fresh: Any
    reset_infos: list[Any]
    seeds: list[int | None]
    inferred: bool = False


class Move(NamedTuple):
    before: State
    actions: Any
    rewards: Any
    infos: list[dict[str, Any]]
    after: State


class Tap:
    """`calls` counts the steps and resets, and `move` is the latest step unless a reset followed it."""

    def __init__(self, env: Any, state: State) -> None:
        self.env, self.state = env, state
        self.calls = 0
        self.move: Move | None = None
        self._actions: Any = None
        self._replaced = {name: vars(env).get(name) for name in ("reset", "step_async", "step_wait")}
        for name in self._replaced:
            setattr(env, name, getattr(self, name))
        setattr(env, _ATTRIBUTE, self)

    @classmethod
    def of(cls, model: Any, *, was_reset: bool) -> Tap:
        """The tap of the model's environment. `was_reset` is true if `learn` was asked to reset it."""
        env = vec_envs.layers(model.env)[-1]
        tap: Tap | None = vars(env).get(_ATTRIBUTE)
        return tap or cls(env, _first_state(model, env, was_reset))

    def in_space(self, observations: Any) -> Any:
        return _in_space(observations, self.env.observation_space)

    def _call(self, name: str, *arguments: Any) -> Any:
        own = self._replaced[name]
        return own(*arguments) if own else getattr(type(self.env), name)(self.env, *arguments)

    def _forget(self) -> State:
        """If the call that follows is interrupted, some sub-environments have moved and others have not."""
        before, count = self.state, self.env.num_envs
        self.calls += 1
        self.move, self.state = None, State(None, [False] * count, [None] * count, [None] * count)
        return before

    def reset(self) -> Any:
        self._forget()
        seeds = list(getattr(self.env, "_seeds", self.state.seeds))
        observations = self._call("reset")
        self.state = State(self.in_space(observations), [True] * len(seeds), _reset_infos(self.env), seeds)
        return observations

    def step_async(self, actions: Any) -> Any:
        self._actions = kept(actions)  # An environment may clip them in place.
        return self._call("step_async", actions)

    def step_wait(self) -> Any:
        before = self._forget()
        result = observations, rewards, dones, infos = self._call("step_wait")
        # Wrappers replace the terminal observation, or parts of it, in place.
        own = [copy.deepcopy(info) if done else dict(info) for info, done in zip(infos, dones, strict=True)]
        self.state = State(
            self.in_space(observations), np.array(dones).tolist(), _reset_infos(self.env), self.state.seeds
        )
        self.move = Move(before, self._actions, kept(rewards), own, self.state)
        return result


def _in_space(observations: Any, space: Any) -> Any:
    """A copy, with floats as wide as the space says. `DummyVecEnv` converts them too, but `SubprocVecEnv` does not."""
    if isinstance(observations, dict):
        return {key: _in_space(part, space[key]) for key, part in observations.items()}
    if type(observations) is np.ndarray and observations.dtype.kind == "f" == space.dtype.kind:
        return observations.astype(space.dtype)
    return kept(observations)


def _reset_infos(env: Any) -> list[Any]:
    return list(getattr(env, "reset_infos", [None] * env.num_envs))


def _first_state(model: Any, env: Any, was_reset: bool) -> State:
    """`learn` resets the environment before it calls any callback, so that reset has to be pieced together."""
    count = env.num_envs
    if isinstance(model, OffPolicyAlgorithm):
        was_reset = was_reset or model.replay_buffer.size() == 0
    else:
        was_reset = was_reset or bool(np.all(model._last_episode_starts))
    # These are attributes of Monitor: the rewards of the episode that is under way, and the steps of all episodes.
    total_steps = vec_envs.attribute(env, "total_steps") if vec_envs.is_monitored(env) else None
    rewards = vec_envs.attribute(env, "rewards") if total_steps is not None and not was_reset else None
    fresh = [was_reset] * count if rewards is None else [not own for own in rewards]
    unused = was_reset and not (model._n_updates if total_steps is None else any(total_steps))
    seeds = (vec_envs.attribute(env, "np_random_seed") if unused else None) or [None] * count
    seeds = [seed if type(seed) is int and 0 <= seed < _LARGEST_SEED else None for seed in seeds]
    if isinstance(env, DummyVecEnv):
        return State(env._obs_from_buf(), fresh, _reset_infos(env), seeds)
    # Unless it has just been reset, the environment may have moved since the model last saw it.
    observations = (
        _in_space(vec_envs.unwrapped(model.env, model._last_obs), env.observation_space) if was_reset else None
    )
    return State(observations, fresh, _reset_infos(env), seeds, inferred=True)
