"""An Optuna trial, whether it comes from a journal, a storage or a table."""

from __future__ import annotations

from datetime import datetime

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.shared.tables import JsonLines, Part, Row, TableParser, Trial, nanoseconds, seconds
from trajstore.ingest.formats.shared.trial_rows import whole_number, wrong

METRIC_NAMES = "study:metric_names"  # Among a study's system attributes.
_STATUSES = {"COMPLETE": "ok", "PRUNED": "pruned", "FAIL": "failed", "RUNNING": "running"}
_EXTRAS = ("state", "user_attrs", "system_attrs", "intermediate_values")


def state(row: Row) -> str:
    return str(row.get("state", "")).strip().upper().removeprefix("TRIALSTATE.")


def constraints(system_attrs: Row) -> Row:
    """A sampler's `constraints_func` gives a list, and `set_constraint` a number under each name."""
    return {name: value for name, value in system_attrs.items() if name.partition(":")[0] == "constraints"}


def _is_infeasible(row: Row) -> bool:
    found = constraints(row.get("system_attrs") or {}).values()
    amounts = (amount for value in found for amount in (value if isinstance(value, list) else [value]))
    return any(isinstance(amount, int | float) and amount > 0 for amount in amounts)


def trial(row: Row) -> Trial:
    """The row has the fields of Optuna's FrozenTrial, and `values` may be a mapping by name."""
    if "unreadable" in row:
        raise InvalidValueError(row["unreadable"])
    number, status, objectives = whole_number(row.get("number"), "number"), _STATUSES.get(state(row)), row.get("values")
    if status is None:
        raise wrong("state", " or ".join(_STATUSES), row.get("state"))
    if objectives and isinstance(objectives, list):
        objectives = dict(zip(_columns(len(objectives), row.get("metric_names")), objectives, strict=True))
    start, end = _time(row.get("datetime_start")), _time(row.get("datetime_complete"))
    return Trial(
        step=number,
        action=row["params"],
        reward=next(iter(objectives.values())) if objectives else None,
        observation=objectives or None,
        extra={name: row[name] for name in _EXTRAS if row.get(name)},
        status="rejected" if status == "ok" and _is_infeasible(row) else status,
        final=status != "running" and not row.get("doubtful"),
        key=f"{number} {row.get('datetime_start')}",  # A study that is begun again reuses the numbers.
        elapsed_s=seconds(row.get("duration", round(end - start, 6) if start and end else None)),
        ended_at=nanoseconds(end),
    )


def _columns(count: int, metric_names: object) -> list[str]:
    """The objectives' names, as `trials_dataframe` gives them."""
    if isinstance(metric_names, list) and len(set(map(str, metric_names))) == len(metric_names) == count:
        return [f"value{'s' * (count > 1)}_{name}" for name in metric_names]
    return ["value"] if count == 1 else [f"values_{index}" for index in range(count)]


def _time(text: object) -> float | None:
    try:
        return seconds(datetime.fromisoformat(text).timestamp()) if isinstance(text, str) else None
    except (ValueError, OverflowError, OSError):
        return None


def study(format: str, name: str, directions: list[str], metric_names: object, rows: dict[int, Row]) -> Part:
    """`rows` are by line number, so that an unreadable one is reported where the file has it."""
    write = values.JsonWriter().write
    lines: list[bytes] = []
    for number, row in sorted(rows.items()):
        lines += [b""] * (number - 1 - len(lines)) if "unreadable" in row else []
        lines.append(write(row | {"metric_names": metric_names} if metric_names else row))
    note = f"the study {name!r} has {len(directions)} objectives; the first is the reward, and all are in metrics"
    parser = TableParser(format, JsonLines(), trial, direction=directions[0], note=note if directions[1:] else None)
    return Part(name, b"\n".join([*lines, b""]), parser)
