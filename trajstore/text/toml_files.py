"""Reading TOML files that may be missing, half-written or of another shape.

rtoml parses them, at twelve times the speed of tomllib, which takes the few that rtoml cannot be given.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, TypeVar

import rtoml

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.text import lines
from trajstore.values import MAX_DEPTH, TOO_DEEP

_T = TypeVar("_T")
_CR, _NUL = b"\r\0"
# rtoml limits brackets and dotted keys to 80 levels each, but dotted keys within inline tables multiply that,
# until its stack overflows and the process dies.
_SAFE_DOTS = 200
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(lines.read_document(path))


def read_text(path: str, size: int) -> str:
    """`lines.read_document`, with a shortcut for a small file of plain ASCII that still has the `size` just seen."""
    if 0 < size <= lines.HEAD_BYTES:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            data = os.read(fd, size + 1)
        finally:
            os.close(fd)
        if len(data) == size and data.isascii() and _CR not in data and _NUL not in data:
            return data.decode()
    return lines.read_document(Path(path))


def parse_toml(content: str) -> dict[str, Any]:
    """The values that tomllib would give, nested no deeper than any value may be. TOML 1.1 may pass too."""
    dots, braces = content.count("."), content.count("{")
    if braces and dots > _SAFE_DOTS:
        table = _by_tomllib(content)
    else:
        try:
            table = rtoml.loads(content.replace("\r\n", "\n"))  # It would keep the CR within a string.
        except ValueError as error:
            if "overflowed" not in str(error) and "recursion" not in str(error):
                raise InvalidValueError(f"not TOML: {error}") from None
            table = _by_tomllib(content)
    if dots + braces + content.count("[") >= MAX_DEPTH:
        values.check_depth(table)
    return table


def _by_tomllib(content: str) -> dict[str, Any]:
    import tomllib

    if _LONG_KEY.search(content):  # tomllib's time and memory grow with the square of a key's parts.
        raise InvalidValueError(TOO_DEEP)
    try:
        return tomllib.loads(content)
    except RecursionError:
        raise InvalidValueError(TOO_DEEP) from None
    except ValueError as error:
        raise InvalidValueError(f"not TOML: {error}") from None


def get(table: Any, kind: type[_T], *keys: str) -> _T | None:
    """The value at a path of keys, if it is there and of that exact type."""
    for key in keys:
        table = table.get(key) if type(table) is dict else None
    return table if type(table) is kind else None


def number(table: Any, *keys: str) -> float | None:
    whole = get(table, int, *keys)
    return get(table, float, *keys) if whole is None or abs(whole) >= 2**63 else float(whole)


def count(table: Any, *keys: str) -> int | None:
    whole = get(table, int, *keys)
    return whole if whole is not None and 0 <= whole < 2**63 else None


def plain(value: Any) -> Any:
    """A TOML value as a plain one, with dates and times as text."""
    if type(value) is dict:
        return {key: plain(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(plain, value))
    return value.isoformat() if hasattr(value, "isoformat") else values.plain(value)
