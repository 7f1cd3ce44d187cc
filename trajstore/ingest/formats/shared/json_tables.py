"""The tables in a JSON document, as JSON lines: those of pandas' `to_json`, and a list of rows under some key."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.protocol import File
from trajstore.ingest.formats.shared import nested_keys
from trajstore.ingest.formats.shared.flat_rows import listed
from trajstore.ingest.formats.shared.tables import Row, objects
from trajstore.text.dotted import leaves
from trajstore.text.lines import read_lines
from trajstore.text.literals import is_json, parse_json

_DEEPEST = 4


class Document(NamedTuple):
    """`constants` are the plain values that stand beside the table."""

    text: bytes
    constants: Row


def read(file: File, reward: str) -> Document | None:
    """The rows that have the reward's column. None if the file is no such document, or is a JSON line."""
    try:
        document = _document(file)
    except InvalidValueError:
        return None
    if not isinstance(document, dict | list):
        return None
    is_line = len([line for line in file.head if line.strip()]) == 1
    is_row = _has(document, reward)
    if is_row and is_line and not (_by_column(document) and _height(document) > 1):
        return None
    found = dict(_tables(document, reward))
    if not found:
        return Document(_lines([document]), {}) if is_row and not is_line else None
    if len(found) > 1:  # Equal rows of different tables are different trials.
        found = {path: [_labelled(row, "table", path) for row in rows] for path, rows in found.items()}
    beside = document.items() if isinstance(document, dict) else ()
    constants = {name: value for name, value in beside if isinstance(value, str | int | float)}
    return Document(_as_written(file, _lines([row for rows in found.values() for row in rows])), constants)


def _as_written(file: File, text: bytes) -> bytes:
    """A row that fills a line of the file keeps that line's bytes. Stores may know it by them, as a JSON line."""
    lines = (line for line, _ in read_lines(file.path, file.source.encoding) if line.rstrip().endswith(b"}"))
    written = {_lines([row]): line + b"\n" for line in lines for row in objects([line])}
    return b"".join(written.get(line, line) for line in text.splitlines(keepends=True))


def refusal(file: File, reward: str | None) -> str | None:
    """Why the file is not read, if it is a JSON document and no JSON line."""
    try:
        document = _document(file)
    except InvalidValueError as error:
        return f"it begins as a JSON document, but is damaged or incomplete: {error}"
    if document is None:
        return None
    tables = [rows for _, rows in _tables(document, None)] if isinstance(document, dict | list) else []
    names = dict.fromkeys(name for rows in tables for row in rows[:100] for name, _ in leaves(row))
    lack = f"with no column {reward!r}" if reward else "of no known tool"
    if names:
        return f"it is a JSON document {lack}. As a table, its columns are {listed(names)}; --reward COLUMN loads it"
    if isinstance(document, dict) and document:
        keys = listed(name for name, _ in leaves(document))
        return f"it is a JSON document {lack}. Its keys are {keys}; --reward KEY loads it as one trial"
    return "it is a JSON document that holds no table with named columns"


def _document(file: File) -> Any:
    """The value, if the file is one JSON object or array. An array of objects has become lines before it gets here."""
    lines = [line.strip() for line in file.head if line.strip()]
    if not lines or not (lines[0].startswith(b"{") or (lines[0].startswith(b"[") and _begins_array(lines[0]))):
        return None
    if lines[1:] and (is_json(lines[0]) or (lines[0] not in (b"{", b"[") and all(map(_is_object, lines[1:3])))):
        return None
    content = file.text()
    return None if lines[0].startswith(b"{") and content.lstrip().startswith("[") else values.plain(parse_json(content))


def _begins_array(line: bytes) -> bool:
    return line == b"[" or line.startswith(b"[[") or is_json(line)


def _is_object(line: bytes) -> bool:
    return line.startswith(b"{") and is_json(line)


def _has(row: Any, reward: str) -> bool:
    return isinstance(row, dict) and reward in nested_keys.opened(row, [reward])


def _tables(value: Any, reward: str | None, path: str = "", depth: int = 0) -> Iterator[tuple[str, list[Row]]]:
    """The outermost tables that have the column, or with None any column, each with the keys that lead to it."""
    for rows in _readings(value):
        is_group = depth and len(rows) == 1 and not isinstance(value, list)  # Such as {"rewards": {"reward": 1}}.
        if not is_group and any(_has(row, reward) if reward else row for row in rows):
            yield path, rows
            return
    for key, member in value.items() if isinstance(value, dict) and depth < _DEEPEST else ():
        yield from _tables(member, reward, f"{path}.{key}" if path else key, depth + 1)


def _readings(value: Any) -> Iterator[list[Row]]:
    """The ways in which the value is a table. A mapping of mappings may be one by columns, or by rows."""
    if isinstance(value, list) and value:
        if any(isinstance(row, dict) for row in value):
            yield value  # An element that is no object becomes a bad line.
        elif _is_grid(value) and value[1:] and all(isinstance(name, str) for name in value[0]):
            yield _zipped(value[0], value[1:])
    if not isinstance(value, dict) or not value:
        return
    data, schema = value.get("data"), value.get("schema")
    if isinstance(value.get("columns"), list) and _is_grid(data):
        rows, index = _zipped(value["columns"], data), value.get("index", ())
        is_indexed = isinstance(index, list) and len(index) == len(rows)
        yield [_indexed(row, label) for row, label in zip(rows, index, strict=True)] if is_indexed else rows
    elif isinstance(schema, dict) and "fields" in schema and isinstance(data, list) and _are_rows(data):
        is_indexed = schema.get("primaryKey") == ["index"]
        yield [_indexed(row, row.get("index"), drop=True) if is_indexed else _filled(row) for row in data]
    elif _by_column(value):
        columns = {name: one if isinstance(one, dict) else dict(enumerate(one)) for name, one in value.items()}
        labels = next(iter(columns.values()))
        by_column = [_indexed({name: one[label] for name, one in columns.items()}, label) for label in labels]
        by_row = [[_indexed(row, label) for label, row in value.items()]] if _are_rows(value.values()) else []
        yield from [*by_row, by_column] if all(map(_is_position, value)) else [by_column, *by_row]
    elif _are_rows(value.values()) and set.intersection(*(set(row) for row in value.values())):
        yield [_indexed(row, label) for label, row in value.items()]


def _by_column(value: Any) -> bool:
    """Whether each member is a list of one length, or a mapping with the same keys."""
    members = list(value.values()) if isinstance(value, dict) else []
    if members and all(isinstance(one, list) for one in members):
        are_tables = all(_are_rows(one) for one in members)
        return len(set(map(len, members))) == 1 and not are_tables
    return bool(members) and _are_rows(members) and all(one and one.keys() == members[0].keys() for one in members)


def _height(columns: Any) -> int:
    """A list of one may be a number, but a mapping of one is no number."""
    first = next(iter(columns.values()))
    return len(first) + isinstance(first, dict)


def _are_rows(members: Any) -> bool:
    return all(isinstance(one, dict) for one in members)


def _is_grid(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(row, list) for row in value)


def _zipped(names: list[Any], grid: Any) -> list[Row]:
    names = list(map(str, names))
    if len(set(names)) < len(names):
        raise InvalidValueError(f"the table has the column {max(names, key=names.count)!r} twice")
    for number, row in enumerate(grid, 1):
        if len(row) != len(names):
            raise InvalidValueError(f"row {number}: expected {len(names)} values as in the header, found {len(row)}")
    return [_filled(dict(zip(names, row, strict=True))) for row in grid]


def _filled(row: Row) -> Row:
    """As in CSV, a null cell is no value."""
    return {name: value for name, value in row.items() if value is not None}


def _is_position(label: object) -> bool:
    return label is None or (str(label).isdecimal() and len(str(label)) < 10)


def _indexed(row: Row, label: object, *, drop: bool = False) -> Row:
    """A row's label is a column, unless it only counts the rows."""
    row = _filled({name: value for name, value in row.items() if not (drop and name == "index")})
    return row if _is_position(label) else _labelled(row, "index", label)


def _labelled(row: Any, name: str, label: object) -> Any:
    while isinstance(row, dict) and name in row:
        name += "_"
    return {name: label} | row if isinstance(row, dict) else row


def _lines(rows: list[Any]) -> bytes:
    write = values.JsonWriter().write
    return b"".join(write(row) + b"\n" for row in rows)
