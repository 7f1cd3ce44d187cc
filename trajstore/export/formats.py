"""The export formats. To add one, name it in `ExportFormat` and give it a writer in `_WRITERS`."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from trajstore.errors import InvalidValueError, NotFoundError

if TYPE_CHECKING:  # Writers import what they need, so that other commands start without DuckDB and Arrow.
    from trajstore.engine import Engine
    from trajstore.export.destination import Destination
    from trajstore.export.selection import Selection
    from trajstore.query.runs import Run


class ExportFormat(enum.StrEnum):
    parquet = "parquet"
    csv = "csv"
    jsonl = "jsonl"
    cloudai_csv = "cloudai-csv"
    cloudai_jsonl = "cloudai-jsonl"
    toml = "toml"
    minari = "minari"
    optuna = "optuna"

    @property
    def is_tabular(self) -> bool:
        return self in (ExportFormat.parquet, ExportFormat.csv, ExportFormat.jsonl)

    @classmethod
    def of(cls, path: Path) -> ExportFormat | None:
        suffix = path.suffix[1:].lower()
        by_suffix = {form.value: form for form in cls} | {"journal": cls.optuna}
        return by_suffix.get(f"cloudai-{suffix}" if path.name in _TRAJECTORIES else suffix)


_TRAJECTORIES = ("trajectory.csv", "trajectory.jsonl")


@dataclass(frozen=True)
class Request:
    """What to export. If `query` is given, its rows are exported instead of the trials of `runs`."""

    engine: Engine
    form: ExportFormat
    destination: Destination
    runs: Sequence[Run] = ()
    query: str | None = None
    typed: bool = False
    patterns: Sequence[str] = ()  # The RUN arguments as the user gave them.


@dataclass(frozen=True)
class Outcome:
    count: int
    noun: str
    notes: list[str] = field(default_factory=list)


def export(request: Request) -> Outcome:
    """Write the export. If the runs have nothing but curves, a tabular format gets those instead of trials."""
    from trajstore.export.selection import curves_query

    curves = [run for run in request.runs if run.kind == "curve"]
    if curves:
        with_trials = {run_id for (run_id,) in request.engine.rows("SELECT DISTINCT run_id FROM trials")}
        curves = [run for run in curves if run.run_id not in with_trials]
    if curves and len(curves) == len(request.runs) and request.form.is_tabular:
        return _WRITERS[request.form](replace(request, query=curves_query(curves)))
    outcome = _WRITERS[request.form](request)
    if request.form is not ExportFormat.minari and any(run.kind == "episodes" for run in request.runs):
        outcome.notes.append(
            "episodes are not trials and were left out; use --query 'from episodes', --query 'from steps' "
            "or --format minari"
        )
    if curves:
        outcome.notes.append("curves are not trials and were left out; use --query 'from curves'")
    return outcome


def _selection(request: Request, *, with_structs: bool = False) -> Selection:
    from trajstore.export.selection import Selection, trials_query

    if request.query is not None:
        return Selection(request.engine, request.query)
    request.engine.be_frugal()
    return Selection(request.engine, trials_query(request.runs, typed=request.typed, with_structs=with_structs))


def _parquet(request: Request) -> Outcome:
    from trajstore.export import parquet

    if request.query is not None:
        with request.destination.file() as file:
            return Outcome(parquet.write_file(_selection(request), file), "row")
    with request.destination.folder() as folder:
        return Outcome(parquet.write_partitions(_selection(request, with_structs=True), folder), "row")


def _lines(request: Request) -> Outcome:
    from trajstore.export import lines

    write = lines.write_csv if request.form is ExportFormat.csv else lines.write_jsonl
    with request.destination.file() as file:
        return Outcome(write(_selection(request), file), "row")


def _is_one_file(request: Request, suffix: str, count: int) -> bool:
    path = request.destination.path
    if path is not None and path.suffix.lower() != f".{suffix}":
        return False
    if count != 1:
        raise InvalidValueError(
            f"one {request.form} file holds one run, not {count}; name a run, or give a folder as --output"
        )
    return True


def _trajectories(request: Request) -> Outcome:
    from trajstore.export.trajectories import TrajectoryExport

    file_type = request.form.removeprefix("cloudai-")
    request.engine.be_frugal()
    job = TrajectoryExport(request.engine, request.runs, file_type)
    if _is_one_file(request, file_type, len(request.runs)):
        with request.destination.file() as file:
            job.write_file(file)
    else:
        with request.destination.folder() as folder:
            job.write_folder(folder)
    return Outcome(job.count, "trial", job.notes())


def _toml(request: Request) -> Outcome:
    from trajstore.export.best_config import best_configs
    from trajstore.export.destination import run_key

    configs = list(best_configs(request.engine, request.runs, request.patterns))
    written = {run_id for config in configs for run_id in config.run_ids}
    without = [run for run in request.runs if run.run_id not in written and run.kind != "curve"]
    is_one_file = _is_one_file(request, "toml", len(configs) + len(without))
    if not configs:
        raise NotFoundError("there is no best configuration: no chosen run has an ok trial with a reward")
    if is_one_file:
        with request.destination.file() as file:
            file.write(configs[0].text.encode())
    else:
        with request.destination.folder() as folder:
            for config in configs:
                (folder / f"{run_key(config.run, config.run_id)}.toml").write_bytes(config.text.encode())
    notes = [f"{config.run}: {note}" for config in configs for note in config.notes]
    notes += [f"{run.run}: no ok trial has a reward" for run in without]
    return Outcome(len(configs), "configuration", notes)


def _minari(request: Request) -> Outcome:
    from trajstore.export.minari_dataset import MinariExport
    from trajstore.export.selection import of_runs

    query = request.query or f"SELECT episode_id FROM episodes WHERE {of_runs(request.runs)} ORDER BY run, position"
    job = MinariExport(request.engine, query)
    job.write(request.destination)
    return Outcome(job.count, "episode", job.notes())


def _optuna(request: Request) -> Outcome:
    from trajstore.export.optuna_journal import JournalExport

    request.engine.be_frugal()
    job = JournalExport(request.engine, request.runs)
    with request.destination.file() as file:
        job.write(file)
    return Outcome(job.count, "trial", job.notes())


_WRITERS: dict[ExportFormat, Callable[[Request], Outcome]] = {
    ExportFormat.parquet: _parquet,
    ExportFormat.csv: _lines,
    ExportFormat.jsonl: _lines,
    ExportFormat.cloudai_csv: _trajectories,
    ExportFormat.cloudai_jsonl: _trajectories,
    ExportFormat.toml: _toml,
    ExportFormat.minari: _minari,
    ExportFormat.optuna: _optuna,
}
