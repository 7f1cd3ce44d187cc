"""The table of all trials of a sweep, which is filtered, sorted and paged in SQL.

What the user types never becomes SQL. A name is looked up among the sweep's columns, and a value is a parameter.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from trajstore.engine import Engine
from trajstore.errors import InvalidValueError
from trajstore.export.text_formats import inert
from trajstore.projection.database import literal
from trajstore.query.runs import suggestion
from trajstore.report.question import CONDITION, Record
from trajstore.ui import trial_cells

PAGE_ROWS = 50
_MOST_COLUMNS = 60  # Of each part.
_MOST_CONDITIONS = 20
_FIRST_TRIALS = 1000
_OWN = (
    *("step", "status", "reward", "elapsed_s", "run", "attempt", "cached", "retracted", "error", "job_state"),
    *("job_id", "nodes", "gpu"),
)
_DOUBLES = ("reward", "elapsed_s")
# In the order in which internal.field looks for a name, so that a name means the same here and in a report.
_PARTS = {
    "metrics": "coalesce(metrics, internal.named_observation(observation, metric_names))",
    "action": "action",
    "env_params": "env_params",
    "extra": "extra",
}
_TRIALS = """internal.all_trials
JOIN (SELECT unnest($runs) AS run_id, unnest(range(len($runs))) AS turn) USING (run_id)
WHERE NOT ($pooled AND interim)"""
_TOKEN = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*')|\[[^\]]*\]+|\{[^}]*\}+|([,;]|&&|\s+and\s+)|.""", re.I | re.S)
_EXAMPLE = "Write conditions like tp = 8, status = failed or reward > 0.5, with commas between them"


class Column(NamedTuple):
    part: str | None  # None for a column that every trial has.
    name: str
    inner: tuple[str, ...] = ()  # The way to a member of a nested value.

    @property
    def json(self) -> str:
        if self.part is None:
            return f"to_json({self.name})"
        path = " || ".join(f"internal.pointer({literal(name)})" for name in (self.name, *self.inner))
        return f"json_extract({_PARTS[self.part]}, {path})"

    def order(self, way: str) -> str:
        """Numbers come first, then text, and then NaN and missing values."""
        if self.part is None:
            own = f"nullif({self.name}, 'nan'::DOUBLE)" if self.name in _DOUBLES else self.name
            return f"{own} {way} NULLS LAST"
        text = f"nullif({self.json} ->> '$', 'NaN')"
        return f"TRY_CAST({text} AS DOUBLE) {way} NULLS LAST, {text} {way} NULLS LAST"


class _Columns:
    """A sweep's columns by their labels. All trials are read only for a name that the first ones lack."""

    def __init__(self, engine: Engine, scope: Record) -> None:
        self._engine, self._scope = engine, scope
        self.labelled = {name: Column(None, name) for name in _OWN}
        self._read(f"LIMIT {_FIRST_TRIALS}")

    def _read(self, limit: str) -> None:
        keys = ", ".join(f"json_keys({source})" for source in _PARTS.values())
        query = f"SELECT DISTINCT [{keys}] AS names FROM (FROM {_TRIALS} {limit}) ORDER BY names"
        shapes = [shape for (shape,) in self._engine.rows(query, self._scope)]
        self.add(
            Column(part, name) for place, part in enumerate(_PARTS) for shape in shapes for name in shape[place] or ()
        )

    def _read_nested(self) -> None:
        parts = ", ".join(f"{source} AS {part}" for part, source in _PARTS.items())
        rows = self._engine.records(f"SELECT {parts} FROM {_TRIALS} LIMIT {_FIRST_TRIALS}", self._scope, decoded=True)
        self.add(Column(part, path[0], path[1:]) for part in _PARTS for row in rows for path in _paths(row[part]))

    def add(self, columns: Iterable[Column]) -> None:
        known = set(self.labelled.values())
        for column in dict.fromkeys(columns):
            if column not in known:
                label = inert(".".join((column.name, *column.inner)))
                while not label or label in self.labelled:
                    label = f"{column.part}.{label}"
                self.labelled[label] = column

    def find(self, name: str) -> str:
        """The label that is `name`, or the only one that ends with it."""
        if not self._matches(name):
            self._read_nested()
        if not self._matches(name):
            self._read("")
        matches = self._matches(name)
        if not matches:
            raise InvalidValueError(f"No column is named {name!r}{suggestion(name, self.labelled) or '.'}")
        if matches[1:]:
            raise InvalidValueError(f"{name!r} could be {' or '.join(matches[:6])}. Give more of the name.")
        return matches[0]

    def _matches(self, name: str) -> list[str]:
        if name in self.labelled:
            return [name]
        for before in ("./", "_-"):
            if found := [label for label in self.labelled if label.endswith(tuple(mark + name for mark in before))]:
                return found
        return []


def _paths(value: object) -> Iterator[tuple[str, ...]]:
    for name, member in value.items() if isinstance(value, dict) else ():
        yield from ((name, *path) for path in ((), *_paths(member)))


def conditions(text: str) -> Iterator[tuple[str, str, str]]:
    """The name, operator and value of each condition. `,`, `;` and `and` divide them, outside quotes and brackets."""
    pieces = [""]
    for token in _TOKEN.finditer(text):
        if token[1]:
            pieces.append("")
        else:
            pieces[-1] += token[0]
    if len(pieces) > _MOST_CONDITIONS:
        raise InvalidValueError(f"A filter can have at most {_MOST_CONDITIONS} conditions.")
    for piece in filter(None, map(str.strip, pieces)):
        if not (match := CONDITION.fullmatch(piece)):
            raise InvalidValueError(f"{piece!r} is not a condition. {_EXAMPLE}.")
        name, operator, value = match.groups()
        if re.fullmatch(r"\"[^\"]*\"|'[^']*'", value):
            value = value[1:-1]
        elif re.search("[<>=]", value):
            raise InvalidValueError(
                f"{piece!r} is not one condition. {_EXAMPLE}. All must hold. Put text that has <, > or = in quotes."
            )
        elif value[0] in "[{":
            with contextlib.suppress(ValueError, RecursionError):  # Lists are stored without spaces.
                value = json.dumps(json.loads(value), separators=(",", ":"), ensure_ascii=False)
        yield name, operator, value


def _ranking(run: Record) -> str:
    """The ranked trials come first, from the best down."""
    if not run["direction"] or run["over_time"]:
        return "turn, attempt, position"
    field = f"{literal(run['metric'])}, reward, elapsed_s, observation, metric_names, action, env_params, extra"
    value = run["metric"] if run["metric"] in _DOUBLES else f"TRY_CAST(internal.field({field}) AS DOUBLE)"
    way = "DESC" if run["direction"] == "maximize" else "ASC"
    ranked = f"if(status = 'ok' AND NOT retracted, nullif({value}, 'nan'::DOUBLE), NULL)"
    return f"{ranked} {way} NULLS LAST, turn, order_ns, order_within"


def page(engine: Engine, run: Record, *, where: str, sort: str | None, descending: bool, number: int) -> Record:
    """One page of the trials that meet the conditions in `where`. Past the end, it is the last page."""
    scope = {"runs": run.get("run_ids") or [run["run_id"]], "pooled": run["run_id"] is None}
    columns = _Columns(engine, scope)
    chosen, understood, parameters = _TRIALS, [], dict(scope)
    for place, (name, operator, value) in enumerate(conditions(where)):
        label = columns.find(name)
        # The list makes DuckDB extract the value once, and not at each place where `holds` uses it.
        test = f"lambda found: internal.holds(found, '{operator}', $value{place})"
        chosen += f"\n    AND list_transform([{columns.labelled[label].json}], {test})[1]"
        parameters[f"value{place}"] = value
        understood.append(f"{label} {operator} {value}")
    order = columns.labelled[columns.find(sort)].order("DESC" if descending else "ASC") if sort else _ranking(run)
    total, number, keys = _keys(engine, chosen, parameters, order, number, is_filtered=bool(understood))
    rows = _rows(engine, keys)
    columns.add(Column(part, name) for part in _PARTS for row in rows for name in row[part] or ())
    whole = {label: column for label, column in columns.labelled.items() if not column.inner}
    shown = _shown(run, whole, rows)
    return {
        "total": total,
        "page": number,
        "conditions": understood,
        "columns": list(shown),
        "left_out": len(whole.keys() - shown.keys() - set(_OWN)),
        "metrics": [column.name for column in whole.values() if column.part == "metrics"][:500],
        "rows": [
            {name: row[name] for name in ("trial_id", "run_id", "status", "cached", "retracted")}
            | {"cells": [_cell(row, column) for column in shown.values()]}
            for row in rows
        ],
    }


def _keys(
    engine: Engine, chosen: str, parameters: Record, order: str, number: int, *, is_filtered: bool
) -> tuple[int, int, list[tuple[str, int, int]]]:
    """The number of chosen trials, the number of the page, and the run, key and position of that page's trials.

    Sorting only these, and then reading the rows of one page, is several times faster in a large sweep.
    """
    rest = f"FROM {chosen} ORDER BY {order}, turn, attempt, position, trial LIMIT {PAGE_ROWS} OFFSET"
    if is_filtered:  # Testing the conditions takes most of the time, so one pass also counts.
        rows = engine.rows(f"SELECT run_id, trial, position, count(*) OVER () {rest} {number * PAGE_ROWS}", parameters)
        if rows or not number:
            return rows[0][3] if rows else 0, number, [row[:3] for row in rows]
    ((total,),) = engine.rows(f"SELECT count(*) FROM {chosen}", parameters)
    number = min(number, max(total - 1, 0) // PAGE_ROWS)
    return total, number, engine.rows(f"SELECT run_id, trial, position {rest} {number * PAGE_ROWS}", parameters)


def _rows(engine: Engine, keys: list[tuple[str, int, int]]) -> list[Record]:
    if not keys:
        return []
    parts = ", ".join(f"{source} AS {part}" for part, source in _PARTS.items())
    trials, positions = (", ".join(str(key[place]) for key in keys) for place in (1, 2))
    query = (
        f"SELECT run_id, trial, internal.trial_id(trial) AS trial_id, {', '.join(_OWN)}, {parts} "
        f"FROM internal.all_trials WHERE position IN ({positions}) AND trial IN ({trials})"
    )
    found = {(row["run_id"], row["trial"]): row for row in engine.records(query, decoded=True)}
    return [found[key[:2]] for key in keys if key[:2] in found]


def _shown(run: Record, columns: dict[str, Column], rows: list[Record]) -> dict[str, Column]:
    labels = ["run"] * (run["run_id"] is None) + ["attempt"] * any(row["attempt"] > 1 for row in rows)
    labels += ["step", "status", *[label for label in [inert(run["metric"])] if label in columns], "reward"]
    for part in ("action", "env_params", "metrics", "extra"):
        labels += [label for label, column in columns.items() if column.part == part][:_MOST_COLUMNS]
        if part == "metrics":
            labels += ["elapsed_s"] * (
                run["savings"]["observed_runtime_sec"] is not None and not run.get("runs_are_trials")
            )
            labels += ["error"] * bool(run["counts"]["failed"])
    return {label: columns[label] for label in labels}


def _cell(row: Record, column: Column) -> str | None:
    if column.part:
        values = row[column.part] or {}
        return trial_cells.cell(values[column.name]) if column.name in values else None
    if column.name == "error" and (row["error"] or row["status"] == "failed"):
        return trial_cells.cause(row["error"], row["job_state"])
    value = row[column.name]
    return None if value is None else inert(value) if isinstance(value, str) else trial_cells.cell(value)
