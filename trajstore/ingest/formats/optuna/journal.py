"""Optuna's journal file: operations that are replayed, as Optuna replays them, into one run per study.

A trial is placed at the line that ends it, so a journal that grows only adds to what was read before. A
watcher keeps the replay, and applies only the new operations while the file still begins with the same bytes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from re import findall
from sys import intern
from typing import Any

from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.optuna import optuna_trials
from trajstore.ingest.formats.shared.memory import Memory, Prefix
from trajstore.ingest.formats.shared.tables import Part, Row, json_object
from trajstore.text import lines
from trajstore.text.literals import parse_json

CREATE_STUDY, _DELETE_STUDY, STUDY_USER_ATTR, STUDY_SYSTEM_ATTR = range(4)
CREATE_TRIAL, _PARAM, _STATE, _INTERMEDIATE, _USER_ATTR, _SYSTEM_ATTR = range(4, 10)
_CODES = range(11)  # The last one discards trials, which Optuna does not heed.
STATES = dict(enumerate(("RUNNING", "COMPLETE", "PRUNED", "FAIL", "WAITING")))
MINIMIZE, MAXIMIZE = 1, 2
_OPEN = ("RUNNING", "WAITING")
_DAMAGE = (InvalidValueError, LookupError, TypeError, ValueError, AttributeError, OverflowError)
_TRIAL_BYTES = 300  # What is kept of a trial besides its line.


@dataclass
class _Study(optuna_trials.Study):
    """`rows` are the ended trials that are not in the `text` yet, by the number of the journal's line."""

    deleted: bool = False
    count: int = 0
    kinds: dict[str, Any] = field(default_factory=dict)
    rows: dict[int, Row] = field(default_factory=dict)
    _line_count: int = 0
    _names_in_text: str = ""

    @property
    def has_outdated_text(self) -> bool:
        return bool(self.text) and self._names_in_text != repr(self.metric_names)

    def write_rows(self) -> None:
        """Blank lines come before an unreadable one, so that it is reported where the journal has it."""
        added: list[bytes] = []
        for number, row in sorted(self.rows.items()):
            added += [b"\n"] * (number - 1 - self._line_count - len(added)) if "unreadable" in row else []
            added.append(optuna_trials.line(row, self.metric_names))
        self.rows, self.text = {}, b"".join([self.text, *added])
        self._line_count, self._names_in_text = self._line_count + len(added), repr(self.metric_names)


class _Replay:
    def __init__(self) -> None:
        self.studies: dict[int, _Study] = {}
        self.open: dict[int, tuple[_Study, Row]] = {}
        self._trials = 0
        self._line = 0
        self._is_broken = False  # No line is read after one that may have created a study or a trial.
        self.done: Prefix | None = Prefix()  # The text that was replayed. None if the replay cannot go on from there.

    @property
    def size(self) -> int:
        return _TRIAL_BYTES * self._trials + sum(len(study.text) for study in self.studies.values())

    def catch_up(self, path: Path, encoding: str | None) -> bool:
        """Apply the lines that were added. False if the journal must be replayed from its start instead."""
        with lines.open_text(path, encoding) as pieces:
            if self.done is None or (rest := self.done.rest_of(pieces)) is None:
                return False
            if not self._is_broken:
                self._read(self.done.read_on(rest))
        return not any(study.has_outdated_text for study in self.studies.values())

    def _read(self, chunks: Iterator[lines.Chunk]) -> None:
        for chunk in chunks:
            if not chunk.finished:
                with suppress(*_DAMAGE):
                    log = json_object(chunk.lines[0])
                    self.done = None  # It lacks only its line end, but what follows may yet spoil it.
                    self.apply(log, self._line + 1)
                return
            for line in chunk.lines:
                self._line += 1
                try:
                    if line.strip():
                        self.apply(json_object(line), self._line)
                except _DAMAGE as error:
                    self._reject(line, error)
                    if self._is_broken:
                        return

    def _reject(self, line: bytes, error: Exception) -> None:
        cause = str(error) if isinstance(error, InvalidValueError) else "not an operation that Optuna writes"
        if not self.studies:
            raise InvalidValueError(f"line {self._line}: {cause}") from None
        for _, row in self.open.values():
            row["doubtful"] = True  # The line may have been one of its parameters.
        # Studies and trials are numbered by counting their creations, so none may be missed.
        codes = set(map(int, findall(rb'"op_code": ?(\d{1,2})', line)))
        self._is_broken = not codes or not codes.isdisjoint((CREATE_STUDY, _DELETE_STUDY, CREATE_TRIAL))
        cause += "; later lines are not read, as their trial ids depend on this one" if self._is_broken else ""
        self.studies[0].rows[self._line] = {"unreadable": cause, "line": lines.printable(line[:10_000])}

    def apply(self, log: Row, line: int) -> None:
        code = log["op_code"]
        if code not in _CODES or not isinstance(log.get("trial_id", 0), int | float):
            raise LookupError
        if code == CREATE_STUDY:
            name, directions = log["study_name"], log["directions"]
            if all(study.deleted or study.name != name for study in self.studies.values()):
                ways = ["maximize" if way == MAXIMIZE else "minimize" for way in (directions[0], *directions[1:])]
                self.studies[len(self.studies)] = _Study(str(name), ways)
        elif code in (_DELETE_STUDY, STUDY_USER_ATTR, STUDY_SYSTEM_ATTR, CREATE_TRIAL):
            study = self.studies.get(log["study_id"])
            if study is None or study.deleted:
                return
            if code == _DELETE_STUDY:
                study.deleted = True
            elif code == STUDY_USER_ATTR:
                study.user_attrs.update(log["user_attr"])
            elif code == STUDY_SYSTEM_ATTR:
                study.metric_names = log["system_attr"].get(optuna_trials.METRIC_NAMES, study.metric_names)
            else:
                self._create(study, log, line)
        elif log.get("trial_id") in self.open:
            self._update(log, line)

    def _create(self, study: _Study, log: Row, line: int) -> None:
        row: Row = {name: log.get(name) for name in ("datetime_start", "datetime_complete")}
        row |= {name: dict(log.get(name) or {}) for name in ("user_attrs", "intermediate_values")}
        row |= {"number": study.count, "state": STATES[log.get("state", 0)], "params": {}}
        row["values"] = _objectives(log.get("values") if log.get("value") is None else [log["value"]])
        _keep_system_attrs(study, row, log.get("system_attrs") or {})
        study.distributions[study.count] = {}
        for name, value in log.get("params", {}).items():
            kind, row["params"][name] = _parameter(log["distributions"][name], value)
            study.kinds.setdefault(name, kind)
            study.distributions[study.count][name] = intern(log["distributions"][name])
        row["params"] = optuna_trials.action(row["params"], log.get("system_attrs") or {})
        if row["state"] in _OPEN:
            self.open[self._trials] = study, row
        else:
            study.rows[line] = row
        study.count += 1
        self._trials += 1

    def _update(self, log: Row, line: int) -> None:
        code, (study, row) = log["op_code"], self.open[log["trial_id"]]
        if code == _PARAM:
            kind, value = _parameter(log["distribution"], log["param_value_internal"])
            if study.kinds.setdefault(log["param_name"], kind) == kind:  # Else Optuna refused it.
                row["params"][log["param_name"]] = value
                study.distributions[row["number"]][log["param_name"]] = intern(log["distribution"])
        elif code == _INTERMEDIATE:
            row["intermediate_values"][str(log["step"])] = log["intermediate_value"]
        elif code == _USER_ATTR:
            row["user_attrs"].update(log["user_attr"])
        elif code == _SYSTEM_ATTR:
            _keep_system_attrs(study, row, log["system_attr"])
        elif code == _STATE and (state := STATES[log["state"]]) != row["state"]:
            row["values"] = _objectives(log["values"]) or row["values"]
            row["state"] = state
            row |= {name: log[name] for name in ("datetime_start", "datetime_complete") if log.get(name)}
            if state not in _OPEN:
                study.rows[line] = self.open.pop(log["trial_id"])[1]


def _keep_system_attrs(study: _Study, row: Row, system_attrs: Row) -> None:
    if optuna_trials.FAIL_REASON in system_attrs:
        study.errors[row["number"]] = system_attrs[optuna_trials.FAIL_REASON]
    if found := optuna_trials.constraints(system_attrs):
        row.setdefault("system_attrs", {}).update(found)


def _objectives(found: Any) -> list[float] | None:
    return None if found is None else [float(value) for value in found]


def _parameter(distribution: str, internal: Any) -> tuple[Any, Any]:
    """What must be the same in all trials of a study, and the value that the objective was given."""
    spec = parse_json(distribution)
    name, attributes = spec["name"], spec["attributes"]
    if name == "CategoricalDistribution":
        choices = attributes["choices"]
        return ["nan" if choice != choice else choice for choice in choices], choices[int(internal)]
    return (name, attributes.get("log")), int(internal) if name.startswith("Int") else float(internal)


def resembles(start: bytes) -> bool:
    first = start.lstrip().partition(b"\n")[0]
    return first.startswith(b"{") and all(key in first for key in (b'"op_code"', b'"worker_id"', b'"study_name"'))


def read(path: Path, encoding: str | None = None, memory: Memory | None = None) -> list[Part]:
    replay = memory.take(_Replay, path) if memory else None
    if replay is None or not replay.catch_up(path, encoding):
        replay = _Replay()
        replay.catch_up(path, encoding)
    parts: list[Part] = []
    uses: Counter[str] = Counter()
    for study in replay.studies.values():
        uses[study.name] += 1
        name = f"{study.name}#{uses[study.name]}" if uses[study.name] > 1 else study.name
        running = (row for owner, row in replay.open.values() if owner is study and row["state"] == "RUNNING")
        study.write_rows()
        parts.append(study.part("optuna-journal", name, running))
    if memory:
        memory.keep(replay, path, replay.size)
    return parts
