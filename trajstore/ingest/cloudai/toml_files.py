"""Reading TOML files that may be missing, half-written or of another shape."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from trajstore.errors import InvalidValueError
from trajstore.ingest import text
from trajstore.values import TOO_DEEP

_T = TypeVar("_T")


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(text.read_document(path))


def parse_toml(content: str) -> dict[str, Any]:
    try:
        return tomllib.loads(content)
    except RecursionError:
        raise InvalidValueError(TOO_DEEP) from None
    except ValueError as error:
        raise InvalidValueError(f"not TOML: {error}") from None


def get(table: Any, kind: type[_T], *keys: str) -> _T | None:
    """The value at a path of keys, if it is there and of that exact type."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if type(table) is kind else None


def number(table: Any, *keys: str) -> float | None:
    whole = get(table, int, *keys)
    return get(table, float, *keys) if whole is None or abs(whole) >= 2**63 else float(whole)


def count(table: Any, *keys: str) -> int | None:
    whole = get(table, int, *keys)
    return whole if whole is not None and 0 <= whole < 2**63 else None


def flatten(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted keys, as CloudAI's actions have them. Empty tables vanish."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
