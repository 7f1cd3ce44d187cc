"""The runs that a report's or a comparison's arguments stand for, and whether they are meant as an experiment."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from trajstore.engine import Engine
from trajstore.events import Trait
from trajstore.query.runs import choose
from trajstore.report.question import Record
from trajstore.text.phrases import few_and_more

_RUNS = """
    SELECT
        run, run_id, direction, count(*) OVER (PARTITION BY run, kind) > 1 AS name_is_shared,
        experiment, kind, tags, note, objectives, retracted, traits, member
    FROM internal.resolved_runs ORDER BY started_at, run, run_id
"""


def groups(engine: Engine, patterns: Sequence[str], tags: Sequence[str]) -> list[list[Record]]:
    """A group of runs for each pattern, or one group of all runs. Runs selected as an experiment are `pooled`."""
    known = {run["run_id"]: run | {"turn": turn} for turn, run in enumerate(engine.records(_RUNS, decoded=True))}
    return [
        [known[run.run_id] | {"pooled": pooled} for run in runs if run.run_id in known]
        for runs, pooled in choose(engine, patterns, tags)
    ]


def grouped(runs: Iterable[Record], by: str) -> dict[str, list[Record]]:
    """Each run once, under its value of the field `by`."""
    found: defaultdict[str, dict[str, Record]] = defaultdict(dict)
    for run in runs:
        found[run[by]][run["run_id"]] = run
    return {name: list(members.values()) for name, members in found.items()}


def of_kind(runs: Iterable[Record], kind: str) -> list[Record]:
    return [run for run in runs if run["kind"] == kind]


def live(runs: Iterable[Record]) -> list[Record]:
    return [run for run in runs if not run["retracted"]]


def is_over_time(run: Record) -> bool:
    return Trait.OVER_TIME in run["traits"]


def is_one_trial(run: Record) -> bool:
    return Trait.ONE_TRIAL in run["traits"]


def needs_pooling(sweeps: Sequence[Record]) -> bool:
    """Whether an experiment needs its own entry, because it has several sweeps or its rows are training stages."""
    return len(sweeps) > 1 or any(map(is_over_time, sweeps))


def alone(run: Record) -> Record:
    """The descriptive fields of a run's entry in a report."""
    return {name: value for name, value in run.items() if name not in ("traits", "turn", "pooled", "member")} | {
        "over_time": is_over_time(run)
    }


def together(runs: Sequence[Record], kind: str) -> Record:
    """The descriptive fields of the entry for these runs of one experiment, with the tags that they all share."""
    runs = sorted(runs, key=lambda run: run["turn"])
    first, notes = runs[0], dict.fromkeys(run["note"] for run in runs if run["note"])
    return {
        "experiment": first["experiment"],
        "kind": kind,
        "run": first["experiment"],
        "run_id": None,
        "name_is_shared": False,
        "runs": [run["run"] for run in runs],
        "run_ids": [run["run_id"] for run in runs],
        "tags": {key: value for key, value in first["tags"].items() if all(_has(run, key, value) for run in runs)},
        "note": "; ".join(_signed(note, runs) for note in notes) or None,
        "objectives": first["objectives"],
        "direction": first["direction"],
        "retracted": all(run["retracted"] for run in runs),
        "over_time": False,
        "runs_are_trials": all(map(is_one_trial, runs)),
    }


def _has(run: Record, key: str, value: object) -> bool:
    return key in run["tags"] and repr(run["tags"][key]) == repr(value)


def _signed(note: str, runs: Sequence[Record]) -> str:
    """The note, followed by the runs that have it unless they all do."""
    owners = [run["run"] for run in runs if run["note"] == note]
    return note if len(owners) == len(runs) else f"{note} ({few_and_more(owners, 1)})"
