"""What a vector environment and its wrappers can tell without being stepped or reset.

A worker of `SubprocVecEnv` dies if it is asked for an attribute that it lacks or cannot pickle, so only plain values
that are known to exist are asked for.
"""

from __future__ import annotations

import dataclasses
import re
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
)

from trajstore.integrations.env_recorder import spec_json
from trajstore.integrations.spaces import describe_both


def layers(env: Any) -> list[Any]:
    """The wrappers from the outside in, and last the environment that they wrap."""
    found = [env]
    while isinstance(found[-1], VecEnvWrapper) and isinstance(found[-1].venv, VecEnv):
        found.append(found[-1].venv)
    return found


def attribute(env: Any, name: str) -> list[Any] | None:
    """Each sub-environment's value, or None if they do not all have one."""
    return list(env.get_attr(name)) if isinstance(env, DummyVecEnv | SubprocVecEnv) and env.has_attr(name) else None


def is_monitored(env: Any) -> bool:
    return isinstance(env, DummyVecEnv | SubprocVecEnv) and all(env.env_is_wrapped(Monitor))


def env_id(env: Any) -> str | None:
    """The id that all sub-environments were made from. It is read from their text, as a spec may not be picklable."""
    if not isinstance(env, DummyVecEnv | SubprocVecEnv):
        return None
    found = {
        match and match[1] for match in (re.search(r"<([^<>\s]+)>>+$", text) for text in env.env_method("__str__"))
    }
    return found.pop() if len(found) == 1 else None


def describe(env: Any, observations: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The environment's description, and the metadata that names it."""
    name, text = env_id(env), None
    if name and isinstance(env, DummyVecEnv) and (spec := env.envs[0].spec) is not None:
        # Gymnasium cannot make an environment from a spec that lists Monitor, which changes no data.
        others = tuple(wrapper for wrapper in spec.additional_wrappers if wrapper.name != "Monitor")
        text = spec_json(dataclasses.replace(spec, additional_wrappers=others))
    space = env.observation_space
    if isinstance(observations, dict):
        # VecNormalize overwrites the image spaces in the Dict of the environment that it wraps.
        images = [key for key, part in observations.items() if part.dtype == np.uint8 != space[key].dtype]
        space = spaces.Dict(
            [(key, spaces.Box(0, 255, part.shape, np.uint8) if key in images else part) for key, part in space.items()]
        )
    return {**describe_both(space, env.action_space), "spec": text}, {"env_id": name} if name else {}


def unwrapped(env: Any, observations: Any) -> Any:
    """Work out the innermost environment's latest observations from the outermost one's.

    A wrapper of an unknown kind is taken to pass them on unchanged, so the caller must check the result. It is None if
    such a wrapper evidently changes them.
    """
    for wrapper in layers(env)[:-1]:
        if isinstance(wrapper, VecNormalize):
            observations = wrapper.get_original_obs()
        elif observations is None:
            continue
        elif isinstance(wrapper, VecFrameStack):
            observations = _last_frame(wrapper.stacked_obs, observations)
        elif isinstance(wrapper, VecTransposeImage) and not wrapper.skip:
            if isinstance(observations, dict):
                images = {key: np.moveaxis(observations[key], 1, -1) for key in wrapper.image_space_keys}
                observations = observations | images
            else:
                observations = np.moveaxis(observations, 1, -1)
        elif wrapper.observation_space != wrapper.venv.observation_space:
            observations = None
    return observations


def _last_frame(stack: Any, observations: Any) -> Any:
    if isinstance(observations, dict):
        return {key: _last_frame(stack.sub_stacked_observations[key], part) for key, part in observations.items()}
    return np.split(observations, stack.n_stack, axis=stack.stack_dimension)[-1]
