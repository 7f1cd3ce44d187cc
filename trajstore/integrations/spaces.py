"""Gymnasium spaces as plain values and back. Bounds that are the same everywhere are kept as one number."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from trajstore.errors import InvalidValueError


def describe_both(observations: Space[Any], actions: Space[Any]) -> dict[str, Any]:
    return {"observation_space": describe(observations), "action_space": describe(actions)}


def describe(space: Space[Any]) -> dict[str, Any]:
    """Describe a space as plain values. For an unsupported type, only the type's name is kept."""
    if isinstance(space, spaces.Box):
        bounds = {"low": _bound(space.low), "high": _bound(space.high)}
        return {"type": "Box", "dtype": str(space.dtype), "shape": list(space.shape), **bounds}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        sizes = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", "dtype": str(space.dtype), **sizes}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Text):
        lengths = {"min_length": space.min_length, "max_length": space.max_length}
        return {"type": "Text", "charset": space.characters, **lengths}
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": {key: describe(part) for key, part in space.spaces.items()}}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [describe(part) for part in space.spaces]}
    return {"type": type(space).__name__}


def _bound(bound: Any) -> Any:
    return bound.flat[0].item() if bound.size and (bound == bound.flat[0]).all() else bound.tolist()


def rebuild(description: dict[str, Any]) -> Space[Any]:
    fields = dict(description)
    kind = fields.pop("type")
    if kind == "Box":
        low, high = (np.full(fields["shape"], fields[name], fields["dtype"]) for name in ("low", "high"))
        return spaces.Box(low, high, dtype=fields["dtype"])
    if kind == "Dict":
        return spaces.Dict([(key, rebuild(part)) for key, part in fields["spaces"].items()])
    if kind == "Tuple":
        return spaces.Tuple(map(rebuild, fields["spaces"]))
    if kind in ("Discrete", "MultiDiscrete", "MultiBinary", "Text"):
        space: Space[Any] = getattr(spaces, kind)(**fields)
        return space
    raise InvalidValueError(f"a space of type {kind} cannot be exported")
