"""Rows as strict JSON and as CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import base64
import csv
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, TextIO

_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[-=+@]|[\t\r]")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def inert(text: str, keep: str = "") -> str:
    """Escape the control characters that are not in `keep`, so that the text is safe to print on a terminal."""
    return _ACTIVE.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def has_controls(text: str) -> bool:
    return bool(_ACTIVE.search(text))


def strict_json(value: Any) -> str:
    """Non-finite numbers become the strings "NaN", "Infinity" and "-Infinity"."""
    text = json.dumps(_jsonable(value), ensure_ascii=False, allow_nan=False)
    return _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _jsonable(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, Mapping):
        return {key if isinstance(key, str) else as_text(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_jsonable, value))
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def as_text(value: Any) -> str:
    if isinstance(value, Decimal):
        return str(value)
    value = _jsonable(value)
    return value if isinstance(value, str) else strict_json(value)


def _distinct(columns: Sequence[str]) -> list[str]:
    """Make column names unique by appending the column's number to a duplicate, avoiding every other column's name."""
    names: dict[str, None] = {}
    for number, column in enumerate(columns, 1):
        name = column
        while name in names or (name != column and name in columns):
            name = f"{name}_{number}"
        names[name] = None
    return list(names)


def write_json(file: TextIO, columns: Sequence[str], rows: Iterable[Sequence[Any]], *, lines: bool) -> None:
    names = _distinct(columns)
    texts = (strict_json(dict(zip(names, row, strict=True))) for row in rows)
    if lines:
        file.writelines(f"{text}\n" for text in texts)
        return
    separator = "["
    for text in texts:
        file.write(separator + text)
        separator = ",\n "
    file.write("[]\n" if separator == "[" else "]\n")


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. NULL is an empty cell."""
    on_terminal = file.isatty()

    def cell(value: Any) -> str:
        text = "" if value is None else as_text(value)
        if isinstance(value, str | bytes) and _FORMULA.match(text) and not NUMBER.fullmatch(text):
            text = f"'{text}"
        return inert(text) if on_terminal else text

    writer = csv.writer(file)
    writer.writerow(map(cell, columns))
    writer.writerows(map(cell, row) for row in rows)
