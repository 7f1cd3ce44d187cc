"""The type that all values of a dataset's column have in common, learnt one value at a time."""

from __future__ import annotations

from typing import Any

import msgspec
import pyarrow as pa

_SCALARS = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_DEEPEST = 12


class Shape:
    """`kind` is the values' Python type, None while all are null, and `object` once they have different types.

    Objects are `ragged` if their keys differ. Only down to `typed_depth` are the fields of such objects followed.
    """

    def __init__(self, typed_depth: int, depth: int = 0) -> None:
        self.kind: type | None = None
        self.ragged = False
        self.parts: dict[str, Shape] = {}  # The fields of an object, or under "" the elements of a list.
        self._typed_depth, self._depth = typed_depth, depth

    def add(self, value: Any) -> bool:
        """Return whether the value showed something new. Few values of a column ever do."""
        kind = type(value)
        if value is None or self.kind is object:
            return False
        if self.kind not in (None, kind) or self._depth > _DEEPEST or (kind is int and abs(value) >> 63):
            self.kind, self.parts = object, {}
            return True
        is_new, self.kind = self.kind is None, kind
        if kind is list:
            for element in value:
                is_new |= self._part("").add(element)
        elif kind is dict:
            if not self.ragged and (not value or not (is_new or value.keys() == self.parts.keys())):
                is_new = self.ragged = True
            if not self.ragged or self._depth <= self._typed_depth:
                for key, field in value.items():
                    is_new |= key not in self.parts
                    is_new |= self._part(key).add(field)
        return is_new

    def _part(self, key: str) -> Shape:
        if key not in self.parts:
            self.parts[key] = Shape(self._typed_depth, self._depth + 1)
        return self.parts[key]

    @property
    def has_mixed_types(self) -> bool:
        return self.kind is object or any(part.has_mixed_types for part in self.parts.values())

    @property
    def is_json(self) -> bool:
        """A field of mixed types makes its whole object JSON, or `datasets` would take the text "2" for a number."""
        if self.kind is dict and self._depth:
            is_untyped = self.ragged and self._depth > self._typed_depth
            return is_untyped or not self.parts or any(part.kind is object for part in self.parts.values())
        return self.kind is object

    def arrow_type(self, *, storage: bool) -> Any:
        """With `storage`, JSON is plain text."""
        if self.is_json:
            return pa.string() if storage else pa.json_()
        if self.kind is list:
            return pa.list_(self._part("").arrow_type(storage=storage))
        if self.kind is dict:
            return pa.struct({key: part.arrow_type(storage=storage) for key, part in self.parts.items()})
        return _SCALARS[self.kind or str]

    def stored(self, value: Any) -> Any:
        """The value as `arrow_type` holds it."""
        if value is None or self.kind in _SCALARS:
            return value
        if self.is_json:
            return msgspec.json.encode(value).decode()
        if self.kind is list:
            return [self.parts[""].stored(element) for element in value]
        return {key: self.parts[key].stored(field) for key, field in value.items()}
