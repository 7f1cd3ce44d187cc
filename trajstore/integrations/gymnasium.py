"""Wrappers that record Gymnasium environments and change nothing that passes through them.

If a step cannot be recorded, the error is raised and the episode stays unfinished: it never goes on with a gap.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from trajstore.components.declaration import BackingFiles, Declaration
from trajstore.errors import InvalidTypeError, InvalidValueError
from trajstore.integrations.env_recorder import (
    EnvRecorder,
    RecordingWrapper,
    checked_mapping,
    kept,
    reset_options,
    reward_number,
    spec_json,
)
from trajstore.integrations.spaces import describe_both
from trajstore.record.episode import Episode
from trajstore.store import Store

__all__ = ["RecordEpisodes", "RecordVectorEpisodes"]


class RecordEpisodes(RecordingWrapper, gymnasium.Wrapper[Any, Any, Any, Any]):
    """Each `reset` starts an episode of the run. `metadata` is kept with each; `infos=False` leaves info out.

    `agent`, `hyperparameters` and the rest describe the run, as in `Store.episode`.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        store: Store,
        run: str,
        *,
        infos: bool = True,
        metadata: Mapping[str, Any] | None = None,
        agent: object = None,
        hyperparameters: Mapping[str, Any] | None = None,
        purpose: str | None = None,
        parent: str | None = None,
        backing_files: BackingFiles | None = None,
    ) -> None:
        if isinstance(env, VectorEnv):
            raise InvalidTypeError("this is a vector environment; wrap it in RecordVectorEpisodes")
        super().__init__(env)
        description = describe_both(env.observation_space, env.action_space)
        named = {"env_id": env.spec.id} if env.spec else {}
        common = {**named, **checked_mapping(metadata, "metadata")}
        declared = Declaration(agent, hyperparameters, purpose, parent, backing_files)
        self._recorder = EnvRecorder(store, run, {**description, "spec": spec_json(env.spec)}, common, declared)
        self._infos = infos
        self._episode: Episode | None = None

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The wrapped environment's spec. An environment that is made from this spec does not record episodes."""
        return self.env.spec

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._episode, given = None, reset_options(options)
        observation, info = self.env.reset(seed=seed, options=options)
        self._episode = self._recorder.start(observation, info if self._infos else None, seed, options=given)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        taken = action if type(action) in _IMMUTABLE else kept(action)
        result = observation, reward, terminated, truncated, info = self.env.step(action)
        episode, self._episode = self._episode, None
        if episode is not None:
            episode.step(
                action=taken,
                reward=reward_number(reward),
                observation=observation,
                terminated=terminated,
                truncated=truncated,
                info=info if self._infos else None,
            )
        self._episode = episode
        return result


_IMMUTABLE = {int, np.int64}


class RecordVectorEpisodes(RecordingWrapper, VectorWrapper):  # type: ignore[type-arg,unused-ignore]
    """Records each sub-environment's episodes separately, in any autoreset mode. Arguments as for `RecordEpisodes`."""

    def __init__(
        self,
        env: Any,
        store: Store,
        run: str,
        *,
        infos: bool = True,
        metadata: Mapping[str, Any] | None = None,
        agent: object = None,
        hyperparameters: Mapping[str, Any] | None = None,
        purpose: str | None = None,
        parent: str | None = None,
        backing_files: BackingFiles | None = None,
    ) -> None:
        super().__init__(env)
        # Prefer the attribute, because two vector environments of one class may share their metadata dict.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        if mode is None:
            raise InvalidValueError('the vector environment must name its mode in metadata["autoreset_mode"]')
        self._mode = AutoresetMode(mode)
        self._has_sub_envs = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        description = describe_both(env.single_observation_space, env.single_action_space)
        named = {"env_id": env.spec.id} if env.spec else {}
        common = {**named, "autoreset_mode": self._mode.value, **checked_mapping(metadata, "metadata")}
        declared = Declaration(agent, hyperparameters, purpose, parent, backing_files)
        self._recorder = EnvRecorder(store, run, description, common, declared)
        self._infos = infos
        self._episodes: list[Episode | None] = [None] * env.num_envs
        self._ended = np.zeros(env.num_envs, dtype=bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        others = dict(options or {})
        # Read the mask before the reset, which removes it from the caller's dict.
        mask = others.pop("reset_mask", None)
        if mask is None or not (self._has_sub_envs or self._mode is AutoresetMode.DISABLED):
            mask = np.ones(self.num_envs, dtype=bool)
        given = reset_options(others)
        observations, info = self.env.reset(seed=seed, options=options)
        slots = np.flatnonzero(mask).tolist()
        self._ended[slots] = False
        for slot in slots:
            self._episodes[slot] = None
        seen = list(iterate(self.observation_space, observations))
        for slot in slots:
            # A natively vectorised environment has one random generator for all its sub-environments.
            own, shared = None, seed
            if seed is not None and self._has_sub_envs:
                own, shared = seed + slot if np.ndim(seed) == 0 else seed[slot], None
            self._episodes[slot] = self._recorder.start(
                seen[slot], self._info(info, slot), own, slot=slot, options=given, vector_seed=shared
            )
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        taken = kept(actions)
        result = observations, rewards, terminations, truncations, info = self.env.step(actions)
        was_reset, self._ended = self._ended, np.logical_or(terminations, truncations)
        episodes, self._episodes = self._episodes, [None] * self.num_envs
        slots = zip(iterate(self.action_space, taken), iterate(self.observation_space, observations), strict=True)
        for slot, (action, observation) in enumerate(slots):
            own = self._info(info, slot)
            starts_before = self._mode is AutoresetMode.NEXT_STEP and was_reset[slot]
            starts_after = self._mode is AutoresetMode.SAME_STEP and self._ended[slot]
            if not starts_before and (episode := episodes[slot]) is not None:
                episode.step(
                    action=action,
                    reward=reward_number(rewards[slot]),
                    observation=info["final_obs"][slot] if starts_after else observation,
                    terminated=terminations[slot],
                    truncated=truncations[slot],
                    info=self._info(info.get("final_info", {}), slot) if starts_after else own,
                )
            if starts_before or starts_after:
                episodes[slot] = self._recorder.start(observation, own, None, slot=slot)
        self._episodes = episodes
        return result

    def _info(self, info: Any, slot: int) -> Any:
        if not self._infos:
            return None
        own = _unbatch(info, slot, self.num_envs) if isinstance(info, Mapping) else info[slot]
        return {key: value for key, value in own.items() if key not in ("final_obs", "final_info")}


def _unbatch(info: Mapping[Any, Any], slot: int, count: int) -> dict[Any, Any]:
    """Extract one sub-environment's info. Each `key` has a mask `_key` that says which sub-environments have it."""
    own = {}
    for key, value in info.items():
        mask = info.get(f"_{key}")
        is_mask = isinstance(key, str) and key.startswith("_") and any(key[1:] == str(other) for other in info)
        if (is_mask and mask is None) or (mask is not None and not mask[slot]):
            continue
        if isinstance(value, Mapping):
            own[key] = _unbatch(value, slot, count)
        else:
            own[key] = value[slot] if isinstance(value, np.ndarray) and value.shape[:1] == (count,) else value
    return own
