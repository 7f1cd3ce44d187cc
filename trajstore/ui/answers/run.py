"""The screen of a run or an experiment. Live, the head comes first, and a sweep's table and charts follow it."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, NotFoundError
from trajstore.query.runs import PREFIX
from trajstore.report import model, sweeps, wording
from trajstore.report.draft import Draft, key
from trajstore.report.question import Question, Record
from trajstore.ui import charted_curves, drawn_sweeps, trial_table
from trajstore.ui.answers import Asked, Filed, answer, in_file, trial

_LIVE_POINTS = 1000  # Fewer than in a file: the live page lists all trials, and draws its charts again at each change.


@answer
def run(engine: Engine, asked: Asked) -> Record:
    """`id` is a run's id, or `experiment:` and an experiment's name. `metric` and `direction` decide the ranking.

    The other answers here take the same parameters, and this one's `stamp`, which saves them from working it out again.
    """
    stamp = secrets.token_hex(8)
    return _head(engine, _question(asked), stamp) | {"stamp": stamp}


@answer
def sweep_trials(engine: Engine, asked: Asked) -> Record:
    """A page of the trials of the sweep whose key is `sweep`."""
    chosen = [run for run in _draft(engine, asked).runs if run["key"] == asked.get("sweep", asked["id"])]
    if not chosen:
        raise NotFoundError(f"{asked['id']!r} has no such sweep")
    return trial_table.page(
        engine,
        chosen[0],
        where=asked.get("filter", ""),
        sort=asked.get("sort"),
        descending=bool(asked.get("order")),
        number=asked.count("page"),
    )


@answer
def sweep_points(engine: Engine, asked: Asked) -> dict[str, Record]:
    draft = _draft(engine, asked)
    sweeps.add_progress(draft)
    drawn_sweeps.add_points(draft, _LIVE_POINTS)
    charted_curves.add(engine, draft.runs)
    return {run["key"]: run | {"failed_sample": None} for run in draft.runs}


@answer
def sweep_analysis(engine: Engine, asked: Asked) -> dict[str, Record]:
    """With `against`, the Pareto front is that of this metric and the one that ranks."""
    draft = _draft(engine, asked)
    if (against := asked.get("against")) and len(draft.ranked()) == len(draft.runs):
        suffix = f":{way[:3]}" if (way := draft.question.direction) else ""
        draft.question = replace(draft.question, pareto=(against, draft.question.metric + suffix))
    sweeps.add_analysis(draft)
    drawn_sweeps.finish_analysis(draft)
    drawn_sweeps.add_wording(draft.runs)
    return {run["key"]: run for run in draft.runs}


@in_file
def _whole_report(engine: Engine, question: Question, report: Record) -> Iterator[Filed]:
    report = _drawable(report)
    draft = Draft(engine, question, report["runs"])
    drawn_sweeps.finish_analysis(draft)
    drawn_sweeps.add_points(draft)
    drawn_sweeps.add_wording(draft.runs)
    charted_curves.add(engine, report["runs"] + report["experiments"])
    yield from trial.filed(engine, [_notable(run) for run in draft.runs])
    yield Filed("report", {}, report)


def _notable(run: Record) -> list[tuple[str, str]]:
    """The run and id of the trials that deserve a page in a file, the most deserving first."""
    front, failed = (run["pareto"] or {}).get("front", []), run.pop("failed_sample")
    trials = [*run["top"][:1], *run["reasons"], *run["top"], *front[:50], *failed, *front]
    return list(dict.fromkeys((one.get("run_id", run["run_id"]), one["trial_id"]) for one in trials))


def _question(asked: Asked) -> Question:
    if (direction := asked.get("direction") or None) not in (None, *sweeps.SIGNS):
        raise InvalidValueError(f"direction must be maximize or minimize, not {direction!r}")
    return Question((asked["id"],), asked.get("metric") or "reward", direction)


def _head(engine: Engine, question: Question, stamp: str) -> Record:
    return _kept_head(engine, question.runs[0], question.metric, question.direction, stamp)


@lru_cache(maxsize=8)
def _kept_head(engine: Engine, name: str, metric: str, direction: str | None, stamp: str) -> Record:
    question = Question([name], metric, direction)
    built = model.build(engine, question, sampling=True, every_run=False, sections=sweeps.HEAD, rollout_steps=False)
    report = _drawable(built)
    drawn_sweeps.add_wording(report["runs"])
    charted_curves.add(engine, report["experiments"])
    return report


def _draft(engine: Engine, asked: Asked) -> Draft:
    question = _question(asked)
    head = _head(engine, question, asked.get("stamp") or secrets.token_hex(8))
    return Draft(engine, question, [dict(run) for run in head["runs"]], sampling=True)


def _drawable(report: Record) -> Record:
    runs: list[Record] = [run | {"key": key(run)} for run in model.shown_sweeps(report)]
    trainings = [
        entry | {"labels": wording.labels(entry), "key": PREFIX + entry["experiment"]}
        for entry in report["experiments"]
        if entry["kind"] in ("episodes", "curve") or (entry["kind"] == "rollouts" and entry["curves"])
    ]
    return report | {"runs": runs, "experiments": trainings}
