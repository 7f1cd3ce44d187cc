"""Shared by the environment wrappers: starts episodes with metadata that identifies their environment."""

from __future__ import annotations

import copy
import hashlib
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from trajstore import values
from trajstore.components.declaration import Declaration
from trajstore.errors import InvalidTypeError
from trajstore.record.episode import Episode
from trajstore.record.step_values import one_reward
from trajstore.record.trial_values import label
from trajstore.store import Store


class EnvRecorder:
    """Starts the episodes of one environment.

    The environment's description is long, so only the first episode stores it, as `env`. Every episode stores its hash,
    as `env_key`. The first episode also makes the run's declaration.
    """

    def __init__(
        self, store: Store, run: str, env: Mapping[str, Any], metadata: Mapping[str, Any], declared: Declaration
    ) -> None:
        self.store = checked_store(store)
        self._run = label(run, "the run's name")
        self._env: Any = values.plain(env, "env", tags=False)
        key = hashlib.blake2b(values.canonical(self._env), digest_size=8).hexdigest()
        self._metadata = values.plain(metadata, "metadata", tags=False) | {"env_key": key}
        self._declared = declared._asdict() | {
            "hyperparameters": values.plain(declared.hyperparameters, "hyperparameters")
        }

    def start(self, observation: Any, info: Any, seed: int | None, **more: Any) -> Episode:
        metadata = self._metadata | {key: value for key, value in more.items() if value is not None}
        if self._env is not None:
            metadata["env"] = self._env
        episode = self.store.episode(self._run, observation, seed=seed, info=info, metadata=metadata, **self._declared)
        self._env, self._declared = None, {}
        return episode


class _LeftBehind:
    """Stands in a wrapper's copy for the episode that the original goes on recording."""

    finished = False

    def step(self, **_: Any) -> None:
        warnings.warn(
            "this environment was copied in the middle of an episode, so it records nothing until its next episode",
            stacklevel=3,
        )


def _for_copy(value: Any) -> Any:
    return _LeftBehind() if isinstance(value, Episode) else value


class RecordingWrapper:
    """A wrapper's first base class. Closing the wrapper puts the buffered steps on disk.

    A copy records to the same run.
    """

    _recorder: EnvRecorder

    def close(self, **kwargs: Any) -> None:
        try:
            self._recorder.store.flush()
        finally:
            super().close(**kwargs)  # type: ignore[misc]

    def __getstate__(self) -> dict[str, Any]:
        state = {name: _for_copy(value) for name, value in vars(self).items()}
        return state | ({"_episodes": list(map(_for_copy, state["_episodes"]))} if "_episodes" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Without this, pickle's search for it would go to the wrapped environment, which is not there yet."""
        vars(self).update(state)


def checked_store(store: object) -> Store:
    if not isinstance(store, Store):
        raise InvalidTypeError(f"store must be a trajstore.Store, got {type(store).__name__}")
    return store


def checked_mapping(given: Mapping[str, Any] | None, name: str) -> dict[str, Any]:
    try:
        return {**(given or {})}
    except TypeError:
        raise InvalidTypeError(f"{name} must be a mapping, got {type(given).__name__}") from None


def spec_json(spec: Any) -> str | None:
    """The JSON of a Gymnasium spec. One with a callable in it has none."""
    try:
        return None if spec is None else str(spec.to_json())
    except (TypeError, ValueError):
        return None


def reward_number(reward: Any) -> float:
    """An environment's reward as the float of exactly its value."""
    if type(reward) is float:
        return reward
    single = reward if isinstance(reward, float) else one_reward(reward)
    try:
        return float(single)
    except (TypeError, ValueError):
        raise InvalidTypeError(f"reward must be a number or have the shape (1,), got {type(reward).__name__}") from None


def kept(value: Any) -> Any:
    """Copy a mutable value, because an environment may clip an action or overwrite an observation in place."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    return copy.deepcopy(value) if hasattr(value, "__setitem__") or isinstance(value, tuple) else value


def reset_options(options: Mapping[str, Any] | None) -> Any:
    """Make `reset` options storable. They may be any objects, so an unsupported value is stored as its `repr`."""
    result = {}
    for key, value in (options or {}).items():
        try:
            result[key] = values.plain(value, tags=False)
        except InvalidTypeError:
            result[key] = repr(value)
    return result or None
