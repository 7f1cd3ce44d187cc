"""`study.trials_dataframe()` as CSV, JSON Lines or Parquet. It holds no direction."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import filterfalse

from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.optuna import columns, optuna_trials
from trajstore.ingest.formats.optuna.repeats import MarkedParser
from trajstore.ingest.formats.shared import tables
from trajstore.ingest.formats.shared.tables import Row, Table, TableParser, Trial
from trajstore.ingest.options import Options
from trajstore.objectives import Objective, assumed_direction

_DURATION = re.compile(r"(\d{1,6}) days? (\d\d):(\d\d):(\d\d(?:\.\d+)?)")
_STEP = re.compile(r"-?\d{1,18}")
_NO_STATE = "it has no column state, so a trial with a value counts as complete, even one that was pruned"


def resembles(start: bytes) -> bool:
    return b"params" in start[:4096].lower() and any(word in start[:4096].lower() for word in (b"number", b"value"))


def recognise(head: list[bytes], options: Options, container: str | None = None) -> TableParser | None:
    """Pass the run of this parser through `repeats.told_apart`, or rows that share a number replace each other."""
    header_rows: list[bytes] = []
    table = tables.find(head, columns.is_complete, columns.KNOWN.__contains__)
    is_complete = table is not None
    if table is None:
        table = tables.find(head, columns.fit, columns.KNOWN.__contains__)
    if table is None:
        head, header_rows = columns.with_one_header(head)
        table = tables.find(head, columns.fit, columns.KNOWN.__contains__) if header_rows else None
    if table is None:
        return None
    names = list(map(columns.flat, table.names))
    objectives = columns.objectives(names)
    # A table with fewer columns may be the user's own, and is left to the flags if they say something else.
    may_be_flat = not is_complete and not header_rows
    is_own_reward = options.reward not in (None, *objectives)
    if may_be_flat and (options.params or options.step or is_own_reward or _is_foreign(table, head)):
        return None
    # With --reward, such a table may have been stored as a flat one. Its lines must stay known as those.
    was_flat = may_be_flat and options.reward is not None
    if options.reward in names:
        objectives = list(dict.fromkeys([options.reward, *objectives]))
    elif options.reward is not None:
        raise InvalidValueError(f"no column {options.reward!r}; the objectives are {', '.join(objectives)}")

    def read(row: Row) -> Row:
        row = columns.usual(row)
        if "state" not in names:
            row.setdefault("state", _state(row, names, [table.number(row.get(name), "reward") for name in objectives]))
        return row | {"state": "RUNNING"} if was_flat and optuna_trials.state(row) == "WAITING" else row

    def is_waiting(line: bytes) -> bool:
        """It has no start yet, by which it would be known again once it runs."""
        try:
            may_wait = b"WAITING" in line.upper() or ("state" not in names and "datetime_start" in names)
            return may_wait and optuna_trials.state(read(table.row(line))) == "WAITING"
        except InvalidValueError:
            return False

    def trial(row: Row) -> Trial:
        return _trial(read(row), objectives, is_numbered=not {"number", "trial_id"}.isdisjoint(names))

    goals = [_objective(name, None if index else options.direction) for index, name in enumerate(objectives)]
    goals = goals[:1] if is_own_reward else goals
    parser = MarkedParser(
        f"{'table' if was_flat else 'optuna'}-{container or table.container}",
        table,
        trial,
        header_rows=header_rows,
        direction=goals[0].direction,
        note=". Also, ".join(_notes(goals, options) + [_NO_STATE] * ("state" not in names)) or None,
        skip=is_waiting,
    )
    parser.objectives = tuple(goals)
    return parser


def _is_foreign(table: Table, head: list[bytes]) -> bool:
    """Whether most rows have a state or a number that Optuna would not write."""
    votes = 0
    for line in filterfalse(table.is_filler, head):
        with suppress(InvalidValueError):
            row = {"state": "COMPLETE", "number": 0} | columns.usual(table.row(line))
            votes += (
                -1 if optuna_trials.state(row) in optuna_trials.STATES and not isinstance(row["number"], str) else 1
            )
    return votes > 0


def _state(row: Row, names: list[str], scores: list[object]) -> str:
    """The state that the other columns show."""
    if any(score is not None and score == score for score in scores):  # NaN is no value either.
        return "COMPLETE"
    if "datetime_start" in names and "datetime_start" not in row:
        return "WAITING"
    ends = {"datetime_complete", "duration"}.intersection(names)
    return "RUNNING" if ends and ends.isdisjoint(row) else "FAIL"


def _trial(row: Row, objectives: list[str], *, is_numbered: bool) -> Trial:
    fields = {name: row[name] for name in columns.KNOWN if name in row and name != "duration"}
    fields |= {group: columns.group(row, group) for group in columns.GROUPS}
    reported = columns.group(row, "intermediate_values")
    fields["intermediate_values"] = {step: value for step, value in reported.items() if _STEP.fullmatch(step)}
    if match := _DURATION.fullmatch(str(row.get("duration"))):
        days, hours, minutes, seconds = map(float, match.groups())
        fields["duration"] = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if any(name in row for name in objectives):
        fields["values"] = {name: row.get(name) for name in objectives}
    found = optuna_trials.trial(fields if is_numbered else fields | {"number": 0})
    if not is_numbered:
        found.step = found.key = None
    used = (*columns.KNOWN, *objectives)
    others = {k: v for k, v in row.items() if k not in used and not k.lower().startswith(columns.GROUPS)}
    found.extra |= {"columns": others} if others else {}
    return found


def _objective(name: str, direction: str | None) -> Objective:
    """If the name says nothing, it is minimised, as Optuna does by default. Only then does a word before it decide."""
    return Objective(name, direction or assumed_direction(f"loss {name}"), assumed=direction is None)


def _notes(goals: list[Objective], options: Options) -> list[str]:
    notes = []
    if goals[0].assumed and not goals[1:]:
        name, way = goals[0].name, goals[0].direction
        why = f"judging by the name {name}" if assumed_direction(name) == way else "Optuna's default"
        other = "maximize" if way == "minimize" else "minimize"
        notes.append(f"the table holds no direction, so {way}, {why}, is assumed; --direction {other} changes it")
    elif assumed := [f"{goal.direction} {goal.name}" for goal in goals if goal.assumed]:
        notes.append(
            f"the table holds no directions, so these are assumed: {', '.join(assumed)}; --direction sets the reward's"
        )
    if goals[1:] and not options.reward:
        notes.append(f"of its {len(goals)} objectives {goals[0].name} is the reward; --reward changes that")
    return notes
