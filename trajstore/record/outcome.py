"""Normalises what an environment's `reset` and `step` return, whichever API convention it follows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from trajstore.errors import InvalidTypeError


class Outcome(NamedTuple):
    observation: Any
    reward: Any
    terminated: bool
    truncated: bool
    info: Any


def was_cut_off(info: Any) -> bool:
    """Whether an episode that reports only `done` was truncated by a step limit."""
    return isinstance(info, Mapping) and (
        bool(info.get("TimeLimit.truncated")) or str(info.get("reason")) == "max_steps_reached"
    )


def of_reset(result: Any) -> tuple[Any, Any]:
    """The first observation and its info. A pair ending in a dict is read as Gymnasium's `(observation, info)`."""
    if hasattr(result, "observation") and any(hasattr(result, name) for name in ("reward", "done", "info")):
        return result.observation, getattr(result, "info", None)
    if type(result) is tuple and len(result) == 2 and isinstance(result[1], dict):
        return result
    return result, None


def of_step(result: Any) -> Outcome:
    """Read Gymnasium's five-tuple, the older four-tuple, or an object or mapping with named parts."""
    parts: Mapping[str, Any] = {}
    if isinstance(result, Mapping):
        parts = result
    elif hasattr(result, "observation"):
        parts = {name: getattr(result, name) for name in (*Outcome._fields, "done") if hasattr(result, name)}
    elif isinstance(result, tuple | list) and len(result) in (4, 5):
        names = Outcome._fields if len(result) == 5 else ("observation", "reward", "done", "info")
        parts = dict(zip(names, result, strict=True))
    if not {"observation", "reward"} <= parts.keys() or parts.keys().isdisjoint(("done", "terminated")):
        raise InvalidTypeError(
            f"the environment's step returned a {type(result).__name__}; expected (observation, reward, terminated, "
            "truncated, info), (observation, reward, done, info), or an object with those names"
        )
    done, terminated, info = bool(parts.get("done")), bool(parts.get("terminated")), parts.get("info")
    truncated = bool(parts.get("truncated")) or (done and not terminated and was_cut_off(info))
    return Outcome(parts["observation"], parts["reward"], terminated or (done and not truncated), truncated, info)
