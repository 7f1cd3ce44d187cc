"""Recording a Stable-Baselines3 training: `model.learn(steps, callback=Record(store, "ppo"))`."""

from importlib.util import find_spec

from trajstore.errors import needs_extra

if find_spec("stable_baselines3") is None:
    raise needs_extra("recording a training", "stable-baselines3", "sb3")

from trajstore.integrations.sb3.callback import Record

__all__ = ["Record"]
