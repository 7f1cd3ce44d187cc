"""The agents of the reported runs. Each run and experiment gets `agents`, with one entry per run that declares any."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from trajstore.components import drawing
from trajstore.components.registration import Stored
from trajstore.engine import Engine
from trajstore.export.text_formats import inert
from trajstore.report.question import Record
from trajstore.report.wording import settings

_MOST_LINES = 60
_MOST_FILES = 5
_DECLARED = """
    SELECT run_id, run, agent, agent_id, hyperparameters, purpose, parent_run, backing_files, conflicting
    FROM agent_runs ORDER BY started_at
"""


def add(engine: Engine, subjects: Sequence[Record]) -> None:
    declared = {row["run_id"]: row for row in engine.records(_DECLARED, decoded=True)}
    stored = Stored(engine) if declared else None
    trees: dict[str | None, list[str]] = {None: []}
    for subject in subjects:
        subject["agents"] = [declared[key] for key in subject.get("run_ids") or [subject["run_id"]] if key in declared]
        for run in subject["agents"]:
            if stored and (key := run["agent_id"]) not in trees:
                trees[key] = list(islice(drawing.tree(stored.graph(stored.versions(key)[0])), _MOST_LINES + 1))
                if len(trees[key]) > _MOST_LINES:
                    trees[key][-1] = f"and more: trajstore components show {key[:12]}"
            run["lines"] = list(map(inert, [*_facts(run), *trees[run["agent_id"]]]))


def _facts(run: Record) -> Iterator[str]:
    if run["conflicting"]:
        yield "Other writers began this run with another agent or other settings."
    if run["purpose"]:
        yield f"Purpose: {run['purpose']}"
    if run["parent_run"]:
        yield f"Parent: {run['parent_run']}"
    if run["hyperparameters"]:
        yield f"Hyperparameters: {settings(run['hyperparameters'])}"
    for file in run["backing_files"][:_MOST_FILES]:
        yield f"Backing file: {file['name']}, {file['size']:,} bytes, {file['hash'][:12]}"
    if (more := len(run["backing_files"]) - _MOST_FILES) > 0:
        yield f"and {more:,} more backing files"


def lines(subject: Record) -> Iterator[str]:
    for run in subject.get("agents", ()):
        yield inert(f"Agent of {run['run']}")
        yield from (f"  {line}" for line in run["lines"])
