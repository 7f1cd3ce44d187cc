"""Naming the values inside a row's mappings as columns, such as `metrics.acc` or `metrics/acc`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

SEPARATORS = "./"


def opened(row: dict[str, Any], wanted: Sequence[str]) -> dict[str, Any]:
    """The row with the members of each mapping that a `wanted` name reaches into. Other mappings stay whole."""
    flat: dict[str, Any] = {}
    for name, value in row.items():
        marks = [mark for mark in SEPARATORS if isinstance(value, dict) and _reaches(wanted, f"{name}{mark}")]
        members = {_path(name, key, marks, wanted): member for key, member in value.items()} if marks else {}
        if members and name not in wanted and row.keys().isdisjoint(members):
            flat |= opened(members, wanted)
        else:
            flat[name] = value
    return flat


def _reaches(wanted: Sequence[str], start: str) -> bool:
    return any(name.startswith(start) for name in wanted)


def _path(name: str, key: object, marks: list[str], wanted: Sequence[str]) -> str:
    """It is spelled as it was asked for."""
    paths = [f"{name}{mark}{key}" for mark in marks]
    return next((path for path in paths if _reaches(wanted, path)), paths[0])
