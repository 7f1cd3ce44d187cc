"""Snapshots of a step's values as MessagePack, with shortcuts for what environments return most."""

from __future__ import annotations

import sys
from typing import Any

import msgspec

from trajstore import values
from trajstore.errors import InvalidTypeError

_encode = msgspec.msgpack.Encoder().encode
_NONE, _EMPTY = _encode(None), _encode({})
_array_headers: dict[tuple[Any, tuple[int, ...]], bytes] = {}


def one_reward(reward: Any) -> Any:
    """The element of a reward that is an array or tensor of shape `()` or `(1,)`. Any other value is returned."""
    shape = getattr(reward, "shape", None)
    if shape is None:
        return reward
    if tuple(shape) not in ((), (1,)):
        raise InvalidTypeError(
            f"reward must be a number or have the shape (1,), got {type(reward).__name__} of shape {tuple(shape)}; "
            "reduce it to one number, and keep its parts in info"
        )
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(reward, numpy.ndarray | numpy.generic):
        return reward.flat[0]  # It stays a NumPy scalar, so that it is stored as that scalar would be.
    return reward.item() if hasattr(reward, "item") else reward


def snapshot(value: Any, path: str) -> bytes:
    """The same bytes as `values.pack` of the plain value, without class tags."""
    kind = type(value)
    if kind is float or (kind is int and -(2**63) <= value < 2**63):
        return _encode(value)
    if value is None:
        return _NONE
    if kind is dict and not value:
        return _EMPTY
    numpy = sys.modules.get("numpy")
    if numpy is not None:
        if kind is numpy.int64:
            return _encode(int(value))
        if kind is numpy.ndarray and (header := _array_headers.get((value.dtype, value.shape))) is not None:
            content: bytes = value.tobytes()
            return header + content
    data = values.pack(values.plain(value, path, tags=False))
    if numpy is not None and kind is numpy.ndarray:
        if len(_array_headers) >= 1000:
            _array_headers.clear()
        _array_headers[value.dtype, value.shape] = data[: len(data) - value.nbytes]  # The content comes last.
    return data
