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
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from trajstore import values
from trajstore.projection.database import Connection, identifier, literal

MOST_FIELDS = 1000  # Of each part. Every column costs each query a little time.
# The JSON object of each part, from the columns of `records`.
PARTS = {
    "param": "internal.settings_of(action, env_params)",
    "result": "internal.metrics(observation, metric_names::VARCHAR[])",
}
_UNUSABLE = re.compile(r"[\x00-\x1f\x7f]|\A§|\A\Z")  # The view internal.typed_trials marks its own columns with §.
_KINDS = {"UBIGINT": "small", "BIGINT": "small", "DOUBLE": "DOUBLE", "BOOLEAN": "BOOLEAN", "VARCHAR": "VARCHAR"}
# json_structure does not tell how large an integer is, so objects that may have a large one are looked at whole.
_SHAPES = """
    SELECT is_whole, CASE WHEN is_whole THEN object ELSE json_structure(object) END, count(*)
    FROM (SELECT object, regexp_matches(object::VARCHAR, ':-?[0-9]{{16}}') AS is_whole FROM ({}))
    WHERE object IS NOT NULL
    GROUP BY ALL
"""


class Column(NamedTuple):
    part: str
    key: str
    type: str


class _Part(msgspec.Struct):
    """For each key, the number of trials with each kind of value. Once it `is_full`, no key is added any more."""

    counts: dict[str, dict[str, int]] = {}
    is_full: bool = False


class Fields:
    def __init__(self, state: bytes) -> None:
        self._parts = defaultdict(_Part, msgspec.json.decode(state, type=dict[str, _Part]))

    def state(self) -> bytes:
        return msgspec.json.encode(dict(self._parts))

    def count(self, connection: Connection, trials: str, sign: int = 1) -> set[tuple[str, str]]:
        """Count in the trials of a relation, or with `sign` -1 count them out. Returns their parts and keys."""
        seen = set()
        for name, expression in PARTS.items():
            part, found = self._parts[name], Counter[tuple[str, str]]()
            new: set[str] = set()
            for is_whole, text, rows in connection.execute(
                _SHAPES.format(f"SELECT {expression} AS object FROM {trials}")
            ).fetchall():
                shape = values.from_json(text)
                shape = shape if isinstance(shape, dict) else {}
                for key, value in shape.items():
                    found[key, _kind_of_value(value) if is_whole else _kind_of_structure(value)] += rows
                new |= shape.keys() - part.counts.keys()
            for key in sorted(new) if sign > 0 else ():
                part.is_full |= len(part.counts) >= MOST_FIELDS
                if not part.is_full:
                    part.counts[key] = {}
            for (key, kind), rows in found.items():
                if (kinds := part.counts.get(key)) is not None:
                    kinds[kind] = kinds.get(kind, 0) + sign * rows
                    seen.add((name, key))
        return seen

    def columns(self) -> dict[str, Column]:
        """By name. Of keys that differ only in case, the lower-case one keeps its name and the others get numbers."""
        found = {}
        for name, part in self._parts.items():
            kinds = {key: {kind for kind, rows in counts.items() if rows} for key, counts in part.counts.items()}
            labels = {key: _UNUSABLE.sub("?", key) for key in kinds if kinds[key]}
            reserved, taken = {label.lower() for label in labels.values()}, {"_"}
            for key in sorted(labels, key=lambda key: (key == labels[key], key), reverse=True):
                label, number = labels[key], 1
                while label.lower() in taken or (number > 1 and label.lower() in reserved):
                    number += 1
                    label = f"{labels[key]}#{number}"
                taken.add(label.lower())
                found[f"{name}:{label}"] = Column(name, key, _type_for(kinds[key] - {"NULL"}))
        return found


def with_values(trials: str, columns: dict[str, Column]) -> str:
    """A query for the rows of a relation with these typed columns added. Each object is parsed once."""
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
    left_out = f" EXCLUDE ({', '.join(item.rpartition(' ')[2] for item in parsed)})" if parsed else ""
    return f"SELECT {_listed([f'*{left_out}', *picked])} FROM (SELECT {_listed(['*', *parsed])} FROM {trials})"


def _listed(items: Iterable[str]) -> str:
    return ", ".join(items)


def _extracted(expression: str, key: str, kind: str) -> str:
    """For a key that cannot be the name of a field. It is spelled in hex, since it may hold any character."""
    pointer = "/" + key.replace("~", "~0").replace("/", "~1")
    value = f"nullif(json_extract({expression}, decode(unhex('{pointer.encode().hex()}')))::VARCHAR, 'null')"
    return f"json_extract_string({value}, '$')" if kind == "VARCHAR" else f"{value}::{kind}"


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
