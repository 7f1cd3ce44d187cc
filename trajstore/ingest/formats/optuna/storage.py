"""Any database that Optuna stores studies in, read through Optuna, which is an optional package."""

from __future__ import annotations

import importlib
import logging
import sqlite3
import sys
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.optuna import optuna_trials
from trajstore.ingest.formats.shared import sqlite
from trajstore.ingest.formats.shared.tables import Part, Row


def is_sqlite_storage(path: Path) -> bool:
    return sqlite.has_tables(path, "studies", "trials", "trial_params")


def read_sqlite(path: Path) -> list[Part]:
    """A database of an older Optuna is read from an upgraded copy, so that the user's own Optuna can still open it."""
    optuna = _optuna()
    try:
        return read("sqlite://", creator=lambda: sqlite.connect(path))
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


def read(url: str, **engine: Any) -> list[Part]:
    optuna = _optuna()
    with _translated("Optuna cannot read the storage", url), _opened(optuna, url, engine_kwargs=engine) as storage:
        studies = [
            (study, storage.get_all_trials(storage.get_study_id_from_name(study.study_name), deepcopy=False))
            for study in storage.get_all_studies()
        ]
    return [_study(optuna, study, trials).part("optuna-storage") for study, trials in studies]


def _study(optuna: Any, study: Any, trials: list[Any]) -> optuna_trials.Study:
    # In the order of ending, later readings mostly add to the end.
    begun = [trial for trial in trials if trial.state.name != "WAITING"]
    begun.sort(key=lambda trial: (trial.datetime_complete is None, str(trial.datetime_complete), trial.number))
    to_json = optuna.distributions.distribution_to_json
    return optuna_trials.Study(
        name=study.study_name,
        # The first versions of Optuna could leave the direction unset, and only minimised.
        directions=["maximize" if way.name == "MAXIMIZE" else "minimize" for way in study.directions],
        metric_names=study.system_attrs.get(optuna_trials.METRIC_NAMES),
        user_attrs=dict(values.plain(study.user_attrs, "the study's attributes")),
        rows=dict(enumerate(map(_row, begun), 1)),
        errors={trial.number: trial.system_attrs.get(optuna_trials.FAIL_REASON) for trial in begun},
        distributions={
            trial.number: {name: sys.intern(to_json(found)) for name, found in trial.distributions.items()}
            for trial in begun
        },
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
