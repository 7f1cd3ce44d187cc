"""Projecting environment steps. Small arrays become JSON lists. Large ones stay in the log, and SQL sees a placeholder.

Nothing here uses NumPy, because it may not be installed on the machine that runs the queries.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from trajstore import values
from trajstore.events import Step, StepsRecorded
from trajstore.projection import columns, migrations
from trajstore.projection.draft import Draft

LARGE_BYTES = 2048
_INSERT_BYTES = 2 << 20
_FORMATS = {"b1": "?", "i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "i8": "q", "u8": "Q"}
_FORMATS |= {"f2": "e", "f4": "f", "f8": "d"}
_FIELDS = {"raw_reward": "reward"}
_encode = msgspec.json.Encoder().encode


class _Batch(NamedTuple):
    batch: int
    address: str


def new_steps(draft: Draft, events: Sequence[StepsRecorded]) -> Iterator[Any]:
    """Arrow tables of the batches that are not stored yet. One that was retried is in the log twice."""
    offered = {event.batch: event for event in events}
    query = f"SELECT batch FROM {draft.everywhere('step_batches')} WHERE batch IN ({', '.join(map(str, offered))})"
    for (batch,) in draft.connection.execute(query).fetchall():
        del offered[batch]
    steps: list[Step] = []
    batches: list[int] = []
    size = 0
    for number, event in enumerate(offered.values(), 1):
        steps += event.decode()
        batches += [event.batch] * event.count
        size += event.size
        if size >= _INSERT_BYTES or number == len(offered):
            yield _table(steps, batches)
            steps, batches, size = [], [], 0
    if offered:
        draft.insert("step_batches", [_Batch(event.batch, event.address) for event in offered.values()])


def _table(steps: list[Step], batches: list[int]) -> Any:
    types = dict(takewhile(lambda column: column[0] != "run_id", migrations.tables()["env_steps"].items()))
    arrays = []
    for name, kind in types.items():
        cells: list[Any] = batches if name == "batch" else list(map(attrgetter(_FIELDS.get(name, name)), steps))
        arrays.append(columns.column(_json_column(cells) if kind == "JSON" else cells, kind))
    return pa.Table.from_arrays(arrays, schema=columns.schema(types))


def _json_column(cells: Iterable[msgspec.Raw]) -> list[bytes | None]:
    """Convert MessagePack cells to JSON.

    There are fast paths for the two usual cases: a few short values that repeat, and arrays of one dtype and shape.
    """
    texts: list[bytes | None] = []
    short: dict[bytes, bytes | None] = {}
    shortcuts: dict[int, tuple[bytes, Callable[[bytes], bytes]] | None] = {}
    for data in map(bytes, cells):
        size = len(data)
        if size < 10:
            if data not in short:
                short[data] = _json(data)
            texts.append(short[data])
            continue
        if size not in shortcuts:
            shortcuts[size] = _shortcut(data)
        shortcut = shortcuts[size]
        if shortcut is not None and data.startswith(shortcut[0]) and b"null" not in (text := shortcut[1](data)):
            texts.append(text)
        else:
            texts.append(_json(data))
    return texts


class _Array(NamedTuple):
    dtype: str
    shape: list[int]
    content: bytes


def _shortcut(data: bytes) -> tuple[bytes, Callable[[bytes], bytes]] | None:
    """A fast path for packed arrays with the same dtype and shape as `data`, or None if there is none.

    Returns the header bytes that such arrays start with, and a function that converts one to JSON. The function's
    result is correct only if all the numbers are finite.
    """
    array = values.unpack(data, _Array)
    if type(array) is not _Array:
        return None
    start = len(data) - len(array.content)
    if len(array.content) > LARGE_BYTES:
        stand_in = _encode(_array_for_sql(*array))
        return data[:start], lambda _: stand_in
    if len(array.shape) != 1 or array.dtype[1:] not in _FORMATS:
        return None
    read = struct.Struct(_format(array.dtype, array.shape[0])).unpack_from
    return data[:start], lambda packed: _encode(read(packed, start))


def _json(data: bytes) -> bytes | None:
    value = values.unpack(data, _array_for_sql)
    if value is None:
        return None
    try:
        text = _encode(value)
        if b"null" not in text:  # msgspec writes NaN and infinity as null, so text with a null may have lost them.
            return text
    except (TypeError, ValueError):
        pass  # A key that is not text, or a lone surrogate.
    return values.JsonWriter().write(value)


def _format(dtype: str, count: int) -> str:
    return f"{'>' if dtype[0] == '>' else '<'}{count}{_FORMATS[dtype[1:]]}"


def _array_for_sql(dtype: str, shape: list[int], content: bytes) -> Any:
    if shape == [0]:
        return []
    if not 0 < len(content) <= LARGE_BYTES or (dtype[1:] not in _FORMATS and dtype[1] != "U"):
        return {"__array__": dtype, "shape": shape}
    items: list[Any]
    if dtype[1] == "U":
        text, width = content.decode("utf-32-be" if dtype[0] == ">" else "utf-32-le", "replace"), int(dtype[2:])
        items = [text[start : start + width].rstrip("\0") for start in range(0, len(text), width)]
    else:
        items = list(struct.unpack(_format(dtype, math.prod(shape)), content))
    for width in shape[:0:-1]:
        items = [items[start : start + width] for start in range(0, len(items), width)]
    return items if shape else items[0]
