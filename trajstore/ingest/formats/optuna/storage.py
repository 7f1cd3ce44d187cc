"""Any database that Optuna stores studies in, read through Optuna, which is an optional package.

Optuna is slow to load a trial. So a watcher keeps those of a SQLite file, and asks only for the changed ones.
"""

from __future__ import annotations

import importlib
import json
import logging
import sqlite3
import sys
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.optuna import optuna_trials
from trajstore.ingest.formats.shared import sqlite
from trajstore.ingest.formats.shared.memory import Memory
from trajstore.ingest.formats.shared.sqlite_changes import FollowedTable, snapshot
from trajstore.ingest.formats.shared.tables import Part, Row

_TRIAL_TABLES = (
    *("trials", "trial_params", "trial_values", "trial_intermediate_values"),
    *("trial_user_attributes", "trial_system_attributes"),
)
_TRIAL_BYTES = 1500  # What is kept of a trial besides its line.
_ROW_BYTES = 170  # And of each of its rows in those tables.
_SINGLE_COST = 10  # Loading one trial alone costs as much as so many among all of its study.


@dataclass
class _Trial:
    number: int
    ended: str | None
    row: Row
    error: Any
    distributions: dict[str, str]
    _line: tuple[str, bytes] = ("", b"")

    def line(self, metric_names: object, their_repr: str) -> bytes:
        if self._line[0] != their_repr:
            self._line = their_repr, optuna_trials.line(self.row, metric_names)
        return self._line[1]


class _Loaded:
    """The trials that Optuna has given, by id."""

    def __init__(self) -> None:
        self._trials: dict[int, _Trial] = {}
        self._tables = [FollowedTable(name, "trial_id, *") for name in _TRIAL_TABLES]
        self._owners: dict[tuple[FollowedTable, int], int] = {}  # The trial of each row, by the row's hash.
        self._members: dict[int, list[int]] = {}  # By study.

    @property
    def size(self) -> int:
        return _TRIAL_BYTES * len(self._trials) + _ROW_BYTES * len(self._owners)

    def forget_changed(self, path: Path) -> None:
        """Call this before asking Optuna. A trial that changes in between is then asked for again the next time."""
        for table in self._tables:
            with snapshot(path) as now:  # One for each table, as it keeps the study's workers from writing.
                new = {(table, digest): row[0] for digest, row in table.new_rows(now)}
            for trial_id in (*new.values(), *(self._owners.pop((table, digest)) for digest in table.lost)):
                self._trials.pop(trial_id, None)
            self._owners |= new
        with closing(sqlite.connect(path)) as database:
            query = "SELECT study_id, json_group_array(trial_id) FROM trials GROUP BY study_id"
            self._members = {study_id: json.loads(ids) for study_id, ids in database.execute(query)}

    def trials(self, storage: Any, study_id: int) -> list[_Trial]:
        members = self._members.get(study_id, [])
        missing = [trial_id for trial_id in members if trial_id not in self._trials]
        if len(missing) * _SINGLE_COST < len(members):
            loaded = list(map(storage.get_trial, missing))
        else:
            loaded = storage.get_all_trials(study_id, deepcopy=False)
            members = [trial._trial_id for trial in loaded]
        self._trials |= {trial._trial_id: _plain(trial) for trial in loaded}
        return [self._trials[trial_id] for trial_id in sorted(members)]


def is_sqlite_storage(path: Path) -> bool:
    return sqlite.has_tables(path, "studies", "trials", "trial_params")


def read_sqlite(path: Path, memory: Memory | None = None) -> list[Part]:
    """A database of an older Optuna is read from an upgraded copy, so that the user's own Optuna can still open it."""
    optuna = _optuna()
    try:
        return _follow(path, memory) if memory else read("sqlite://", creator=lambda: sqlite.connect(path))
    except InvalidValueError:
        with TemporaryDirectory(prefix="trajstore-optuna-") as folder:
            copy = Path(folder, "copy.db")
            with _translated("Optuna cannot upgrade a copy of the storage", str(copy)):
                sqlite.copy(path, copy)
                _unname_checks(copy)
                was_older = _upgrade(optuna, f"sqlite:///{copy}")
            if not was_older:
                raise
            return read(f"sqlite:///{copy}")


def _follow(path: Path, memory: Memory) -> list[Part]:
    loaded = memory.take(_Loaded, path) or _Loaded()
    with _translated("Optuna cannot read the storage", str(path)):
        loaded.forget_changed(path)
    parts = read("sqlite://", loaded, creator=lambda: sqlite.connect(path))
    memory.keep(loaded, path, loaded.size + 4 * sum(len(part.text) for part in parts))
    return parts


def _unname_checks(copy: Path) -> None:
    """Optuna's upgrade from before 2.4 drops a column. Alembic keeps the check on it if that has a name, and fails."""
    with closing(sqlite3.connect(copy, isolation_level=None)) as connection:
        connection.execute("PRAGMA writable_schema = ON")
        connection.execute(
            "UPDATE sqlite_master SET sql = replace(sql, 'CONSTRAINT studydirection CHECK', 'CHECK') "
            "WHERE name = 'studies'"
        )


def _upgrade(optuna: Any, url: str) -> bool:
    """Returns whether the storage had an earlier schema."""
    # The migrations replace the whole process's logging setup, unless the root logger has a handler.
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        with _opened(optuna, url, skip_compatibility_check=True) as storage, warnings.catch_warnings(action="ignore"):
            if storage.get_current_version() not in set(storage.get_all_versions()) - {storage.get_head_version()}:
                return False
            storage.upgrade()
            return True
    finally:
        logging.root.removeHandler(handler)


def _optuna() -> Any:
    try:
        return importlib.import_module("optuna")
    except ImportError:
        raise InvalidValueError("reading an Optuna storage needs Optuna: pip install optuna") from None


@contextmanager
def _opened(optuna: Any, url: str, **settings: Any) -> Iterator[Any]:
    storage = optuna.storages.RDBStorage(url, skip_table_creation=True, **settings)
    try:
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()


@contextmanager
def _translated(what: str, url: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each database driver has exceptions of its own.
        cause = str(error.__cause__ or error).partition("\n")[0].replace(url, "the URL")
        raise InvalidValueError(f"{what}: {cause}") from None


def read(url: str, loaded: _Loaded | None = None, **engine: Any) -> list[Part]:
    optuna, loaded, studies = _optuna(), loaded or _Loaded(), []
    with _translated("Optuna cannot read the storage", url), _opened(optuna, url, engine_kwargs=engine) as storage:
        for study in storage.get_all_studies():
            study_id = storage.get_study_id_from_name(study.study_name)
            studies.append((study, loaded.trials(storage, study_id)))
    return [_part(study, trials) for study, trials in studies]


def _part(study: Any, trials: list[_Trial]) -> Part:
    # In the order of ending, later readings mostly add to the end.
    begun = [trial for trial in trials if trial.row["state"] != "WAITING"]
    ended = sorted((trial for trial in begun if trial.ended), key=attrgetter("ended", "number"))
    running = sorted((trial for trial in begun if not trial.ended), key=attrgetter("number"))
    names = study.system_attrs.get(optuna_trials.METRIC_NAMES)
    their_repr = repr(names)
    return optuna_trials.Study(
        name=study.study_name,
        # The first versions of Optuna could leave the direction unset, and only minimised.
        directions=["maximize" if way.name == "MAXIMIZE" else "minimize" for way in study.directions],
        metric_names=names,
        user_attrs=dict(values.plain(study.user_attrs, "the study's attributes")),
        text=b"".join(trial.line(names, their_repr) for trial in ended),
        errors={trial.number: trial.error for trial in begun if trial.error},
        distributions={trial.number: trial.distributions for trial in begun},
    ).part("optuna-storage", study.study_name, (trial.row for trial in running))


def _plain(trial: Any) -> _Trial:
    to_json = _optuna().distributions.distribution_to_json
    return _Trial(
        trial.number,
        trial.datetime_complete and str(trial.datetime_complete),
        {"state": "WAITING"} if trial.state.name == "WAITING" else _row(trial),
        trial.system_attrs.get(optuna_trials.FAIL_REASON),
        {name: sys.intern(to_json(found)) for name, found in trial.distributions.items()},
    )


def _row(trial: Any) -> Row:
    row = {name: getattr(trial, name) for name in ("number", "params", "values", "user_attrs")}
    row["params"] = optuna_trials.action(trial.params, trial.system_attrs)
    row["state"] = trial.state.name
    row["intermediate_values"] = {str(step): value for step, value in sorted(trial.intermediate_values.items())}
    for name in ("datetime_start", "datetime_complete"):
        row[name] = getattr(trial, name) and getattr(trial, name).isoformat()
    if constraints := optuna_trials.constraints(trial.system_attrs):
        row["system_attrs"] = constraints
    return dict(values.plain(row, "the trial"))
