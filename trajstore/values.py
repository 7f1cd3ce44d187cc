"""Exact values: what a stored value may be, and its JSON and MessagePack forms.

A *plain* value is a tree of None, bool, int, float, str, bytes, list, dict and NumPy arrays. NaN, both
infinities and None stay apart, integers keep every digit, and arrays keep dtype and shape.
NumPy is never imported here except to read an array back.
"""

from __future__ import annotations

import dataclasses
import enum
import json
import math
import re
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec.msgpack import Ext

from trajstore.errors import InvalidTypeError, InvalidValueError

MAX_RECORD_BYTES = 64 << 20
MAX_DEPTH = 100
MAX_DIGITS = 4300
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
TOO_MANY_DIGITS = f"an integer has more than {MAX_DIGITS:,} digits"
TOO_LARGE = f"larger than the limit of {MAX_RECORD_BYTES >> 20} MiB for one record"

_INT_LIMIT = 10**MAX_DIGITS
_BIG_INT, _ARRAY, _SURROGATE_TEXT, _PAIRS = 1, 2, 3, 4
_SURROGATE = re.compile("[\ud800-\udfff]")
_NON_FINITE = {"nan": msgspec.Raw(b"NaN"), "inf": msgspec.Raw(b"Infinity"), "-inf": msgspec.Raw(b"-Infinity")}
_pack = msgspec.msgpack.Encoder().encode
_pack_sorted = msgspec.msgpack.Encoder(order="sorted").encode
_encode_json = msgspec.json.Encoder().encode
_decode_json = msgspec.json.Decoder().decode


def plain(value: object, path: str = "value", depth: int = 0, tags: bool = True) -> Any:
    """A deep snapshot of `value` as a plain value. An error names the `path` of the part at fault.

    Dataclasses, structs, pydantic models, sets and enums become mappings with a `__class__` key, so that
    `Adam(lr=1)` and `SGD(lr=1)` never look alike. Without `tags`, they are their fields, items or value.
    """
    kind = type(value)
    if kind is str or kind is float or kind is bool or value is None:
        return value
    if kind is int:
        if not -_INT_LIMIT < value < _INT_LIMIT:
            raise InvalidValueError(f"{path}: {TOO_MANY_DIGITS}")
        return value
    if kind is dict or isinstance(value, Mapping):
        return _plain_mapping(value, path, depth, tags)  # type: ignore[arg-type]
    if isinstance(value, list | tuple):
        if depth >= MAX_DEPTH:
            raise InvalidValueError(f"{path[:80]}: {TOO_DEEP}")
        return [
            item if type(item) is float else plain(item, f"{path}[{index}]", depth + 1, tags)
            for index, item in enumerate(value)
        ]
    return _plain_object(value, path, depth, tags)


def _plain_mapping(value: Mapping[Any, Any], path: str, depth: int, tags: bool) -> dict[Any, Any]:
    if depth >= MAX_DEPTH:
        raise InvalidValueError(f"{path[:80]}: {TOO_DEEP}")
    result = {}
    for key, item in value.items():
        if type(key) is not str:
            key = as_key(plain(key, f"a key of {path}", depth + 1, tags), path)
        kind = type(item)
        if kind is str or kind is float or kind is bool or (kind is int and -_INT_LIMIT < item < _INT_LIMIT):
            result[key] = item
        else:
            result[key] = plain(item, f"{path}[{key!r:.80}]", depth + 1, tags)
    if len(result) != len(value):
        raise InvalidValueError(f"{path}: two keys have the same plain value")
    return result


def as_key(key: Any, path: str = "value") -> Any:
    """A plain value in the hashable form that it has as a mapping's key."""
    if isinstance(key, list):
        return tuple(as_key(item, path) for item in key)
    if isinstance(key, dict):
        raise InvalidValueError(f"{path}: keys must be text, numbers, None, bytes or tuples of those")
    return key


def _plain_object(value: Any, path: str, depth: int, tags: bool) -> Any:
    numpy = sys.modules.get("numpy")
    if numpy is not None:
        if isinstance(value, numpy.floating):
            return float(str(value))  # What the repr shows: float32(0.1) is 0.1, as it is in a CSV file.
        if isinstance(value, numpy.bool_ | numpy.integer | numpy.str_ | numpy.bytes_):
            return value.item()
        if type(value) is numpy.ndarray and value.dtype.kind in "biufU":
            return value.copy()
    for base, convert in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):
        if isinstance(value, base):
            return plain(convert(value), path, depth, tags)  # type: ignore[arg-type]
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, set | frozenset):
        items = plain(list(value), path, depth + 1, tags)
        items.sort(key=canonical)
        return {"__class__": "set", "items": items} if tags else items
    if isinstance(value, enum.Enum) and not tags:
        return plain(value.value, path, depth + 1, tags)
    fields = {"name": value.name, "value": value.value} if isinstance(value, enum.Enum) else fields_of(value)
    if fields is None:
        kind = f"array of {value.dtype}" if hasattr(value, "dtype") else type(value).__qualname__
        raise InvalidTypeError(f"{path}: cannot store a value of type {kind}; convert it to numbers, text or lists")
    content = _plain_mapping(fields, path, depth, tags)
    return {"__class__": type(value).__qualname__, **content} if tags else content


def number(value: object, name: str) -> float | None:
    if type(value) is float or value is None:
        return value
    result = plain(value, name)
    if getattr(result, "shape", None) == ():
        result = plain(result[()], name)
    if type(result) not in (int, float):
        raise InvalidTypeError(f"{name} must be a number, got {type(value).__name__}")
    try:
        return float(result)
    except OverflowError:
        raise InvalidValueError(f"{name} is too large for a double") from None


def seconds(value: Any, name: str) -> float | None:
    """A duration in seconds, from a number or a `datetime.timedelta`."""
    result = number(value.total_seconds() if hasattr(value, "total_seconds") else value, name)
    if result is not None and (result < 0 or math.isnan(result)):
        raise InvalidValueError(f"{name} must be a duration of at least 0 seconds, got {value!r}")
    return result


def fields_of(value: Any) -> dict[str, Any] | None:
    """The fields of a dataclass, msgspec struct or pydantic model instance; None for anything else."""
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if hasattr(type(value), "__pydantic_fields__"):
        return dict(value)
    return None


def check_depth(value: Any) -> None:
    """Refuse decoded JSON or TOML that is nested too deeply."""
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_DEPTH):
        members = (item for parent in level for item in (parent.values() if type(parent) is dict else parent))
        level = [item for item in members if type(item) in (dict, list)]
        if not level:
            return
    raise InvalidValueError(TOO_DEEP)


def pack(value: Any) -> bytes:
    """A plain value as MessagePack, with nothing lost. `unpack` reverses it."""
    return _pack(_wire(value, canonical=False))


def canonical(value: Any) -> bytes:
    """The encoding that identities hash. It is like `pack`, but sorts keys and normalises NaN and negative zero."""
    return _pack_sorted(_wire(value, canonical=True))


def _wire(value: Any, *, canonical: bool) -> Any:
    kind = type(value)
    if kind is str:
        return value if _is_text(value) else Ext(_SURROGATE_TEXT, value.encode(errors="surrogatepass"))
    if kind is int:
        return value if -(1 << 63) <= value < 1 << 64 else Ext(_BIG_INT, b"%d" % value)
    if kind is float:
        return (value + 0.0 if value == value else math.nan) if canonical else value
    if kind is bool or kind is bytes or value is None:
        return value
    if kind is list or kind is tuple:
        return [_wire(item, canonical=canonical) for item in value]
    encode = _pack_sorted if canonical else _pack
    if kind is dict:
        if _has_text_keys(value):
            return {key: _wire(item, canonical=canonical) for key, item in value.items()}
        pairs = [_wire(pair, canonical=canonical) for pair in value.items()]
        return Ext(_PAIRS, encode(sorted(pairs, key=encode) if canonical else pairs))
    if canonical:
        return Ext(_ARRAY, encode([value.dtype.str[1:], value.shape, _wire(value.ravel().tolist(), canonical=True)]))
    return Ext(_ARRAY, encode([value.dtype.str, value.shape, value.tobytes()]))


def _is_text(value: str) -> bool:
    return value.isascii() or not _SURROGATE.search(value)


def storable(text: str) -> str:
    """Escape lone surrogates, so that two texts which differ only in them remain distinct."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _has_text_keys(value: dict[Any, Any]) -> bool:
    try:
        return _is_text("".join(value))
    except TypeError:
        return False


def _numpy_array(dtype: str, shape: list[int], content: bytes) -> Any:
    import numpy

    return numpy.frombuffer(content, dtype).reshape(shape).copy()


def unpack(data: bytes, array: Callable[[str, list[int], bytes], Any] = _numpy_array) -> Any:
    """Reverse `pack`. The function `array` builds each array from its dtype, shape and content."""
    return _unpacker(array)(data)


@cache
def _unpacker(array: Callable[[str, list[int], bytes], Any]) -> Callable[[bytes], Any]:
    def extension(code: int, view: memoryview) -> Any:
        data = bytes(view)
        if code == _BIG_INT:
            return int(data)
        if code == _SURROGATE_TEXT:
            return data.decode(errors="surrogatepass")
        if code == _PAIRS:
            return {as_key(key): item for key, item in unpack(data, array)}
        return array(*unpack(data))

    return msgspec.msgpack.Decoder(ext_hook=extension).decode


class JsonWriter:
    """Writes plain values as the JSON that SQL sees, with bare `NaN` and `Infinity` as DuckDB reads them.

    `lossy` turns true once a value had a part that JSON cannot hold (bytes, an array's dtype, a key that
    is not text, a lone surrogate). The caller then stores the `pack` form beside the JSON.
    """

    __slots__ = ("lossy",)

    def __init__(self) -> None:
        self.lossy = False

    def write(self, value: Any) -> bytes:
        return _encode_json(self._convert(value))

    def _convert(self, value: Any) -> Any:
        kind = type(value)
        if kind is int or kind is bool or value is None:
            return value
        if kind is float:
            return value if math.isfinite(value) else _NON_FINITE[repr(value)]
        if kind is list or kind is tuple:
            return [self._convert(item) for item in value]
        if kind is str and _is_text(value):
            return value
        if kind is dict and _has_text_keys(value):
            return {key: self._convert(item) for key, item in value.items()}
        self.lossy = True
        if kind is str:
            return _SURROGATE.sub("\ufffd", value)
        if kind is dict:
            return {self._key(key): self._convert(item) for key, item in value.items()}
        return value if kind is bytes else self._convert(value.tolist())

    def _key(self, key: Any) -> Any:
        return self._convert(key) if type(key) is str else self.write(key).decode()


def to_json(value: Any) -> str:
    return JsonWriter().write(value).decode()


def from_json(text: str | bytes) -> Any:
    """Read JSON that may hold bare `NaN` and `Infinity`, which msgspec alone refuses."""
    try:
        return _decode_json(text)
    except (msgspec.DecodeError, UnicodeError):
        return json.loads(text)
