"""A model's hyperparameters. They are the same for every seed, in every process, and after saving and loading."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from typing import Any

from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from trajstore import identity, values
from trajstore.components.declaration import Declaration
from trajstore.errors import InvalidTypeError
from trajstore.integrations.sb3 import vec_envs

_NOT_SETTINGS = {"self", "policy", "env", "seed", "device", "verbose", "tensorboard_log", "stats_window_size"}
_SCHEDULES = {"learning_rate", "clip_range", "clip_range_vf", "delta_std"}
_NORMALIZATION = ("norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "norm_obs_keys")
_NOISE = ("_mu", "_sigma", "_theta", "_dt")


def hyperparameters(model: Any) -> dict[str, Any]:
    """The algorithm, its environment, and each argument of its constructors that the model keeps as an attribute."""
    *wrappers, env = vec_envs.layers(model.env)
    found = {"algorithm": type(model).__name__, "policy": model.policy_class.__name__, "n_envs": model.n_envs}
    if (env_id := vec_envs.env_id(env)) is not None:
        found["env_id"] = env_id
    for wrapper in wrappers:
        if isinstance(wrapper, VecNormalize):
            found["normalize"] = {name: getattr(wrapper, name) for name in _NORMALIZATION}
        elif isinstance(wrapper, VecFrameStack):
            found["frame_stack"] = wrapper.stacked_obs.n_stack
    for cls in type(model).__mro__:
        for name in inspect.signature(cls.__init__).parameters:  # type: ignore[misc]
            if name in vars(model) and name not in _NOT_SETTINGS and not name.startswith("_"):
                value = getattr(model, name)
                found[name] = _schedule(value) if name in _SCHEDULES and callable(value) else value
    return {name: _described(value) for name, value in found.items()}


def differences(first: Declaration, second: Declaration) -> list[str]:
    """The names of the hyperparameters that differ."""
    before, after = first.hyperparameters or {}, second.hyperparameters or {}
    return [
        name for name in {**before, **after} if identity.digest(before.get(name)) != identity.digest(after.get(name))
    ]


def _schedule(function: Any) -> Any:
    """A schedule's values at the start, at each quarter and at the end of a training, or its constant value."""
    samples = [float(function(remaining)) for remaining in (1.0, 0.75, 0.5, 0.25, 0.0)]
    return samples[0] if len(set(samples)) == 1 else {"schedule": samples}


def _described(value: Any) -> Any:
    """A plain value. Classes, functions and other objects are named, because a repr may hold an address."""
    if isinstance(value, Mapping):
        return {str(key): _described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_described, value))
    if isinstance(value, VectorizedActionNoise):
        return _described(value.base_noise)
    if isinstance(value, ActionNoise):
        parts = {name[1:]: _described(getattr(value, name)) for name in _NOISE if hasattr(value, name)}
        return {"class": type(value).__name__, **parts}
    if isinstance(value, functools.partial):
        return _described({"function": value.func, "args": value.args, **value.keywords})
    try:
        return values.plain(value.tolist() if getattr(value, "ndim", 0) else value, tags=False)
    except InvalidTypeError:
        return getattr(value, "__name__", type(value).__name__)
