"""A trial's values as text for the page. JavaScript would round large integers and take 1.0 for 1."""

from __future__ import annotations

import math

from trajstore.export.text_formats import inert, strict_json
from trajstore.report import wording
from trajstore.report.question import Record

_LONGEST_CELL = 200


def cell(value: object, most: int = _LONGEST_CELL) -> str:
    if isinstance(value, float):
        return repr(value) if math.isfinite(value) else wording.number(value)
    text = repr(value) if type(value) is int else inert(wording.setting(value))
    return text if len(text) <= most else f"{text[:most]}…"


def pairs(values: Record | None, most: int = _LONGEST_CELL) -> list[tuple[str, str]]:
    return [(inert(name), cell(value, most)) for name, value in (values or {}).items()]


def copyable(values: Record) -> str:
    members = ",\n".join(f"  {strict_json(name)}: {strict_json(value)}" for name, value in values.items())
    return f"{{\n{members}\n}}"


def cause(error: str | None, job_state: str | None) -> str:
    """Why a trial failed, in one line."""
    if error is None and job_state not in (None, "COMPLETED"):
        return inert(f"the job ended as {job_state}")
    return inert(wording.cause(error))
