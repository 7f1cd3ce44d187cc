"""Stacking the values of many steps into an array, or a dict or tuple of arrays. No value is altered to fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trajstore import values

_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64}


def stack_packed(items: Sequence[bytes]) -> Any:
    """Unpack the items and `stack` them, with a fast path for arrays that all have the same dtype and shape."""
    first = values.unpack(items[0]) if items else None
    if isinstance(first, np.ndarray) and first.nbytes:
        start = len(items[0]) - first.nbytes
        header = items[0][:start]
        if all(item.startswith(header) for item in items):
            content = bytearray().join([memoryview(item)[start:] for item in items])
            return np.frombuffer(content, first.dtype).reshape(len(items), *first.shape)
    return stack([values.unpack(item) for item in items])


def stack(items: Sequence[Any]) -> Any:
    """The first axis is the item. Items that share no structure, dtype or shape give an array of objects."""
    if not items:
        return np.empty(0)
    first, kinds = items[0], set(map(type, items))
    if kinds == {np.ndarray} and _alike(items):
        return np.array(items, dtype=first.dtype)
    if kinds == {dict} and first and all(item.keys() == first.keys() for item in items):
        return {key: stack([item[key] for item in items]) for key in first}
    if kinds == {list} and first and all(len(item) == len(first) for item in items):
        parts = [stack(part) for part in zip(*items, strict=True)]
        if all(isinstance(part, np.ndarray) for part in parts) and _alike(parts):
            return np.stack(parts, axis=1, dtype=parts[0].dtype)
        return tuple(parts)
    if len(kinds) == 1 and type(first) in _SCALARS:
        try:
            return np.array(items, dtype=_SCALARS[type(first)])
        except OverflowError:
            pass
    if kinds == {int, float} and all(type(item) is float or abs(item) <= 2**53 for item in items):
        return np.array(items, dtype=np.float64)
    return np.fromiter(items, dtype=object, count=len(items))


def _alike(arrays: Sequence[Any]) -> bool:
    return len({(array.dtype, array.shape) for array in arrays}) == 1


def to_arrow(stacked: Any) -> Any:
    """Convert a result of `stack` to Arrow.

    Arrays with more than one axis become tensors, dicts and tuples become structs, and other objects become JSON.
    """
    import pyarrow as pa

    if isinstance(stacked, dict | tuple):
        parts = stacked if isinstance(stacked, dict) else dict(enumerate(stacked))
        return pa.StructArray.from_arrays([to_arrow(part) for part in parts.values()], list(map(str, parts)))
    if stacked.dtype.kind in "OU" or not stacked.size:
        items = stacked.tolist()
        if all(item is None or type(item) is str for item in items):
            return pa.array(items, pa.string())
        return pa.array([None if item is None else values.to_json(item) for item in items], pa.json_())
    flat = pa.array(stacked.astype(stacked.dtype.newbyteorder("="), copy=False).ravel())
    if stacked.ndim == 1:
        return flat
    rows = pa.FixedSizeListArray.from_arrays(flat, len(flat) // len(stacked))
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(flat.type, stacked.shape[1:]), rows)
