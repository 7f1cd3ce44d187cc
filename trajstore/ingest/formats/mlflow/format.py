"""MLflow's tracking stores: the folder mlruns, where each run has a meta.yaml, and the SQLite file mlflow.db.

Each MLflow run is a run with two sources. One has a single line, its trial, which a later state replaces. The other
has every value of every metric, in the order of time, so that a run that goes on adds to its end.
"""

from __future__ import annotations

import os
import re
import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from trajstore import identity, values
from trajstore.errors import InvalidValueError
from trajstore.events import Trait
from trajstore.ingest.formats.mlflow.history import History, in_seconds, of_database, of_folder
from trajstore.ingest.formats.protocol import File, Format, OnError, Parser, Run
from trajstore.ingest.formats.shared import sqlite
from trajstore.ingest.formats.shared.curves import CurveParser
from trajstore.ingest.formats.shared.memory import Memory
from trajstore.ingest.formats.shared.tables import JsonLines, Row, TableParser, Trial, nanoseconds, seconds
from trajstore.ingest.sources import Source, identify
from trajstore.objectives import objective
from trajstore.text import text_cells
from trajstore.text.lines import printable, read_document
from trajstore.text.literals import parse_literal
from trajstore.text.phrases import few_and_more

_META = "meta.yaml"
_TRASH = ".trash"
_PARTS = ("metrics", "params", "tags")
_RUN_PARTS = (f"{os.sep}metrics", f"{os.sep}params")
# Models, datasets and registered versions have a meta.yaml too, but never both of these.
_SIGNS = (re.compile(rb"(?m)^run_(uu)?id:"), re.compile(rb"(?m)^experiment_id:"))
_RUN_ID = re.compile(r"[0-9a-f]{32}")
_STATES = {"1": "RUNNING", "2": "SCHEDULED", "3": "FINISHED", "4": "FAILED", "5": "KILLED"}
_STATUSES = {"RUNNING": "running", "SCHEDULED": "running", "FINISHED": "ok", "FAILED": "failed", "KILLED": "failed"}
_BULKY_TAGS = ("mlflow.log-model.history", "mlflow.loggedArtifacts")
_LABEL = re.compile(r"(.* )?(id|uuid|version|commit|sha|hash|revision)")
_SMALL_NUMBER = re.compile(r"-?\d(\.\d+)?[eE]-\d{1,2}")
# Without --reward, a metric on held-out data goes first, and then the one with the earliest of these words.
_HELD_OUT = ("val", "valid", "validation", "eval", "dev", "cv", "test")
_RESULTS = ("reward", "rew", "return", "accuracy", "acc", "f1", "auc", "score", "r2", "loss", "rmse", "mse", "mae")
_NO_RESULTS = frozenset({"system", "std", "var", "time", "min", "max"})
_SHOWN = 12
_NO_ID = "the MLflow run cannot be loaded: this file is empty or damaged, and lacks its id"


@dataclass
class _Tracked:
    """One run, from either kind of store. `about` has the fields of meta.yaml, which are the columns of `runs`."""

    about: Row
    experiment: Path
    experiment_name: str
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    history: History = field(default_factory=History)


class _Metrics(NamedTuple):
    """The names that an experiment's runs have logged, without and with the runs that were deleted."""

    live: Collection[str]
    ever: Collection[str]


class Mlflow(Format):
    name = "mlflow"
    suffixes = sqlite.SUFFIXES
    names = (_META,)
    priority = 12

    def runs(self, file: File) -> list[Run] | None:
        if file.start.startswith(sqlite.MAGIC):
            return _database_runs(file) if is_database(file.path) else None
        if not self.is_found_in_folder(file):
            return None
        if not _is_run(file):
            raise InvalidValueError(_NO_ID)
        folder, about = file.path.parent, _meta(file.path)
        if folder.parent.parent.name == _TRASH:  # It is the run that was stored before its experiment was moved here.
            before = folder.parents[2] / folder.parent.name / folder.name / _META
            return [_deleted(identify(before)._replace(path=file.path))]
        if _is_deleted(folder, about):
            return [_deleted(file.source)]
        run = _read_folder(folder, about, file.memory)
        survey = _survey(folder.parent, run.history.latest)
        return _runs(file.source, run, _Metrics(survey.live, survey.ever))

    def is_found_in_folder(self, file: File) -> bool:
        if file.start.startswith(sqlite.MAGIC):
            return is_database(file.path)
        return _is_run(file) or (file.path.name == _META and _is_run_folder(file.path.parent))

    def check_folder(self, folder: str, found: list[str], on_error: OnError) -> None:
        if any(path.endswith(_RUN_PARTS) for path in found):
            meta = Path(folder, _META)
            if not os.path.exists(meta) and _is_run_folder(meta.parent):
                on_error(meta, OSError("the MLflow run cannot be loaded: this file is missing"))

    def options_folder(self, path: Path) -> Path | None:
        return path.parent.parent if path.name == _META else None

    def companions(self, path: Path) -> list[Path]:
        """A run's own files, its experiment's, and the folders of the run that first had the assumed reward."""
        if path.name != _META:
            return sqlite.companions(path)
        folders = [path.parent / part for part in _PARTS]
        if not any(folder.is_dir() for folder in folders):
            return []
        files = [file for folder in folders for file in _files(folder).values()]
        live = _survey(path.parent.parent).live
        reward = _assumed_reward(live)
        witness = [live[reward], (live[reward] / "metrics" / reward).parent] if reward else []
        return [path.parent.with_name(_META), *folders, *{file.parent for file in files}, *files, *witness]


FORMATS = [Mlflow()]


def _runs(source: Source, run: _Tracked, metrics: _Metrics) -> list[Run]:
    options, about, state = source.options, run.about, _state(run.about)
    if not (run_id := str(about.get("run_id") or about.get("run_uuid") or "")):
        raise InvalidValueError(_NO_ID)
    name = run.tags.get("mlflow.runName") or about.get("run_name") or about.get("name") or run_id
    reward = options.reward or _assumed_reward(metrics.live)
    start, end = (in_seconds(about.get(key)) for key in ("start_time", "end_time"))
    record = {
        "run_id": run_id,
        "run_name": name,
        "experiment": run.experiment_name,
        "state": state,
        "start_time": start,
        "end_time": end,
        "params": dict(sorted(run.params.items())),
        "metrics": {metric: value for metric, (_, _, value) in sorted(run.history.latest.items())},
    }

    def trial(row: Row) -> Trial:
        status, start, end = _STATUSES[row["state"]], row["start_time"], row["end_time"]
        has_ended = status != "running"
        return Trial(
            step=0,
            action={key: _typed(key, text) for key, text in row["params"].items()},
            reward=row["metrics"].get(reward),
            observation=row["metrics"],
            extra={key: row[key] for key in ("run_id", "state", "start_time")},
            status=status,
            final=has_ended and bool(row["params"]),
            key=row["run_id"],
            elapsed_s=seconds(round(end - start, 3)) if start and end and has_ended else None,
            ended_at=nanoseconds(end) if has_ended else None,
            error="the run was killed" if row["state"] == "KILLED" else None,
        )

    # With an earlier meaning, the line would be taken for the stored one that has been replaced since.
    meaning = (reward, options.revision, options.reward or _assumed_reward(metrics.ever))
    parser = TableParser("mlflow", JsonLines(), trial, meaning, traits=(Trait.ONE_TRIAL,))
    if reward:
        parser.objectives = (objective(reward, options.direction),)
        parser.direction = parser.objectives[0].direction
    parser.note = _note(run.experiment_name, metrics.live, reward, parser.direction, is_named=bool(options.reward))
    parser.tags = {key: text for key, text in sorted(run.tags.items()) if key not in _BULKY_TAGS}
    parser.is_deleted, curves = False, CurveParser("mlflow")
    parser.experiment = curves.experiment = f"{printable(run.experiment.parent)}//{run.experiment_name}"
    source = source._replace(run=name, started_at=nanoseconds(start))
    history = source._replace(id=identity.short_id("mlflow-metrics", str(source.id)))
    return [
        Run(source._replace(text=values.JsonWriter().write(record) + b"\n"), parser),
        Run(history._replace(text=run.history.text), curves),
    ]


def _deleted(source: Source) -> Run:
    parser = Parser()
    parser.format, parser.is_deleted, parser.note = "mlflow", True, "a run that was deleted in MLflow does not count"
    return Run(source._replace(text=b""), parser)


def _state(about: Row) -> str:
    state = _STATES.get(str(about.get("status")), str(about.get("status")))
    if state not in _STATUSES:
        raise InvalidValueError(f"status: expected one of MLflow's, found {repr(about.get('status'))[:40]}")
    return state


def _typed(name: str, text: str) -> object:
    """MLflow keeps a parameter as text. It is a number only if Python would write it so, unlike 1.10 and 007."""
    bare = text.rstrip("\r\n")
    if _LABEL.fullmatch(text_cells.words(name)):
        return bare
    try:
        value = parse_literal(bare)
    except InvalidValueError:
        return bare
    is_exact = isinstance(value, list | dict) or str(value) == bare or _SMALL_NUMBER.fullmatch(bare)
    return value if is_exact else bare


def _assumed_reward(names: Collection[str]) -> str | None:
    ranked = []
    for name in names:
        words = text_cells.words(name).split()
        if _NO_RESULTS.isdisjoint(words) and (known := [_RESULTS.index(word) for word in words if word in _RESULTS]):
            held_out = [_HELD_OUT.index(word) for word in words if word in _HELD_OUT]
            data = min(held_out, default=len(_HELD_OUT) + any(word.startswith("train") for word in words))
            ranked.append((data, min(known), len(words), name))
    own = [name for name in names if not name.startswith("system/")]
    return min(ranked)[-1] if ranked else own[0] if len(own) == 1 else None


def _note(
    experiment: str, names: Collection[str], reward: str | None, direction: str | None, *, is_named: bool
) -> str | None:
    if not names or (is_named and reward in names):
        return None
    if reward in names:
        return (
            f"in the MLflow experiment {experiment!r}, {reward} is taken as the reward, to {direction}; "
            "--reward and --direction change that"
        )
    listed = few_and_more(sorted(names), _SHOWN)
    return (
        f"the MLflow experiment {experiment!r} has no {reward or 'known reward'} among its metrics ({listed}); "
        "--reward METRIC names the reward"
    )


def _is_run(file: File) -> bool:
    return file.path.name == _META and all(sign.search(file.start) for sign in _SIGNS)


def _is_run_folder(folder: Path) -> bool:
    """Judged without its meta.yaml. A logged model has metrics and params too, but neither of the other signs."""
    parts = sum(os.path.isdir(folder / part) for part in ("metrics", "params"))
    return parts + bool(_RUN_ID.fullmatch(folder.name)) + os.path.isfile(folder.parent / _META) >= 3


def _meta(path: Path) -> Row:
    """All values are text, so that neither an id nor a name is read as a number."""
    import yaml

    try:
        about = yaml.load(read_document(path), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        raise InvalidValueError(f"it is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(about, dict):
        raise InvalidValueError("expected a YAML mapping")
    return {key: value for key, value in about.items() if isinstance(value, str) and value != "null"}


def _is_deleted(folder: Path, about: Row) -> bool:
    return about.get("lifecycle_stage") == "deleted" or folder.parent.parent.name == _TRASH


def _files(folder: Path) -> dict[str, Path]:
    """By their keys. A key with slashes is a file in a subfolder."""
    paths = (Path(place, name) for place, _, names in os.walk(folder, onerror=_unless_missing) for name in names)
    kept = (path for path in paths if not path.name.startswith((".DS_Store", "._")))
    return {printable(path.relative_to(folder)): path for path in sorted(kept)}


def _unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def _read_folder(folder: Path, about: Row, memory: Memory | None) -> _Tracked:
    try:
        name = _meta(folder.parent / _META).get("name")
    except FileNotFoundError:
        name = None
    except InvalidValueError as error:
        raise InvalidValueError(f"its experiment's {_META}: {error}") from None
    run = _Tracked(about, folder.parent, name or printable(Path(folder.parent.name)))
    is_running = _STATUSES[_state(about)] == "running"
    for part, found in (("params", run.params), ("tags", run.tags)):
        found |= {key: read_document(path) for key, path in _files(folder / part).items()}
    run.history = of_folder(folder, _files(folder / "metrics"), memory, is_running=is_running)
    return run


class _Survey(NamedTuple):
    live: dict[str, Path]  # With the earliest run that has each.
    ever: set[str]
    valid_until: float


_surveys: dict[Path, _Survey] = {}


def _survey(experiment: Path, known: Collection[str] = ()) -> _Survey:
    """Every run needs it, so it is kept for twenty times as long as it took, unless it lacks a `known` name."""
    started, kept = time.monotonic(), _surveys.get(experiment)
    if kept and started < kept.valid_until and all(name in kept.live for name in known):
        return kept
    runs = []
    for folder in experiment.iterdir():
        with suppress(OSError, InvalidValueError):  # It is no run, or loading it says what is wrong.
            about = _meta(folder / _META)
            names = [name for name, path in _files(folder / "metrics").items() if path.stat().st_size]
            runs.append((in_seconds(about.get("start_time")) or 0, folder, _is_deleted(folder, about), names))
    live = {name: folder for _, folder, deleted, names in sorted(runs, reverse=True) if not deleted for name in names}
    ever = {name for *_, names in runs for name in names}
    _surveys.clear()
    _surveys[experiment] = survey = _Survey(live, ever, started + 20 * (time.monotonic() - started))
    return survey


def is_database(path: Path) -> bool:
    return sqlite.has_tables(path, "experiments", "runs", "metrics", "params", "tags")


def _database_runs(file: File) -> list[Run]:
    try:
        tracked = _read_database(file.path, file.memory)
    except (sqlite3.Error, IndexError) as error:
        raise InvalidValueError(f"MLflow's database cannot be read: {error}") from None
    metrics: dict[Path, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    for run in tracked.values():
        live, ever = metrics[run.experiment]
        ever.update(run.history.latest)
        live.update(() if run.about["lifecycle_stage"] == "deleted" else run.history.latest)
    runs = []
    for run_id, run in tracked.items():
        key = ("mlflow", file.source.run_id, run_id)
        source = file.source._replace(id=identity.short_id(*key), run_id=identity.run_id(*key))
        if run.about["lifecycle_stage"] == "deleted":
            runs.append(_deleted(source))
        else:
            runs += _runs(source, run, _Metrics(*metrics[run.experiment]))
    return runs


def _read_database(path: Path, memory: Memory | None) -> dict[str, _Tracked]:
    runs = {}
    with closing(sqlite.connect(path)) as database:
        database.row_factory = sqlite3.Row
        database.execute("BEGIN")  # These tables are read as of one moment.
        experiments = {row["experiment_id"]: row for row in database.execute("SELECT * FROM experiments")}
        for row in database.execute(
            "SELECT * FROM runs JOIN (SELECT experiment_id FROM experiments) USING (experiment_id)"
        ):
            about, experiment = dict(row), experiments[row["experiment_id"]]
            about |= {"lifecycle_stage": "deleted"} if experiment["lifecycle_stage"] == "deleted" else {}
            runs[row["run_uuid"]] = _Tracked(about, path / str(row["experiment_id"]), experiment["name"])
        for part in ("params", "tags"):
            for run_id, key, text in database.execute(f"SELECT run_uuid, key, value FROM {part}"):
                if run_id in runs:
                    getattr(runs[run_id], part)[key] = text or ""
    # The values are read last, so that a run that has ended has all of them.
    for run_id, history in of_database(path, memory).items():
        if run_id in runs:
            runs[run_id].history = history
    return runs
