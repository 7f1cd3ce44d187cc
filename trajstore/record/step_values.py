"""Snapshots of a step's values as MessagePack, with shortcuts for what environments return most."""

from __future__ import annotations

import sys
from typing import Any

import msgspec

from trajstore import values

_encode = msgspec.msgpack.Encoder().encode
_NONE, _EMPTY = _encode(None), _encode({})
_array_headers: dict[tuple[Any, tuple[int, ...]], bytes] = {}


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
