"""The export formats. To add one, name it in `ExportFormat` and give it a writer in `_WRITERS`."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from trajstore.errors import InvalidValueError, NotFoundError
from trajstore.text.phrases import plural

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
    sft = "sft"
    dpo = "dpo"
    grpo = "grpo"

    @property
    def is_for_training(self) -> bool:
        return self in (ExportFormat.sft, ExportFormat.dpo, ExportFormat.grpo)

    @property
    def is_tabular(self) -> bool:
        return self in (ExportFormat.parquet, ExportFormat.csv, ExportFormat.jsonl)

    @classmethod
    def of(cls, path: Path) -> ExportFormat | None:
        suffix = path.suffix[1:].lower()
        by_suffix = {form.value: form for form in cls if not form.is_for_training} | {"journal": cls.optuna}
        return by_suffix.get(f"cloudai-{suffix}" if path.name in _TRAJECTORIES else suffix)


_TRAJECTORIES = ("trajectory.csv", "trajectory.jsonl")
_WIDE_BATCH_ROWS = 256  # A conversation can take megabytes.
_ADVICE = {
    "trials": "name their runs, with --format csv, jsonl or parquet",
    "episodes": "use --query 'from episodes', --query 'from steps' or --format minari",
    "curves": "use --query 'from curves'",
    "rollouts": "use --query 'from rollouts', or --format sft, dpo or grpo",
}


@dataclass(frozen=True)
class Request:
    """What to export. If `query` is given, its rows are exported instead of the trials of `runs`.

    For a training set, the query chooses among the rollouts of `runs`.
    """

    engine: Engine
    form: ExportFormat
    destination: Destination
    runs: Sequence[Run] = ()
    query: str | None = None
    typed: bool = False
    patterns: Sequence[str] = ()  # The RUN arguments as the user gave them.
    min_reward: float | None = None
    with_ids: bool = False
    group_size: int | None = None
    batch_rows: int | None = None


@dataclass(frozen=True)
class Outcome:
    count: int
    noun: str
    notes: list[str] = field(default_factory=list)


def export(request: Request) -> Outcome:
    """Write the export. A tabular format holds the runs' trials or, if they have none, whatever else they have."""
    from trajstore.export.selection import contents
    from trajstore.query.runs import beside_its_curves

    form, found = request.form, contents(request.engine, request.runs)
    if request.query is not None or form is ExportFormat.minari or not found:
        return _WRITERS[form](request)
    view = "rollouts" if form.is_for_training else "trials"
    if view in found:
        return _noting_others(_WRITERS[form](request), view, found)
    if form.is_tabular and (rollouts := beside_its_curves(request.runs)):
        return _noting_others(_other_rows(replace(request, runs=[rollouts]), "rollouts"), "rollouts", found)
    if form.is_tabular and len(found) == 1:
        return _other_rows(request, next(iter(found)))
    advice = "".join(f"\n  for {name}, {_ADVICE[name]}" for name in found)
    wanted = "one table holds one kind" if form.is_tabular else f"{form} holds {view}"
    raise NotFoundError(f"nothing to export: the chosen runs hold only {' and '.join(found)}, but {wanted}{advice}")


def _noting_others(outcome: Outcome, view: str, found: Iterable[str]) -> Outcome:
    others = (f"{name} are not {view} and were left out; {_ADVICE[name]}" for name in found if name != view)
    return replace(outcome, notes=[*outcome.notes, *others])


def _other_rows(request: Request, view: str) -> Outcome:
    from trajstore.export.selection import of_runs, rows_query

    request.engine.be_frugal()
    noun = "point" if view == "curves" else view.removesuffix("s")
    counts = f"SELECT count(*), count(*) FILTER (retracted) FROM {view} WHERE {of_runs(request.runs)}"
    count, retracted = request.engine.rows(counts)[0]
    if count == retracted:
        why = f"all {view} of the chosen runs are retracted" if count else f"the chosen runs have no {view} yet"
        raise NotFoundError(f"nothing to export: {why}")
    batch_rows = _WIDE_BATCH_ROWS if view == "rollouts" else None
    outcome = _WRITERS[request.form](replace(request, query=rows_query(view, request.runs), batch_rows=batch_rows))
    notes = [f"left out {plural(retracted, f'retracted {noun}')}"] if retracted else []
    if view == "episodes":
        notes.append("each row is an episode; for their steps use --query 'from steps' or --format minari")
    return Outcome(outcome.count, "row" if view == "curves" else noun, notes)


def _selection(request: Request, *, with_structs: bool = False) -> Selection:
    from trajstore.export.selection import BATCH_ROWS, Selection, trials_query

    if request.query is not None:
        return Selection(request.engine, request.query, request.batch_rows or BATCH_ROWS)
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


def _training_set(request: Request) -> Outcome:
    from trajstore.export.dataset_files import Dataset, Spool
    from trajstore.export.samples import Samples
    from trajstore.export.training_sets import TrainingSet

    request.engine.be_frugal()
    samples = Samples(request.engine, request.runs, request.query, request.group_size)
    job = TrainingSet(samples, request.min_reward, with_ids=request.with_ids)
    rows, noun = {"sft": (job.sft, "conversation"), "dpo": (job.dpo, "pair"), "grpo": (job.grpo, "prompt")}[
        request.form
    ]
    path = request.destination.path
    request.destination.check_file()
    with Spool() as spool:
        dataset, notes = Dataset(rows(), spool), job.notes()
        if not dataset.count:
            nothing = "the chosen runs have no rollouts" if request.query is None else "the query selected no rows"
            raise NotFoundError(f"nothing to export, since there are no {noun}s: {'. Also, '.join(notes) or nothing}")
        with request.destination.file() as file:
            if path is not None and path.suffix.lower() == ".parquet":
                notes += dataset.write_parquet(file)
            else:
                dataset.write_jsonl(file)
    return Outcome(dataset.count, noun, notes)


_WRITERS: dict[ExportFormat, Callable[[Request], Outcome]] = {
    ExportFormat.parquet: _parquet,
    ExportFormat.csv: _lines,
    ExportFormat.jsonl: _lines,
    ExportFormat.cloudai_csv: _trajectories,
    ExportFormat.cloudai_jsonl: _trajectories,
    ExportFormat.toml: _toml,
    ExportFormat.minari: _minari,
    ExportFormat.optuna: _optuna,
    ExportFormat.sft: _training_set,
    ExportFormat.dpo: _training_set,
    ExportFormat.grpo: _training_set,
}
