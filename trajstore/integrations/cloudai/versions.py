"""Putting a live trajectory into CloudAI's environment, in each of the two shapes that its versions have.

A version is judged by its interface, as version numbers do not tell the commits apart.
"""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import sys
from typing import Any

from trajstore.errors import TrajstoreError
from trajstore.integrations.cloudai.live import LiveTrajectory


def gym_module() -> Any:
    """CloudAI's module with the class `CloudAIGymEnv`, if this version is supported."""
    if importlib.util.find_spec("cloudai") is None:
        raise TrajstoreError(f"CloudAI is not installed for {sys.executable}; install trajstore where CloudAI is")
    try:
        importlib.import_module("cloudai.cli")
        gym = importlib.import_module("cloudai.configurator.cloudai_gym")
        if hasattr(gym, "Trajectory"):
            _expect(gym.Trajectory, "iteration_dir", "dataframe")
            _expect(gym.Trajectory.find, "self", "values")
        else:
            _expect(gym.TrajectoryEntry, "step", "action", "reward", "observation", "env_params")
            _expect(gym.CloudAIGymEnv.get_cached_trajectory_result, "self", "action", "env_params")
            _expect(gym.CloudAIGymEnv.write_trajectory, "self", "entry")
        if not hasattr(gym.CloudAIGymEnv, "iteration_dir"):
            raise TypeError("its environment has no iteration_dir")
    except (ImportError, AttributeError, TypeError) as error:
        raise TrajstoreError(
            f"this version of CloudAI is not supported ({error}). Use v1.8.0-1 or commit 5b5c0f72, "
            "or run it as usual and load its results with `trajstore ingest`"
        ) from error
    return gym


def _expect(function: Any, *names: str) -> None:
    if tuple(inspect.signature(function).parameters) != names:
        raise TypeError(f"its {function.__qualname__} takes other arguments")


def install(gym: Any, env: Any, trajectory: LiveTrajectory) -> None:
    """From now on `env` finds and records its steps through `trajectory`."""
    env.step = trajectory.taking_step()(env.step)
    if hasattr(gym, "Trajectory"):
        env.trajectory = trajectory
    else:
        _install_in_release(gym, env, trajectory)


def _install_in_release(gym: Any, env: Any, trajectory: LiveTrajectory) -> None:
    """The releases keep their cache in the environment, and give observations as lists."""

    def find(action: Any, env_params: dict[str, Any]) -> Any:
        row = trajectory.find(action=action, env_params=env_params)
        if row is None:
            return None
        observation = [row[f"observation.{name}"] for name in env.test_run.test.agent_metrics]
        return gym.TrajectoryEntry(row["step"], action, row["reward"], observation, env_params)

    def append(entry: Any) -> None:
        names = env.test_run.test.agent_metrics
        trajectory.append(
            step=entry.step,
            action=entry.action,
            reward=entry.reward,
            observation=dict(zip(names, entry.observation, strict=True)),
            env_params=entry.env_params,
        )
        env.current_trajectory.append(entry)

    env.get_cached_trajectory_result, env.write_trajectory = find, append
