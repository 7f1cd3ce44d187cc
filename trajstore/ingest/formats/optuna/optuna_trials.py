"""An Optuna trial, whether it comes from a journal, a storage or a table."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

import msgspec

from trajstore import credentials, values
from trajstore.errors import InvalidValueError
from trajstore.events import Rows
from trajstore.ingest.formats.shared.tables import JsonLines, Part, Row, TableParser, Trial, nanoseconds, seconds
from trajstore.ingest.formats.shared.trial_rows import whole_number, wrong
from trajstore.objectives import Objective
from trajstore.text.literals import parse_json

METRIC_NAMES = "study:metric_names"  # Among a study's system attributes.
FAIL_REASON = "fail_reason"  # Among a trial's system attributes. Only early versions of Optuna write it themselves.
ACTION = "trajstore:action"  # Among them too, if the trial was exported and its parameters are not exactly its action.
_REASONS = (FAIL_REASON, "error", "exception")  # What users call the attribute in which they keep it.
_STATUSES = {"COMPLETE": "ok", "PRUNED": "pruned", "FAIL": "failed", "RUNNING": "running"}
STATES = (*_STATUSES, "WAITING")
_EXTRAS = ("state", "user_attrs", "system_attrs", "intermediate_values")


def state(row: Row) -> str:
    return str(row.get("state", "")).strip().upper().removeprefix("TRIALSTATE.")


def constraints(system_attrs: Row) -> Row:
    """A sampler's `constraints_func` gives a list, and `set_constraint` a number under each name."""
    return {name: value for name, value in system_attrs.items() if name.partition(":")[0] == "constraints"}


def action(params: Row, system_attrs: Row) -> Row:
    found = system_attrs.get(ACTION)
    return found if isinstance(found, dict) else params


def _is_infeasible(row: Row) -> bool:
    found = constraints(row.get("system_attrs") or {}).values()
    amounts = (amount for value in found for amount in (value if isinstance(value, list) else [value]))
    return any(isinstance(amount, int | float) and amount > 0 for amount in amounts)


def _error(row: Row, fail_reason: object) -> str | None:
    own, system = row.get("user_attrs") or {}, row.get("system_attrs") or {}
    reasons = (fail_reason, system.get(FAIL_REASON), *map(own.get, _REASONS))
    return next((reason for reason in reasons if reason and isinstance(reason, str)), None)


def trial(row: Row, fail_reason: object = None) -> Trial:
    """The row has the fields of Optuna's FrozenTrial, and `values` may be a mapping by name."""
    if "unreadable" in row:
        raise InvalidValueError(row["unreadable"])
    number, status, objectives = whole_number(row.get("number"), "number"), _STATUSES.get(state(row)), row.get("values")
    if status is None:
        raise wrong("state", " or ".join(_STATUSES), row.get("state"))
    if objectives and isinstance(objectives, list):
        objectives = dict(zip(columns(len(objectives), row.get("metric_names")), objectives, strict=True))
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
        error=_error(row, fail_reason) if status == "failed" else None,
    )


def columns(count: int, metric_names: object) -> list[str]:
    """The objectives' names, as `trials_dataframe` gives them."""
    if isinstance(metric_names, list) and len(set(map(str, metric_names))) == len(metric_names) == count:
        return [f"value{'s' * (count > 1)}_{name}" for name in metric_names]
    return ["value"] if count == 1 else [f"values_{index}" for index in range(count)]


def _time(text: object) -> float | None:
    try:
        return seconds(datetime.fromisoformat(text).timestamp()) if isinstance(text, str) else None
    except (ValueError, OverflowError, OSError):
        return None


def with_facts(rows: Rows, change: Callable[[int, Row], Row]) -> Rows:
    """The rows, with what `change` gives for a good row's index and facts put among those facts."""
    lines = rows.facts.split(b"\n")
    for index, text in enumerate(lines):
        if text and (changed := change(index, facts := msgspec.json.decode(text))):
            lines[index] = msgspec.json.encode(facts | changed)
    return msgspec.structs.replace(rows, facts=b"\n".join(lines))


def line(row: Row, metric_names: object) -> bytes:
    """Stored trials are known by these lines, so a row must never gain a field."""
    return values.JsonWriter().write(row | {"metric_names": metric_names} if metric_names else row) + b"\n"


@dataclass
class Study:
    """A study of a journal or a storage.

    `errors` and `distributions` are by trial number, as the lines lack them. A distribution is Optuna's JSON text.
    """

    name: str
    directions: list[str]
    metric_names: Any = None
    user_attrs: Row = field(default_factory=dict)
    errors: dict[int, Any] = field(default_factory=dict)
    distributions: dict[int, dict[str, str]] = field(default_factory=dict)
    text: bytes = b""  # The lines of the trials that have ended.

    def part(self, format: str, name: str, running: Iterable[Row]) -> Part:
        lines = b"".join(line(row, self.metric_names) for row in running)
        return Part(name, self.text, _StudyParser(format, name, self), lines)


class _StudyParser(TableParser):
    """A trial's distributions go into its facts, where an export to Optuna finds them."""

    def __init__(self, format: str, name: str, study: Study) -> None:
        super().__init__(format, JsonLines(), partial(_with_error, study.errors), direction=study.directions[0])
        count = len(study.directions)
        if count > 1:
            self.note = f"the study {name!r} has {count} objectives; the first is the reward, and all are in metrics"
        self.objectives = tuple(map(Objective, columns(count, study.metric_names), study.directions))
        self.tags = study.user_attrs
        self._distributions = study.distributions

    def parse(self, lines: list[bytes]) -> Rows:
        rows = super().parse(lines)

        def facts(index: int, _: Row) -> Row:
            found = self._distributions.get(rows.step[index] or 0, {})
            return {"distributions": {name: text for name, text in found.items() if _is_public(name, text)}}

        return with_facts(rows, facts)


def _with_error(errors: dict[int, Any], row: Row) -> Trial:
    return trial(row, errors.get(row.get("number", -1)))


@lru_cache(4096)
def _is_public(name: str, distribution: str) -> bool:
    """Whether neither the parameter's name nor any of its choices is a credential."""
    choices = parse_json(distribution)["attributes"].get("choices", [0])
    return all(repr(credentials.mask({name: choice})) == repr({name: choice}) for choice in choices)
