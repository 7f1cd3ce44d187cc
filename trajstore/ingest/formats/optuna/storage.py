"""Any database that Optuna stores studies in, read through Optuna, which is an optional package."""

from __future__ import annotations

import importlib
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.optuna import optuna_trials
from trajstore.ingest.formats.shared import sqlite
from trajstore.ingest.formats.shared.tables import Part, Row


def is_sqlite_storage(path: Path) -> bool:
    query = "SELECT count(*) FROM sqlite_master WHERE name IN ('studies', 'trials', 'trial_params')"
    try:
        with closing(sqlite.connect(path)) as connection:
            return bool(connection.execute(query).fetchone() == (3,))
    except sqlite3.Error:
        return False


def read_sqlite(path: Path) -> list[Part]:
    return read("sqlite://", creator=lambda: sqlite.connect(path))


def read(url: str, **engine: Any) -> list[Part]:
    try:
        optuna = importlib.import_module("optuna")
    except ImportError:
        raise InvalidValueError("reading an Optuna storage needs Optuna: pip install optuna") from None
    try:
        storage = optuna.storages.RDBStorage(url, engine_kwargs=engine, skip_table_creation=True)
        try:
            studies = [
                (study, storage.get_all_trials(storage.get_study_id_from_name(study.study_name), deepcopy=False))
                for study in storage.get_all_studies()
            ]
        finally:
            storage.remove_session()
            storage.engine.dispose()
    except Exception as error:  # Each database driver has exceptions of its own.
        cause = str(error.__cause__ or error).partition("\n")[0].replace(url, "the URL")
        raise InvalidValueError(f"Optuna cannot read the storage: {cause}") from None
    parts = []
    for study, trials in studies:
        # In the order of ending, later readings mostly add to the end.
        begun = [trial for trial in trials if trial.state.name != "WAITING"]
        begun.sort(key=lambda trial: (trial.datetime_complete is None, str(trial.datetime_complete), trial.number))
        directions = [direction.name.lower() for direction in study.directions]
        rows = dict(enumerate(map(_row, begun), 1))
        metric_names = study.system_attrs.get(optuna_trials.METRIC_NAMES)
        parts.append(optuna_trials.study("optuna-storage", study.study_name, directions, metric_names, rows))
    return parts


def _row(trial: Any) -> Row:
    row = {name: getattr(trial, name) for name in ("number", "params", "values", "user_attrs")}
    row["state"] = trial.state.name
    row["intermediate_values"] = {str(step): value for step, value in sorted(trial.intermediate_values.items())}
    for name in ("datetime_start", "datetime_complete"):
        row[name] = getattr(trial, name) and getattr(trial, name).isoformat()
    if constraints := optuna_trials.constraints(trial.system_attrs):
        row["system_attrs"] = constraints
    return dict(values.plain(row, "the trial"))
