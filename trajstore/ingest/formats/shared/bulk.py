"""Decoding the lines of trials fast, each with a decoder that was made for lines of its shape.

A line's shape is the line without its digits, and a sweep has few of them. One line of each shape is decoded in the
general way. It shows how such lines must be respelled, and which keys and kinds of value their actions have. The others
are then decoded into a struct with those keys, which is cheaper than a dict, and says which actions are alike.
"""

from __future__ import annotations

import contextlib
import json
import operator
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from io import BytesIO
from typing import Annotated, Any, ClassVar

import msgspec

from trajstore import credentials, values

Decode = Callable[[bytes], Any]
Respell = Callable[[bytes], bytes]
ROWS_PER_SAMPLE = 8  # A sample that stands for fewer rows than this saves no time.
_DIGITS = b"0123456789"
_MOST_SHAPES, _LONGEST_SHAPE = 2048, 4096
_REFUSALS = (msgspec.MsgspecError, ValueError, RecursionError, OverflowError)
_FINITE = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]


def _json_type(number: Any, depth: int = 5) -> Any:
    """The bulk decoder refuses what is nested deeper, and the exact parser then applies the limit."""
    scalar = int | number | str | bool | None
    if not depth:
        return scalar
    member = _json_type(number, depth - 1)
    return scalar | list[member] | dict[str, member]  # type: ignore[valid-type]


_SETTING = _json_type(_FINITE)
FIELD_TYPES: dict[str, Any] = {
    "step": Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)],
    "action": dict[str, _SETTING],  # type: ignore[valid-type]
    "reward": float | None,
    "observation": _json_type(float),
    "env_params": dict[str, _SETTING] | None,  # type: ignore[valid-type]
}
_MEMBER_TYPES: dict[type, Any] = {
    int: Annotated[int, msgspec.Meta(gt=-(10**14), lt=10**14)],  # A larger one may need another type of column.
    float: _FINITE,
    list: list[_SETTING],  # type: ignore[valid-type]
    dict: FIELD_TYPES["action"],
}


class Action(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """The actions of one subclass have the same keys in the same order, with the same kinds of value."""

    may_hold_secret: ClassVar[bool]


@lru_cache(_MOST_SHAPES)
def _action_type(members: tuple[tuple[str, type], ...], may_hold_secret: bool) -> type[msgspec.Struct]:
    fields = [(f"member{index}", _MEMBER_TYPES.get(kind, kind)) for index, (_, kind) in enumerate(members)]
    keys = {name: key for (name, _), (key, _) in zip(fields, members, strict=True)}
    return msgspec.defstruct(
        "Action", fields, bases=(Action,), rename=keys, namespace={"may_hold_secret": may_hold_secret}
    )


def lines_of(data: bytes) -> list[bytes]:
    return BytesIO(data).readlines()  # Four times as fast as split.


def shapes_of(data: bytes) -> list[bytes]:
    return lines_of(data.translate(None, _DIGITS))


class BulkDecoder:
    """`record_type` makes the struct of a whole line, given the type of its action.

    A line that is not strict JSON is tried again after `respell`, and then after `respell_nonfinite` too.
    """

    def __init__(
        self, record_type: Callable[[Any], type], respell: Respell | None = None, respell_nonfinite: Respell = bytes
    ) -> None:
        self._record_type, self._respell, self._respell_nonfinite = record_type, respell, respell_nonfinite
        self._ways = lru_cache(_MOST_SHAPES)(self._make_ways)
        self._general = self._ways(FIELD_TYPES["action"])
        self._by_shape: dict[bytes, Decode] = {}

    def decode(self, lines: list[bytes], shapes: list[bytes]) -> list[Any]:
        """The record of each line, or None where the exact parser is needed."""
        try:
            decoders = list(map(self._by_shape.__getitem__, shapes))
        except KeyError:
            samples = dict(zip(shapes, lines, strict=True))
            if len(self._by_shape) >= _MOST_SHAPES and len(samples) * ROWS_PER_SAMPLE <= len(lines):
                self._by_shape.clear()  # It is full of other files' shapes.
            for shape, line in samples.items():
                if len(self._by_shape) < _MOST_SHAPES and len(shape) <= _LONGEST_SHAPE and shape not in self._by_shape:
                    self._learn(shape, line)
            decoders = [self._by_shape.get(shape, self._general[0]) for shape in shapes]
        records: list[Any] = []
        remaining = map(operator.call, decoders, lines)
        while len(records) < len(lines):
            try:
                records.extend(remaining)
            except _REFUSALS:
                records.append(next(self._attempts(lines[len(records)]), (0, None))[1])
        return records

    def _attempts(self, line: bytes) -> Iterator[tuple[int, Any]]:
        """Each general way that decodes the line, with the record."""
        for way, decode in enumerate(self._general):
            try:
                yield way, decode(line)
            except _REFUSALS:
                continue

    def _learn(self, shape: bytes, line: bytes) -> None:
        way, record = next(self._attempts(line), (0, None))
        if record is None:
            self._by_shape[shape] = lambda _: None
            return
        self._by_shape[shape] = self._general[way]
        # A struct takes its keys in any order. The shape fixes the order only if no two keys are alike in it.
        keys = {key.encode().translate(None, _DIGITS) for key in record.action}
        if keys and len(keys) == len(record.action) and b"\\" not in shape:
            members: Any = tuple((key, type(value)) for key, value in record.action.items())
            action = _action_type(members, credentials.may_hold_secret(msgspec.json.encode(record.action)))
            with contextlib.suppress(*_REFUSALS):
                (decode := self._ways(action)[way])(line)
                self._by_shape[shape] = decode

    def _make_ways(self, action: Any) -> list[Decode]:
        record_type, respell = self._record_type(action), self._respell
        strict: Decode = msgspec.json.Decoder(record_type).decode

        def with_nonfinite_results(line: bytes) -> Any:
            if b"\\" in line:  # An escape may stand for text that only the exact parser stores without loss.
                raise ValueError
            fields = json.loads(self._respell_nonfinite(respell(line) if respell else line).decode())
            record: Any = msgspec.convert(fields, record_type)
            if record.observation is not None:
                record.observation = msgspec.Raw(values.JsonWriter().write(record.observation))
            return record

        return [strict, *([lambda line: strict(respell(line))] if respell else []), with_nonfinite_results]
