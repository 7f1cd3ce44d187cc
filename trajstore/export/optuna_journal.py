"""An Optuna journal with a study for each experiment. Writing it needs no Optuna.

A study's trials are in the order in which ours break ties, so Optuna's best trial is the same one.
"""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any, BinaryIO

from trajstore import values
from trajstore.engine import Engine
from trajstore.errors import NotFoundError
from trajstore.export.optuna_space import MOST_CHOICES, Space, flattened
from trajstore.export.selection import of_runs
from trajstore.ingest.formats.optuna import journal, optuna_trials
from trajstore.query.runs import Run
from trajstore.text.phrases import few_and_more

Row = dict[str, Any]

_RUNS = "SELECT run_id, direction, objectives, tags, space FROM runs WHERE {of_runs}"
_LEFT_OUT = """
    SELECT count(*) FILTER (retracted AND NOT interim), count(*) FILTER (interim)
    FROM internal.all_trials WHERE {of_runs}
"""
_TRIALS = """
    SELECT
        experiment, run_id, run, status, reward, error, action, env_params, extra, elapsed_s, distributions,
        internal.named_observation(observation, metric_names) AS metrics,
        coalesce(ended_at, measured_at, order_ns) AS time_ns
    FROM internal.all_trials
    LEFT JOIN (
        SELECT run_id, trial, facts -> 'distributions' AS distributions
        FROM internal.records
        WHERE {of_runs} AND contains(facts, 'distributions')
    ) USING (run_id, trial)
    WHERE {of_runs} AND NOT interim AND NOT retracted
    ORDER BY experiment, order_ns, order_within, run, run_id
"""
# The curve of the objective, for each run that is one trial. Of two values at one step, the later counts.
_CURVES = """
    SELECT run_id, step, arg_max(value, coalesce(time, 'epoch')) FROM curves
    SEMI JOIN (SELECT run_id, objectives ->> '$[0].name' AS name FROM runs) USING (run_id, name)
    WHERE {of_runs} AND trial IS NULL AND step >= 0
    GROUP BY run_id, step ORDER BY run_id, step
"""
_JSON_COLUMNS = ("action", "env_params", "extra", "metrics", "distributions")
_STATE_CODES = {state: code for code, state in journal.STATES.items()}
_STATES = {"ok": "COMPLETE", "pruned": "PRUNED", "running": "RUNNING"}
_BATCH_ROWS = 2048
_STUDIES_DESCRIBED = 3
_LONGEST_CALL = 200


@dataclass
class _Study:
    name: str
    objectives: tuple[tuple[str, str], ...]  # Each one's name and direction.
    trials: list[Row] = field(default_factory=list)


class JournalExport:
    def __init__(self, engine: Engine, runs: Sequence[Run]) -> None:
        self._engine, self._chosen, self._of_runs = engine, runs, of_runs(runs)
        self._runs = {run["run_id"]: run for run in engine.records(_RUNS.format(of_runs=self._of_runs))}
        ((self._retracted, self._interim),) = engine.rows(_LEFT_OUT.format(of_runs=self._of_runs))
        self._curves: dict[str, dict[str, float]] = defaultdict(dict)
        for run_id, step, value in engine.rows(_CURVES.format(of_runs=self._of_runs)):
            self._curves[run_id][str(step)] = value
        self._names: list[str] = []
        self._guesses: list[str] = []
        self._notes: list[str] = []
        self._changed: Counter[str] = Counter()
        self.count = 0

    def write(self, file: BinaryIO) -> None:
        for study in self._studies():
            for code, operation in self._operations(study):
                file.write(json.dumps({"op_code": code, "worker_id": "trajstore"} | operation).encode() + b"\n")
        if not self.count:
            raise NotFoundError(f"there are no trials for an Optuna study: {self._why_empty()}")

    def notes(self) -> list[str]:
        names = few_and_more(list(map(repr, self._names)), 10)
        notes = [f"the journal has the {'studies' if self._names[1:] else 'study'} {names}"]
        notes += self._guesses[:_STUDIES_DESCRIBED]
        if more := len(self._guesses[_STUDIES_DESCRIBED:]):
            notes.append(f"the distributions of {more:,} more are guessed too; see each trial's distributions")
        counts = self._changed + Counter({"retracted trials left out": self._retracted})
        return notes + self._notes + [f"{what}: {count:,}" for what, count in sorted(counts.items())]

    def _why_empty(self) -> str:
        kinds = {run.kind for run in self._chosen} - {"sweep"}
        if self._retracted:
            return "all trials of the chosen runs are retracted"
        if kinds or self._interim:
            held = sorted(kind.replace("curve", "curves") for kind in kinds) or ["curves"]
            return f"the chosen runs hold only {' and '.join(held)}"
        return "the chosen runs are empty" if self._chosen else "the store has no runs"

    def _studies(self) -> Iterator[_Study]:
        """Runs of one experiment that optimise different things cannot be ranked together, so they are split up."""
        batches = self._engine.batches(_TRIALS.format(of_runs=self._of_runs), _BATCH_ROWS)
        rows = (row for batch in batches for row in batch.to_pylist())
        taken = {run.experiment for run in self._chosen}
        for experiment, group in groupby(rows, key=lambda row: row["experiment"]):
            trials = [row | {name: values.from_json(row[name] or "{}") for name in _JSON_COLUMNS} for row in group]
            scored = [trial for trial in trials if trial["reward"] is not None] or trials[:1]
            goals = {run_id: self._objectives(run_id) for run_id in dict.fromkeys(one["run_id"] for one in scored)}
            studies = {objectives: _Study(experiment, objectives) for objectives in goals.values()}
            first, *others = studies.values()
            for study in others:
                while study.name in taken:
                    study.name += "+"
                taken.add(study.name)
                self._notes.append(
                    f"some runs of {experiment!r} have other objectives, and are the study {study.name!r}"
                )
            for trial in trials:
                studies[goals.get(trial["run_id"], first.objectives)].trials.append(trial)
            yield from studies.values()

    def _objectives(self, run_id: str) -> tuple[tuple[str, str], ...]:
        run = self._runs[run_id]
        first, *others = json.loads(run["objectives"])
        return (first["name"], run["direction"]), *((other["name"], other["direction"]) for other in others)

    def _operations(self, study: _Study) -> Iterator[tuple[int, Row]]:
        own: Row = {"study_id": len(self._names)}
        self._names.append(study.name)
        sizes = Counter(trial["run_id"] for trial in study.trials)
        runs = [self._runs[run_id] for run_id in sizes]
        names, directions = zip(*study.objectives, strict=True)
        codes = [journal.MAXIMIZE if way == "maximize" else journal.MINIMIZE for way in directions]
        yield journal.CREATE_STUDY, {"study_name": study.name, "directions": codes}
        if metric_names := _metric_names(names):
            yield journal.STUDY_SYSTEM_ATTR, own | {"system_attr": {optuna_trials.METRIC_NAMES: metric_names}}
        tags = [values.from_json(run["tags"]) for run in runs]
        shared = {key: value for key, value in tags[0].items() if all(other.get(key) == value for other in tags[1:])}
        for key, value in shared.items():
            yield journal.STUDY_USER_ATTR, own | {"user_attr": {key: value}}

        candidates: dict[str, list[Any]] = defaultdict(list)
        for run in runs:
            for name, found in values.from_json(run["space"] or "{}").items():
                candidates[name] += found
        params = [(flattened(trial["action"]), trial["distributions"]) for trial in study.trials]
        space = Space(params, candidates)
        self._describe(study.name, space)
        for trial, (flat, stored) in zip(study.trials, params, strict=True):
            operation = own | _times(trial) | self._result(trial, names)
            distributions = space.of(flat, stored)
            numbers = {name: one.internal(flat[name]) or 0 for name, one in distributions.items()}
            back = {name: one.external(numbers[name]) for name, one in distributions.items()}
            if values.canonical(back) != values.canonical(trial["action"]):
                operation["system_attrs"][optuna_trials.ACTION] = trial["action"]
            curve = self._curves.get(trial["run_id"], {}) if sizes[trial["run_id"]] == 1 else {}
            operation |= {
                "params": numbers,
                "distributions": {name: one.text for name, one in distributions.items()},
                "user_attrs": ({"run": trial["run"]} if runs[1:] else {}) | _user_attrs(trial, names),
                "intermediate_values": _reported(trial["extra"]) or curve,
            }
            self.count += 1
            yield journal.CREATE_TRIAL, operation

    def _describe(self, name: str, space: Space) -> None:
        calls = [distribution.call(parameter) for parameter, distribution in space.guessed.items()]
        if calls:
            shown = (call if len(call) <= _LONGEST_CALL else f"{call[:_LONGEST_CALL]}..." for call in calls)
            self._guesses.append(f"to go on with {name!r}, keep the kind, log and choices of {', '.join(shown)}")
        self._notes += [
            f"{parameter!r} is no parameter of {name!r}, because it has more than {MOST_CHOICES:,} choices"
            for parameter in space.left_out
        ]

    def _result(self, trial: Row, names: Sequence[str]) -> Row:
        """A trial's state and values. In Optuna, a complete trial has all its values, and a failed one has none."""
        status, error = trial["status"], trial["error"]
        first, *others = map(trial["metrics"].get, names)
        found = [first if others and _is_number(first) else trial["reward"], *others]
        is_scored = all(_is_number(value) and not math.isnan(value) for value in found)
        constraints = optuna_trials.constraints(_mapping(trial["extra"], "system_attrs"))
        state = "COMPLETE" if status == "rejected" and constraints else _STATES.get(status, "FAIL")
        if state == "COMPLETE" and not is_scored:
            state, error = "FAIL", "an objective is NaN or missing"
            self._changed["trials written as failed, because an objective is NaN or missing"] += 1
        elif state == "FAIL" and status == "rejected":
            error = error or "rejected"
            self._changed["rejected trials written as failed"] += 1
        scores = list(map(float, found)) if is_scored and state in ("COMPLETE", "PRUNED") else []
        return {
            "state": _STATE_CODES[state],
            "value": scores[0] if len(scores) == 1 else None,
            "values": scores if scores[1:] else None,
            "system_attrs": constraints | ({optuna_trials.FAIL_REASON: error} if error else {}),
        }


def _is_number(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 1e308)


def _mapping(extra: Row, name: str) -> Row:
    """The field if it is a dict, else an empty one. In a run that is not Optuna's, it may hold anything."""
    found = extra.get(name)
    return found if isinstance(found, dict) else {}


def _metric_names(names: Sequence[str]) -> list[str] | None:
    """The objectives' names without the prefix of Optuna's column names, or None if they are only default names."""
    if list(names) in (["reward"], optuna_trials.columns(len(names), None)):
        return None
    prefix = "values_" if names[1:] else "value_"
    return [name.removeprefix(prefix) for name in names] if all(n.startswith(prefix) for n in names) else list(names)


def _times(trial: Row) -> Row:
    """A trial's start and end, in local time without a zone, which every version of Optuna reads alike."""
    end = datetime.fromtimestamp((trial["time_ns"] or 0) // 1000 / 1e6)
    start = end - timedelta(seconds=min(trial["elapsed_s"] or 0, end.timestamp()))
    times = {"datetime_start": start} | ({} if trial["status"] == "running" else {"datetime_complete": end})
    return {name: time.isoformat(timespec="microseconds") for name, time in times.items()}


def _user_attrs(trial: Row, objectives: Sequence[str]) -> Row:
    metrics = {name: value for name, value in trial["metrics"].items() if name not in objectives}
    sampled = {"env_params": trial["env_params"]} if trial["env_params"] else {}
    return metrics | sampled | _mapping(trial["extra"], "user_attrs")


def _reported(extra: Row) -> Row:
    found = _mapping(extra, "intermediate_values").items()
    return {step: value for step, value in found if step.isdecimal() and _is_number(value)}
