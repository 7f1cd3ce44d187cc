"""The typed columns behind `params` and `results`.

Each key has one name and one type in the whole store, because DuckDB would otherwise reconcile the slots by rounding
numbers and by merging names that differ in case. Both follow from how many trials have each kind of value for each key,
so they do not depend on the order of events.

The columns are flat, and the view packs them. Slots whose STRUCT columns have different fields crash DuckDB 2.0, and
read as NULL in DuckDB 1.5.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from trajstore import values
from trajstore.projection.database import Connection, identifier, literal

MOST_FIELDS = 1000  # Of each part. Every column costs each query a little time.
# The JSON object of each part, from the columns of `records`.
PARTS = {
    "param": "internal.settings_of(action, env_params)",
    "result": "metrics",
}
_UNUSABLE = re.compile(r"[\x00-\x1f\x7f]|\A\Z")
_KINDS = {"UBIGINT": "small", "BIGINT": "small", "DOUBLE": "DOUBLE", "BOOLEAN": "BOOLEAN", "VARCHAR": "VARCHAR"}
# An object's shape is its json_structure. That does not tell how large an integer is, so an object that may have a
# large one stands for itself, after an equals sign. Matching the usual shape with a pattern is faster than either.
_SHAPE = """
    CASE
        {usual}
        WHEN regexp_matches({part}::VARCHAR, ':(-[0-9]{{15}}|[0-9]{{16}})') THEN '=' || {part}
        ELSE json_structure({part})::VARCHAR
    END
"""
_PATTERNS = {"UBIGINT": r"\d{1,15}", "BIGINT": r"-\d{1,15}", "DOUBLE": r"-?\d+[.e][-+e\d]+", "NULL": "null"}
_PATTERNS |= {"BOOLEAN": "(?:true|false)", "VARCHAR": r'"[^"\\]*"'}
_PLAIN_KEY = re.compile(r"[\w./ -]+", re.ASCII)
_MANY_ROWS = 10_000


class Column(NamedTuple):
    part: str
    key: str
    type: str


class Survey(NamedTuple):
    keys: set[tuple[str, str]]  # Each with its part.
    used: set[str]  # The watched columns that are not all NULL.


class _Part(msgspec.Struct):
    """For each key, the number of trials with each kind of value. Once it `is_full`, no key is added any more."""

    counts: dict[str, dict[str, int]] = {}
    is_full: bool = False


class Fields:
    def __init__(self, state: bytes) -> None:
        self._parts = defaultdict(_Part, msgspec.json.decode(state, type=dict[str, _Part]))
        self._usual: dict[str, str] = {}

    def state(self) -> bytes:
        return msgspec.json.encode(dict(self._parts))

    def count(self, connection: Connection, trials: str, sign: int = 1, watch: Sequence[str] = ()) -> Survey:
        """Count in the trials of a relation, or with `sign` -1 count them out. Also look at the columns to `watch`."""
        objects = ", ".join(f"{expression} AS {part}" for part, expression in PARTS.items())
        shapes = [_SHAPE.format(part=part, usual=self._usual.get(part, "")) for part in PARTS]
        selected = ", ".join([*shapes, "count(*)", *(f"count({name})" for name in watch)])
        groups = connection.execute(
            f"SELECT {selected} FROM (SELECT *, {objects} FROM {trials}) GROUP BY ALL"
        ).fetchall()
        keys = set()
        for index, part in enumerate(PARTS):
            found = Counter[str]()
            for group in groups:
                found[group[index] or "{}"] += group[len(PARTS)]
            keys |= {(part, key) for key in self._count_shapes(part, found, sign)}
        used = {name for index, name in enumerate(watch, len(PARTS) + 1) if any(group[index] for group in groups)}
        return Survey(keys, used)

    def _count_shapes(self, name: str, shapes: Counter[str], sign: int) -> set[str]:
        part, found = self._parts[name], Counter[tuple[str, str]]()
        offered: set[str] = set()
        for text, rows in shapes.items():
            shape = values.from_json(text.removeprefix("="))
            shape = shape if isinstance(shape, dict) else {}
            for key, value in shape.items():
                found[key, _kind_of_value(value) if text[0] == "=" else _kind_of_structure(value)] += rows
            if len(shape) <= MOST_FIELDS:  # One huge object must not use up the limit.
                offered |= shape.keys()
            if rows >= _MANY_ROWS and 2 * rows > shapes.total() and (pattern := _pattern(text)):
                self._usual[name] = f"WHEN regexp_full_match({name}::VARCHAR, {literal(pattern)}) THEN {literal(text)}"
        for key in sorted(offered - part.counts.keys()) if sign > 0 else ():
            part.is_full |= len(part.counts) >= MOST_FIELDS
            if not part.is_full:
                part.counts[key] = {}
        for (key, kind), rows in found.items():
            if (kinds := part.counts.get(key)) is not None:
                kinds[kind] = kinds.get(kind, 0) + sign * rows
        return {key for key, _ in found}

    def columns(self) -> dict[str, Column]:
        """By name. Of keys that differ only in case, the lower-case one keeps its name and the others get numbers."""
        found = {}
        for name in PARTS:
            part = self._parts[name]
            kinds = {key: {kind for kind, rows in counts.items() if rows} for key, counts in part.counts.items()}
            labels = {key: _UNUSABLE.sub("?", key) for key in kinds if kinds[key]}
            reserved, taken = {label.lower() for label in labels.values()}, set()
            for key in sorted(labels, key=lambda key: (key == labels[key], key), reverse=True):
                label, number = labels[key], 1
                while label.lower() in taken or (number > 1 and label.lower() in reserved):
                    number += 1
                    label = f"{labels[key]}#{number}"
                taken.add(label.lower())
                found[f"{name}:{label}"] = Column(name, key, _type_for(kinds[key] - {"NULL"}))
        return found


def with_values(trials: str, kept: Iterable[str], columns: dict[str, Column]) -> str:
    """A query for the `kept` columns of a relation, and these typed ones. Each object is parsed once."""
    parsed, picked = [], []
    for part, expression in PARTS.items():
        own = {name: column for name, column in columns.items() if column.part == part}
        plain = {column.key: column.type for name, column in own.items() if name == f"{part}:{column.key}"}
        if plain:
            parsed.append(
                f"json_transform({expression}, {literal(msgspec.json.encode(plain).decode())}) AS {part}_values"
            )
        for name, (_, key, kind) in own.items():
            value = f"{part}_values.{identifier(key)}" if key in plain else _extracted(expression, key, kind)
            picked.append(f"{value} AS {identifier(name)}")
    inner = ", ".join(["*", *parsed])
    return f"SELECT {', '.join([*kept, *picked])} FROM (SELECT {inner} FROM {trials})"


def _extracted(expression: str, key: str, kind: str) -> str:
    """For a key that cannot be the name of a field. It is spelled in hex, since it may hold any character."""
    pointer = "/" + key.replace("~", "~0").replace("/", "~1")
    value = f"nullif(json_extract({expression}, decode(unhex('{pointer.encode().hex()}')))::VARCHAR, 'null')"
    return f"json_extract_string({value}, '$')" if kind == "VARCHAR" else f"{value}::{kind}"


def _pattern(shape: str) -> str | None:
    """A regular expression that matches only objects of this shape, if it is flat and its keys are plain."""
    members = values.from_json(shape) if shape.startswith("{") else {}
    if not members or not all(_PLAIN_KEY.fullmatch(key) and str(kind) in _PATTERNS for key, kind in members.items()):
        return None
    return "\\{" + ",".join(f'"{re.escape(key)}":{_PATTERNS[kind]}' for key, kind in members.items()) + "\\}"


def _kind_of_structure(structure: Any) -> str:
    return "NULL" if structure == "NULL" else _KINDS.get(structure, "JSON") if isinstance(structure, str) else "JSON"


def _kind_of_value(value: Any) -> str:
    """A `small` integer fits a double exactly, and a `large` one fits a BIGINT."""
    if type(value) is int:
        return "small" if abs(value) < 10**15 else "large" if -(2**63) <= value < 2**63 else "JSON"
    return {type(None): "NULL", bool: "BOOLEAN", float: "DOUBLE", str: "VARCHAR"}.get(type(value), "JSON")


def _type_for(kinds: set[str]) -> str:
    """The type that holds all these kinds of value without loss."""
    if kinds <= {"small", "large"}:
        return "BIGINT"
    if kinds <= {"small", "DOUBLE"}:
        return "DOUBLE"
    return next(iter(kinds)) if len(kinds) == 1 else "JSON"
