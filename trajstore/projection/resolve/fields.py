"""The typed columns behind `params` and `results`.

Each key has one name and one type in the whole store, because DuckDB would otherwise reconcile the slots by rounding
numbers and by merging names that differ in case. Both follow from how many trials have each kind of value for each key,
so they do not depend on the order of events. Values that do not fit a key's type go to a second column. A type that
held them all would have to be text or JSON, and one stray "oom" would make every run's numbers sort as text.

The columns are flat, and the view packs them. Slots whose STRUCT columns have different fields crash DuckDB 2.0, and
read as NULL in DuckDB 1.5.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from trajstore import values
from trajstore.projection.database import Connection, identifier, literal

MOST_FIELDS = 1000  # Of each part. Every column costs each query a little time.
# The JSON object of each part, from the columns of `records`.
PARTS = {
    "param": "internal.params_of(action, env_params)",
    "result": "metrics",
}
_UNUSABLE = re.compile(r"[\x00-\x1f\x7f]|\A\Z")
_KINDS = {"UBIGINT": "small", "BIGINT": "small", "DOUBLE": "DOUBLE", "BOOLEAN": "BOOLEAN", "VARCHAR": "VARCHAR"}
# An object's shape is its json_structure. That does not tell how large an integer is, so an object that may have a
# large one stands for itself, after an equals sign. Matching the usual shape with a pattern is faster than either.
_SHAPE = """
    CASE
        WHEN regexp_full_match({part}::VARCHAR, {pattern}) THEN 'usual'
        WHEN regexp_matches({part}::VARCHAR, ':(-[0-9]{{15}}|[0-9]{{16}})') THEN '=' || {part}
        ELSE json_structure({part})::VARCHAR
    END
"""
_PATTERNS = {"UBIGINT": r"\d{1,15}", "BIGINT": r"-\d{1,14}", "DOUBLE": r"-?\d+[.e][-+e\d]+", "NULL": "null"}
_PATTERNS |= {"BOOLEAN": "(?:true|false)", "VARCHAR": r'"[^"\\]*"'}
# The kinds of value that each type holds without loss.
_HELD = {"DOUBLE": {"small", "DOUBLE"}, "BIGINT": {"small", "large"}}
_HELD |= {"VARCHAR": {"VARCHAR"}, "BOOLEAN": {"BOOLEAN"}, "JSON": {"JSON"}}
_PLAIN_KEY = re.compile(r"[\w./ -]+", re.ASCII)
_MANY_ROWS = 10_000
Shapes = Counter[str]  # How many trials have each shape.


class Column(NamedTuple):
    part: str
    key: str
    type: str
    rest_of: str | None = None  # For a key's second column: the type of its first, which cannot hold these values.


class Survey(NamedTuple):
    keys: set[tuple[str, str]]  # Each with its part.
    used: set[str]  # The watched columns that are not all NULL.
    shapes: dict[str, str]  # By part, if there were many trials and all were alike in it.


class _Part(msgspec.Struct):
    """For each key, the number of trials with each kind of value. Once it `is_full`, no key is added any more."""

    counts: dict[str, dict[str, int]] = {}
    is_full: bool = False


class Fields:
    def __init__(self, state: bytes, earlier: Fields | None = None) -> None:
        """`earlier` are those of the last publish, whose trials the next ones probably resemble."""
        self._parts = defaultdict(_Part, msgspec.json.decode(state, type=dict[str, _Part]))
        # By part: the shape of most objects, and a pattern for it.
        self._usual: dict[str, tuple[str, str]] = earlier._usual if earlier else {}
        self.last_added: Survey | None = earlier.last_added if earlier else None

    def state(self) -> bytes:
        return msgspec.json.encode(dict(self._parts))

    def count(self, connection: Connection, trials: str, sign: int = 1, watch: Sequence[str] = ()) -> Survey:
        """Count in the trials of a relation, or with `sign` -1 count them out. Also look at the columns to `watch`."""
        objects = ", ".join(f"{expression} AS {part}" for part, expression in PARTS.items())
        usual = {part: self._usual.get(part, ("{}", r"\{\}")) for part in PARTS}
        shapes = [_SHAPE.format(part=part, pattern=literal(usual[part][1])) for part in PARTS]
        selected = ", ".join([*shapes, "count(*)", "min(order_ns)", *(f"count({name})" for name in watch)])
        groups = connection.execute(
            f"SELECT {selected} FROM (SELECT *, {objects} FROM {trials}) GROUP BY ALL"
        ).fetchall()
        groups.sort(key=lambda group: group[len(PARTS) + 1] or 0)  # The oldest keys are the first to get a column.
        keys, only = set(), {}
        for index, part in enumerate(PARTS):
            found = Shapes()
            for group in groups:
                found[usual[part][0] if group[index] == "usual" else group[index] or "{}"] += group[len(PARTS)]
            keys |= {(part, key) for key in self._count_shapes(part, found, sign)}
            if len(found) == 1 and found.total() >= _MANY_ROWS and _pattern(shape := next(iter(found))):
                only[part] = shape
        used = {name for index, name in enumerate(watch, len(PARTS) + 2) if any(group[index] for group in groups)}
        return Survey(keys, used, only)

    def counted_keys(self, shapes: Mapping[str, Iterable[str]]) -> set[tuple[str, str]] | None:
        """The keys of trials with these shapes in each part, if more of them would leave the columns as they are."""
        found = {(part, *member) for part, own in shapes.items() for shape in own for member in _kinds(shape).items()}
        is_counted = all(self._parts[part].counts.get(key, {}).get(kind) for part, key, kind in found)
        return {(part, key) for part, key, _ in found} if is_counted and shapes.keys() == PARTS.keys() else None

    def count_alike(self, shapes: Mapping[str, Shapes]) -> None:
        """Count in trials whose shapes are known."""
        for part, own in shapes.items():
            self._count_shapes(part, own, 1)

    def _count_shapes(self, name: str, shapes: Shapes, sign: int) -> set[str]:
        part, found = self._parts[name], Counter[tuple[str, str]]()
        offered: dict[str, str] = {}
        many = max(_MANY_ROWS, shapes.total() // 2 + 1)
        for text, rows in shapes.items():
            kinds = _kinds(text)
            for member in kinds.items():
                found[member] += rows
            if len(kinds) <= MOST_FIELDS:  # One huge object must not use up the limit.
                offered |= kinds
            if rows >= many and (pattern := _pattern(text)):
                self._usual[name] = text, pattern
        for key in [key for key in offered if key not in part.counts] if sign > 0 else ():
            part.is_full |= len(part.counts) >= MOST_FIELDS
            if not part.is_full:
                part.counts[key] = {}
        for (key, kind), rows in found.items():
            if (counts := part.counts.get(key)) is not None:
                counts[kind] = counts.get(kind, 0) + sign * rows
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
                own, kind = kinds[key] - {"NULL"}, _type_for(kinds[key] - {"NULL"})
                columns = {labels[key]: Column(name, key, kind)}
                if not own <= _HELD[kind]:
                    columns[f"{labels[key]}#other"] = Column(name, key, "JSON", kind)
                for wanted, column in columns.items():
                    label, number = wanted, 1
                    while label.lower() in taken or (label != labels[key] and label.lower() in reserved):
                        number += 1
                        label = f"{wanted}#{number}"
                    taken.add(label.lower())
                    found[f"{name}:{label}"] = column
        return found


def has_shapes(shapes: dict[str, str]) -> list[str]:
    """Conditions that only a trial with the `shapes` of a survey meets."""
    return [
        f"regexp_full_match(coalesce({PARTS[part]}, '{{}}')::VARCHAR, {literal(str(_pattern(shape)))})"
        for part, shape in shapes.items()
    ]


def with_values(trials: str, kept: Iterable[str], columns: dict[str, Column]) -> str:
    """A query for the `kept` columns of a relation, and these typed ones. Each object is parsed once."""
    parsed, picked = [], []
    for part, expression in PARTS.items():
        own = {name: column for name, column in columns.items() if column.part == part}
        mixed = {column.key for column in own.values() if column.rest_of}
        plain = {key: kind for name, (_, key, kind, _) in own.items() if name == f"{part}:{key}"}
        if plain := plain | dict.fromkeys(mixed & plain.keys(), "JSON"):
            structure = literal(msgspec.json.encode(plain).decode())
            parsed.append(f"json_transform({expression}, {structure}) AS {part}_values")
        for name, column in own.items():
            is_plain = column.key in plain
            value = f"{part}_values.{identifier(column.key)}" if is_plain else _extracted(expression, column.key)
            value = value if is_plain and column.key not in mixed else _if_held(value, column)
            picked.append(f"{value} AS {identifier(name)}")
    inner = ", ".join(["*", *parsed])
    return f"SELECT {', '.join([*kept, *picked])} FROM (SELECT {inner} FROM {trials})"


def _extracted(expression: str, key: str) -> str:
    """For a key that cannot be a field's name. It is spelled in hex, to hold any character."""
    pointer = "/" + key.replace("~", "~0").replace("/", "~1")
    return f"json_extract({expression}, decode(unhex('{pointer.encode().hex()}')))"


def _if_held(json: str, column: Column) -> str:
    """A JSON value in the column's type, or NULL if it belongs in the key's other column."""
    text = f"nullif({json}::VARCHAR, 'null')"
    value = "json_extract_string(value, '$')" if column.type == "VARCHAR" else f"value::{column.type}"
    held = ", ".join(map(literal, sorted(_HELD[column.rest_of or column.type])))
    fits = f"internal.value_kind(value) {'NOT IN' if column.rest_of else 'IN'} ({held})"
    return f"list_transform([{text}], lambda value: CASE WHEN {fits} THEN {value} END)[1]"


def _pattern(shape: str) -> str | None:
    """A regular expression that matches only objects of this shape, if it is flat and its keys are plain."""
    if not shape.startswith("{"):
        return None
    members = values.from_json(shape)
    if not all(_PLAIN_KEY.fullmatch(key) and str(kind) in _PATTERNS for key, kind in members.items()):
        return None
    return "\\{" + ",".join(f'"{re.escape(key)}":{_PATTERNS[kind]}' for key, kind in members.items()) + "\\}"


def _kinds(shape: str) -> dict[str, str]:
    """The kind of each key's value."""
    members, kind_of = (
        values.from_json(shape.removeprefix("=")),
        _kind_of_value if shape[0] == "=" else _kind_of_structure,
    )
    return {key: kind_of(value) for key, value in members.items()} if isinstance(members, dict) else {}


def _kind_of_structure(structure: Any) -> str:
    return "NULL" if structure == "NULL" else _KINDS.get(structure, "JSON") if isinstance(structure, str) else "JSON"


def _kind_of_value(value: Any) -> str:
    """A `small` integer fits a double exactly, and a `large` one fits a BIGINT."""
    if type(value) is int:
        return "small" if -(10**14) < value < 10**15 else "large" if -(2**63) <= value < 2**63 else "JSON"
    return {type(None): "NULL", bool: "BOOLEAN", float: "DOUBLE", str: "VARCHAR"}.get(type(value), "JSON")


def _type_for(kinds: set[str]) -> str:
    """Numbers come first, then text."""
    if "DOUBLE" in kinds:
        return "DOUBLE"
    return next((name for name, held in _HELD.items() if name != "DOUBLE" and kinds & held), "BIGINT")
