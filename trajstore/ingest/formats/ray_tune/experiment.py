"""What the trials in one folder say together: which of them belong to it, its reward, and its longest trial.

All of it follows from the files alone, so every process comes to the same answer in whatever order it reads them.
"""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from math import inf
from pathlib import Path

from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.ray_tune import results, state
from trajstore.ingest.formats.ray_tune.results import FILES, ITERATION, PARAMS
from trajstore.ingest.formats.ray_tune.state import State
from trajstore.ingest.formats.shared import tables
from trajstore.ingest.formats.shared.tables import Row
from trajstore.log.clock import Status, may_change_unseen, status_of
from trajstore.text import lines

_NUMBERED_ID = re.compile(r"([0-9a-f]{5})_\d{5}")
_BUDGET = re.compile(r"(?i)epoch|iter|step|round|budget|max_t")
_FEW = 16  # A folder with no more entries is looked at again for every trial.
_PATIENCE = 20  # A larger one when so many times the duration of a look has passed, which keeps an ingest linear.
_Stamp = tuple[Status | None, ...]


@dataclass(frozen=True)
class Outline:
    """The little that the experiment needs to know of a trial."""

    folder: Path
    parameters: frozenset[str] | None = None
    metrics: tuple[str, ...] = ()
    trial_id: str | None = None
    first_reported: float = inf
    iterations: float = 0
    was_told_to_stop: bool = False

    @property
    def is_named_by_ray(self) -> bool:
        return self.trial_id is not None and f"_{self.trial_id}_" in self.folder.name

    def resembles(self, other: Outline) -> bool:
        """Whether both could be trials of one search. Most ids begin with that of their search."""
        searches = {found[1] for one in (self, other) if (found := _NUMBERED_ID.fullmatch(one.trial_id or ""))}
        if self.parameters is None or other.parameters is None:
            return len(searches) < 2
        return len(searches) < 2 and (self.parameters == other.parameters or bool(self.parameters & other.parameters))


class Experiment:
    """The trial that reported first is its `model`: trials that start later cannot change that."""

    def __init__(self, outlines: list[Outline], saved: State | None) -> None:
        self.state = saved
        reported = [outline for outline in outlines if outline.metrics or outline.iterations]
        reported.sort(key=lambda one: (not one.is_named_by_ray, one.first_reported, one.folder.name))
        self.model = reported[0] if reported else None
        members = [outline for outline in reported if self.includes(outline)]
        self.model = next((one for one in members if results.guess_reward(list(one.metrics))), self.model)
        self._longest = max((one for one in members if one.trial_id), key=lambda one: one.iterations, default=None)

    def includes(self, trial: Outline) -> bool:
        is_sure = self.state is not None or trial.is_named_by_ray
        return is_sure or self.model is None or trial.resembles(self.model)

    def outlasting(self, trial: Outline) -> Outline | None:
        """A trial that shows this one to have been stopped early. Ray sets `done` both then and at the full length."""
        longest = self._longest
        is_short = longest is not None and trial.trial_id is not None and trial.iterations < longest.iterations
        return longest if is_short and trial.was_told_to_stop else None


class _Survey:
    """One folder as it was last seen. A trial is read again only if its files have changed."""

    def __init__(self, folder: Path, encoding: str | None) -> None:
        self._folder, self._encoding = folder, encoding
        self._trials: dict[str, tuple[_Stamp | None, Outline | None]] = {}
        self._state: tuple[_Stamp | None, State] | None = None
        self._status: _Stamp = ()
        self._trusted_until = 0.0
        self._experiment = Experiment([], None)

    def place(self, name: str) -> tuple[Experiment, Outline] | None:
        has_changed = name not in self._trials or self._trials[name][0] != _stamp(self._files(name))
        if has_changed or time.monotonic() >= self._trusted_until or self._status != _stamp([str(self._folder)]):
            self._look(name)
        outline = self._trials[name][1]
        return (self._experiment, outline) if outline and self._experiment.includes(outline) else None

    def _files(self, name: str) -> list[str]:
        return [f"{self._folder}/{name}/{file}" for file in (*FILES, PARAMS)]

    def _look(self, asking: str) -> None:
        started, since = time.monotonic(), time.time_ns()
        self._status = _stamp([str(self._folder)])
        folders, states = _listing(self._folder)
        stamps = {name: _stamp(self._files(name)) for name in {*folders, asking}}
        duration = time.monotonic() - started
        before, self._trials = self._trials, {}
        for name, stamp in stamps.items():
            known, outline = before.get(name, (None, None))
            if known != stamp:
                outline = _outline(self._folder / name, self._encoding)
            self._trials[name] = _if_settled(stamp, since), outline
        outlines = [outline for _, outline in self._trials.values() if outline]
        self._experiment = Experiment(outlines, self._read_state(states, since))
        self._trusted_until = time.monotonic() + _PATIENCE * duration * (len(folders) > _FEW)

    def _read_state(self, names: list[str], since: int) -> State | None:
        """The latest that can be read. Ray rewrites it in place, and meanwhile what was read before holds."""
        if not names:
            return None
        paths = [self._folder / name for name in sorted(names, reverse=True)]
        stamp = _stamp(list(map(str, paths)))
        if self._state is None or self._state[0] != stamp:
            found = next((one for one in map(State, paths) if one.is_readable), None)
            self._state = _if_settled(stamp, since), found or (self._state[1] if self._state else State(paths[0]))
        return self._state[1]


_survey = lru_cache(32)(_Survey)


def place(folder: Path, encoding: str | None = None) -> tuple[Experiment, Outline] | None:
    """The experiment of the trial in this folder, and its outline. None if it seems unrelated to its neighbours."""
    return _survey(folder.parent, encoding).place(folder.name) if folder.name else None


def has_results(folder: Path, encoding: str | None) -> bool:
    return _reported(folder, encoding, None) is not None


def _stamp(paths: list[str]) -> _Stamp:
    def status(path: str) -> Status | None:
        try:
            return status_of(path)
        except OSError:
            return None

    return tuple(map(status, paths))


def _if_settled(stamp: _Stamp, since: int) -> _Stamp | None:
    return None if any(status and may_change_unseen(status, since) for status in stamp) else stamp


def _listing(folder: Path) -> tuple[list[str], list[str]]:
    """The names of its folders and of its state files."""
    try:
        with os.scandir(folder) as found:
            entries = list(found)
        return [one.name for one in entries if one.is_dir()], [o.name for o in entries if state.NAME.fullmatch(o.name)]
    except OSError:
        return [], []


def _holds_trials(folder: Path) -> bool:
    folders, states = _listing(folder)
    below = (f"{folder}/{name}/{file}" for name in folders for file in (FILES[0], PARAMS))
    return bool(states) or any(map(os.path.exists, below))


def _outline(folder: Path, encoding: str | None) -> Outline | None:
    """None if the folder is itself one of trials. What cannot be read here is reported when the trial is loaded."""
    params = None
    with suppress(OSError, InvalidValueError):
        params = results.read_params(folder / PARAMS)
    outline = _reported(folder, encoding, params)
    if outline is None:
        return Outline(folder, None if params is None else frozenset(params))
    return outline if outline.is_named_by_ray or not _holds_trials(folder) else None


def _reported(folder: Path, encoding: str | None, params: Row | None) -> Outline | None:
    for name in FILES:
        with suppress(OSError, InvalidValueError):
            if outline := _of_results(folder / name, encoding, params):
                return outline
    return None


def _of_results(path: Path, encoding: str | None, params: Row | None) -> Outline | None:
    with lines.open_text(path, encoding) as pieces:
        head = lines.head_of(pieces)
    table = results.find(head, path)
    first = next(results.rows(table, head), None) if table else None
    if table is None or first is None:
        return None
    last = results.last_row(path, encoding, table) or first
    config = results.config_of(last, params)
    config = config if isinstance(config, dict) else {}
    iterations = tables.seconds(last.get(ITERATION)) or 0
    is_planned = any(value == iterations and _BUDGET.search(name) for name, value in results.flat(config).items())
    return Outline(
        path.parent,
        frozenset(config),
        tuple(results.first_metrics(table, head)),
        trial_id if isinstance(trial_id := first.get("trial_id"), str) else None,
        tables.seconds(first.get("timestamp")) or inf,
        iterations,
        was_told_to_stop=last.get("done") is True and iterations > 0 and not is_planned,
    )
