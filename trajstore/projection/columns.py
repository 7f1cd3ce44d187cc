"""Arrow columns built straight from buffers, and handed to DuckDB.

`pyarrow.array` and DuckDB's own Arrow support import pandas where it is installed, which would add half a
second to every command that touches the projection.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, chain
from operator import attrgetter
from typing import Any

import pyarrow as pa

from trajstore.projection.database import Connection

_TYPES = {
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "BOOLEAN": pa.bool_(),
    "VARCHAR": pa.string(),
    "JSON": pa.string(),
    "BLOB": pa.binary(),
}
_STREAM_ROWS = 32_768  # DuckDB's threads share a stream batch by batch.
_NUMBER_CODES = {"BIGINT": "q", "DOUBLE": "d"}
_BIT_DIGITS = bytes.maketrans(b"\0\1", b"01")


def column(values: Sequence[Any], sql_type: str) -> Any:
    """None becomes NULL. Text columns take `str` or UTF-8 `bytes`."""
    kind, count = _TYPES[sql_type], len(values)
    if sql_type in _NUMBER_CODES:
        with suppress(struct.error):  # There is a None among them.
            return _from_buffers(kind, count, None, packed(values, _NUMBER_CODES[sql_type]))
    nulls = values.count(None)
    if nulls == count:
        return pa.nulls(count, kind)
    valid = _bits([value is not None for value in values]) if nulls else None
    if sql_type == "BOOLEAN":
        buffers: list[Any] = [_bits([bool(value) for value in values])]
    elif sql_type in _NUMBER_CODES:
        buffers = [packed([0 if value is None else value for value in values], _NUMBER_CODES[sql_type])]
    else:
        items = [value.encode() if type(value) is str else value or b"" for value in values]
        buffers = [array("i", accumulate(map(len, items), initial=0)), b"".join(items)]
    return _from_buffers(kind, count, valid, *buffers)


def numbers(parts: Sequence[Sequence[Any]], sql_type: str) -> Any:
    """One column of the numbers of all parts."""
    try:
        data = b"".join([packed(part, _NUMBER_CODES[sql_type]) for part in parts])
    except struct.error:  # There is a None among them.
        return column(list(chain.from_iterable(parts)), sql_type)
    return _from_buffers(_TYPES[sql_type], len(data) // 8, None, data)


def packed(numbers: Sequence[Any], code: str = "q") -> bytes:
    """The numbers as the bytes of a C array. This is twice as fast as the `array` module."""
    return numbers.tobytes() if isinstance(numbers, array) else struct.pack(f"{len(numbers)}{code}", *numbers)


def flags(one_byte_each: bytearray) -> Any:
    return _from_buffers(pa.bool_(), len(one_byte_each), None, _bits(one_byte_each))


def integers(data: bytes) -> Any:
    return _from_buffers(pa.int64(), len(data) // 8, None, data)


def blobs(data: bytes, count: int) -> Any:
    """Split `data` into `count` values of equal length. If `data` is empty, all values are NULL."""
    if not data:
        return pa.nulls(count, pa.binary())
    return _from_buffers(pa.binary(len(data) // count), count, None, data).cast(pa.binary())


def text_lines(data: bytes, count: int) -> Any:
    """One value per line; an empty line is NULL."""
    if not data:
        return pa.nulls(count, pa.string())
    import pyarrow.compute as pc  # Slow to import, and recorded events do not need it.

    whole = _from_buffers(pa.string(), 1, None, array("i", [0, len(data)]), data)
    items = pc.split_pattern(whole, "\n").values
    valid = pc.binary_length(items).cast(pa.bool_()).buffers()[1]
    return pa.Array.from_buffers(pa.string(), count, [valid, *items.buffers()[1:]])


def sparse(values: Mapping[int, Any], count: int, sql_type: str) -> Any:
    return (
        column([values.get(index) for index in range(count)], sql_type) if values else pa.nulls(count, _TYPES[sql_type])
    )


def _bits(values: Sequence[int]) -> bytes:
    return int(bytes(values)[::-1].translate(_BIT_DIGITS), 2).to_bytes(len(values) // 8 + 1, "little")


def _from_buffers(kind: Any, count: int, *buffers: Any) -> Any:
    return pa.Array.from_buffers(kind, count, [None if data is None else pa.py_buffer(data) for data in buffers])


def schema(types: Mapping[str, str]) -> Any:
    """The Arrow schema for these SQL types. JSON columns are marked as JSON, so that DuckDB does not validate them."""
    json = {"ARROW:extension:name": "arrow.json"}
    return pa.schema(
        [pa.field(name, _TYPES[kind], metadata=json if kind == "JSON" else None) for name, kind in types.items()]
    )


def table(rows: Sequence[Any], types: Mapping[str, str]) -> Any:
    """A table of the rows' attributes that are named in `types`."""
    arrays = [column(list(map(attrgetter(name), rows)), kind) for name, kind in types.items()]
    return pa.Table.from_arrays(arrays, schema=schema(types))


class _Stream:
    def __init__(self, data: Any) -> None:
        self._data = data

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._data.to_reader(_STREAM_ROWS).__arrow_c_stream__()


@contextmanager
def incoming(connection: Connection, data: Any) -> Iterator[None]:
    """Make an Arrow table visible to SQL as `incoming`."""
    connection.register("incoming", _Stream(data))
    yield  # After a failure the connection is closed, and unregistering would only hide the cause.
    connection.unregister("incoming")
