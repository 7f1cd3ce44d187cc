"""An Optuna trial, whether it comes from a journal, a storage or a CSV file."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.tables import JsonLines, Part, Row, TableParser, Trial, seconds
from trajstore.ingest.formats.trial_rows import whole_number, wrong

STATUSES = {"COMPLETE": "ok", "PRUNED": "pruned", "FAIL": "failed", "RUNNING": "running", "WAITING": "running"}
_EXTRAS = ("state", "user_attrs", "system_attrs", "intermediate_values")


def trial(row: Row) -> Trial:
    """The row has the fields of Optuna's FrozenTrial, and `values` may be a mapping by name."""
    if "unreadable" in row:
        raise InvalidValueError(row["unreadable"])
    number, state, objectives = whole_number(row.get("number"), "number"), row.get("state"), row.get("values")
    state = state.upper().removeprefix("TRIALSTATE.") if isinstance(state, str) else repr(state)
    if state not in STATUSES:
        raise wrong("state", " or ".join(STATUSES), state)
    if objectives and isinstance(objectives, list):
        names = ["value"] if len(objectives) == 1 else [f"values_{index}" for index in range(len(objectives))]
        objectives = dict(zip(names, objectives, strict=True))
    start, end = _time(row.get("datetime_start")), _time(row.get("datetime_complete"))
    return Trial(
        step=number,
        action=row["params"],
        reward=next(iter(objectives.values())) if objectives else None,
        observation=objectives or None,
        extra={name: row[name] for name in _EXTRAS if row.get(name)},
        status=STATUSES[state],
        final=STATUSES[state] != "running" and not row.get("doubtful"),
        key=f"{number} {row.get('datetime_start')}",  # A study that is begun again reuses the numbers.
        elapsed_s=seconds(row.get("duration", round(end - start, 6) if start and end else None)),
        ended_at=round(end * 1e6) * 1000 if end else None,
    )


def _time(text: object) -> float | None:
    try:
        return seconds(datetime.fromisoformat(text).timestamp()) if isinstance(text, str) else None
    except (ValueError, OverflowError, OSError):
        return None


def study(format: str, name: str, directions: list[str], rows: dict[int, Any]) -> Part:
    """`rows` are by line number, so that a bad one is reported where the file has it."""
    write = values.JsonWriter().write
    lines = [write(rows[line]) if line in rows else b"" for line in range(1, max(rows, default=0) + 1)]
    note = f"the study {name!r} has {len(directions)} objectives; the first is the reward, and all are in metrics"
    parser = TableParser(format, JsonLines([]), trial, direction=directions[0], note=note if directions[1:] else None)
    return Part(name, b"\n".join([*lines, b""]), parser)
