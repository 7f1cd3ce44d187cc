"""From the steps that a tap has seen to the episodes of each sub-environment. An episode never goes on with a gap."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from trajstore.integrations.env_recorder import EnvRecorder, reward_number
from trajstore.integrations.sb3 import vec_envs
from trajstore.integrations.sb3.tap import Move, Tap
from trajstore.record.episode import Episode

_FINAL, _TRUNCATED, _SUMMARY = "terminal_observation", "TimeLimit.truncated", "episode"


@dataclass(slots=True)
class _Open:
    episode: Episode
    whole: bool
    total_reward: float = 0.0


class Episodes:
    """An episode is started by its first step, so a training leaves no empty ones behind.

    One whose beginning was not seen is `partial`. It is never marked as finished, because its return is not whole.
    """

    def __init__(self, tap: Tap) -> None:
        self.tap = tap
        self._open: list[_Open | None] = [None] * tap.env.num_envs
        self._recorded = tap.calls
        self._timesteps = 0

    def begin(self, timesteps: int) -> None:
        """A call of `learn` starts at this step of the model."""
        self._timesteps = timesteps

    def record(self, recorder: EnvRecorder, model: Any, locals_: dict[str, Any], infos: bool) -> bool:
        """Record the tap's latest step, if the model has taken one since the last call."""
        move, calls = self.tap.move, self.tap.calls
        if move is None or model.num_timesteps == self._timesteps:
            return False
        self._timesteps = model.num_timesteps
        count = len(self._open)
        if calls != self._recorded + 1:  # The environment was reset or stepped in between.
            self._open = [None] * count
        episodes, self._open = self._open, [None] * count
        before = move.before.observations
        if move.before.inferred and not _equal(
            self.tap.in_space(vec_envs.unwrapped(model.env, locals_["new_obs"])), move.after.observations
        ):
            before = None
        if before is None:
            warnings.warn(
                "the first step of each environment is not recorded, because the observation before it is unknown; "
                "its episode is marked as partial",
                stacklevel=2,
            )
            return True
        for slot, current in enumerate(episodes):
            current = current or _start(recorder, move, slot, infos)
            _step(current, move, slot, infos)
            episodes[slot] = None if move.after.fresh[slot] else current
        self._open, self._recorded = episodes, calls
        return True


def _start(recorder: EnvRecorder, move: Move, slot: int, infos: bool) -> _Open:
    state = move.before
    whole = state.fresh[slot]
    info = state.reset_infos[slot] if infos and whole else None
    seed = state.seeds[slot] if whole else None
    episode = recorder.start(_own(state.observations, slot), info, seed, slot=slot, partial=None if whole else True)
    return _Open(episode, whole)


def _step(current: _Open, move: Move, slot: int, infos: bool) -> None:
    info, done = move.infos[slot], move.after.fresh[slot]
    observation = _own(move.after.observations, slot)
    if done and _FINAL in info:
        observation = _like(observation, info[_FINAL])
    elif done:
        warnings.warn(f"the environment gives no {_FINAL}, so its episodes lack their last observation", stacklevel=2)
        observation = None
    truncated = done and bool(info.get(_TRUNCATED))
    reward = reward_number(move.rewards[slot])
    current.total_reward += reward
    repeated = done and _repeats(info.get(_SUMMARY), current)
    left_out = (_FINAL, _TRUNCATED, _SUMMARY) if repeated else (_FINAL, _TRUNCATED)
    current.episode.step(
        action=_own(move.actions, slot),
        reward=reward,
        observation=observation,
        terminated=done and not truncated,
        truncated=truncated,
        info={key: value for key, value in info.items() if key not in left_out} if infos else None,
        last=done and current.whole,
    )


def _repeats(summary: Any, current: _Open) -> bool:
    """Whether Monitor's summary only repeats the episode's length and return. It says more if rewards are clipped.

    A field that only the last step has would keep all infos out of a Minari dataset.
    """
    return (
        isinstance(summary, dict)
        and summary.get("l") == current.episode.steps + 1
        and isinstance(summary.get("r"), int | float)
        and math.isclose(summary["r"], current.total_reward, rel_tol=1e-5, abs_tol=1e-5)
    )


def _own(batch: Any, slot: int) -> Any:
    if isinstance(batch, dict):
        return {key: _own(part, slot) for key, part in batch.items()}
    return tuple(_own(part, slot) for part in batch) if isinstance(batch, tuple) else batch[slot]


def _like(other: Any, final: Any) -> Any:
    """A terminal observation in the dtype and shape that the vector environment gives all the others."""
    if isinstance(other, dict):
        return {key: _like(part, final[key]) for key, part in other.items()}
    if isinstance(other, tuple):
        return tuple(map(_like, other, final))
    return np.asarray(final, other.dtype).reshape(other.shape)[()]


def _equal(left: Any, right: Any) -> bool:
    if isinstance(right, dict):
        return isinstance(left, dict) and all(_equal(left.get(key), part) for key, part in right.items())
    return isinstance(left, np.ndarray) and left.dtype == right.dtype and np.array_equal(left, right, equal_nan=True)
