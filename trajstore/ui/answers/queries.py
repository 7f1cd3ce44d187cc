"""Queries as the page shows them: with their parameters written in, so that they also run in the DuckDB shell."""

from __future__ import annotations

import re
from collections.abc import Mapping
from textwrap import dedent

from trajstore.projection.database import literal


def spelled(query: str, parameters: Mapping[str, object]) -> str:
    """`parameters` fill the places `$name`."""
    return re.sub(r"\$([a-z]\w*)", lambda match: _literal(parameters[match[1]]), dedent(query).strip())


def _literal(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, float):
        return f"'{value!r}'::DOUBLE"
    return "NULL" if value is None else str(value) if isinstance(value, int) else literal(str(value))
