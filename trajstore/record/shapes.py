"""Records the types that `values.plain` discards, so that a memoised function returns the same on a hit as on a miss.

A shape is None if no type was lost, else `[class name, shapes of the members]`. Nothing is imported or unpickled: a
class is looked up only among the loaded modules, and only classes that hold data are instantiated.
"""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import sys
from collections import Counter, OrderedDict
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import msgspec

from trajstore import values
from trajstore.record.captures import qualified_name
from trajstore.record.components import with_fields

Classes = dict[str, type]
_PLAIN = frozenset((str, int, float, bool, bytes, type(None)))


def describe(value: Any, classes: Classes) -> Any:
    """The shape of a value that `values.plain` accepts. Its classes are added to `classes`."""
    kind = type(value)
    if kind in _PLAIN or qualified_name(kind) == "numpy:ndarray":
        return None
    fields = values.fields_of(value)
    if isinstance(value, Mapping):
        members = [item for pair in value.items() for item in pair]
    elif isinstance(value, set | frozenset):
        members = sorted(value, key=lambda item: values.canonical(values.plain(item)))
    else:
        members = list(value if isinstance(value, list | tuple) else (fields or {}).values())
    shapes = [describe(member, classes) for member in members]
    if kind in (list, dict) and not any(shapes):
        return None
    classes[qualified_name(kind)] = kind
    return [qualified_name(kind), shapes if any(shapes) else None]


def rebuild(value: Any, shape: Any, classes: Classes) -> Any:
    """Reverses `values.plain`. Raises LookupError, TypeError or ValueError if a class is gone or has changed."""
    if shape is None:
        return value
    name, shapes = shape
    kind: Any = classes.get(name) or _loaded(name)

    def members(items: Any) -> list[Any]:
        items = list(items)
        return [rebuild(*pair, classes) for pair in zip(items, shapes or [None] * len(items), strict=True)]

    if issubclass(kind, enum.Enum):
        return kind[value["name"]] if isinstance(value, dict) else kind(value)
    if issubclass(kind, Mapping):
        flat = members(item for pair in value.items() for item in pair)
        mapping = dict(zip(flat[::2], flat[1::2], strict=True))
        return kind(mapping) if kind in (OrderedDict, Counter) else mapping
    if issubclass(kind, list | tuple):
        return getattr(kind, "_make", kind)(members(value))
    if issubclass(kind, set | frozenset):
        return kind(members(value["items"]))
    if issubclass(kind, PurePath | bytearray | str | int | float) or _is_numpy_scalar(kind):
        return kind(value)
    fields = {key: item for key, item in value.items() if key != "__class__"}
    return _instance(kind, dict(zip(fields, members(fields.values()), strict=True)))


def _is_numpy_scalar(kind: type) -> bool:
    return "numpy" in sys.modules and issubclass(kind, sys.modules["numpy"].generic)


def _loaded(name: str) -> type:
    module, _, path = name.partition(":")
    with contextlib.suppress(AttributeError):
        found: object = functools.reduce(getattr, path.split("."), sys.modules[module])
        if isinstance(found, type):
            return found
    raise LookupError(f"no class {name}")


def _instance(kind: Any, fields: dict[str, Any]) -> Any:
    if issubclass(kind, msgspec.Struct):
        return kind(**fields)
    if hasattr(kind, "model_construct"):
        return kind.model_construct(**fields)
    if {field.name for field in dataclasses.fields(kind)} != fields.keys():
        raise TypeError(f"the fields of {kind.__qualname__} have changed")
    return with_fields(kind, fields)
