"""What the page draws of each sweep, with the query behind each chart. The number of points is bounded."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

from trajstore.report import LARGE_RUN, sweeps, wording
from trajstore.report.draft import NAMES, RANKING, TRIAL, Draft, key
from trajstore.report.layout import evenly
from trajstore.report.question import Record
from trajstore.ui import trial_cells
from trajstore.ui.answers.queries import spelled

_POINTS_PER_RUN = 2000
_POINTS_PER_PAGE = 60_000
_FEWEST_POINTS = 20
_RANGES = 200
_MOST_REASONS = 50
_POINTS = f"""
    SELECT {NAMES}, value, ranked, status, cached, retracted, error, job_state, extra, observation,
        {TRIAL}
    FROM sampled_trials($runs, $size, {RANKING}, failed := $size, keep := $named)
    ORDER BY run, attempt, position
"""
_BANDS = "FROM trial_ranges($runs, $count, metric := $metric, conditions := $conditions)"
_ERRORS = f"""
    SELECT
        {NAMES}, step, action, trial_id, left(error, 4000) AS error, job_state, trials,
        if(length(error) > 4000, right(error, 4000), NULL) AS ending
    FROM (
        SELECT *, count(*) OVER (PARTITION BY SUBJECT, error, job_state) AS trials FROM scored_trials($runs)
        WHERE status = 'failed' AND NOT retracted
        QUALIFY row_number() OVER (PARTITION BY SUBJECT, error, job_state ORDER BY run, run_id, attempt, position) = 1
    )
    QUALIFY row_number() OVER (PARTITION BY SUBJECT ORDER BY trials DESC, run, run_id, attempt, position) <= $size
    ORDER BY run, run_id, attempt, position
"""


def _size(draft: Draft) -> int:
    return max(min(_POINTS_PER_RUN, _POINTS_PER_PAGE // max(len(draft.runs), 1)), _FEWEST_POINTS)


def _keep_query(draft: Draft, run: Record, name: str, query: str, **more: Any) -> None:
    run["queries"] = run.get("queries", {}) | {name: spelled(*draft.bound(query, [run], **more))}


def add_points(draft: Draft, most: int = _POINTS_PER_RUN) -> None:
    """Add the trials to plot.

    A small run gets all its trials. A large run gets a sample, its best and its failed trials, those of its front if
    that is known, and summary ranges over all its trials.
    """
    size = min(_size(draft), most)
    named = {
        key(run): [trial["trial_id"] for trial in (*run["top"], *(run["pareto"] or {}).get("front", ()))]
        for run in draft.runs
    }
    points = draft.fetch(_POINTS, draft.runs, size=size, named=[one for own in named.values() for one in own])
    count = min(_RANGES, size // 2)
    large = [run for run in draft.runs if run["trials"] > size and not run.get("runs_are_trials")]
    ranges = draft.fetch(_BANDS, large, count=count)
    for run in draft.runs:
        # As text, so that the page parses only the trials of the run it shows.
        run["points_json"] = json.dumps(list(map(_point, points[key(run)])), allow_nan=False)
        run["sample"] = [(trial.get("run_id", run["run_id"]), trial["step"]) for trial in points[key(run)]]
        run["failed_sample"] = [
            {"trial_id": trial["trial_id"], "run_id": trial.get("run_id", run["run_id"])}
            for trial in points[key(run)]
            if trial["status"] == "failed"
        ]
        run["ranges"] = ranges[key(run)]
        _keep_query(draft, run, "trials", _POINTS, size=size, named=named[key(run)])
        if run["direction"]:
            _keep_query(draft, run, "best so far", sweeps.progress_query(), sign=sweeps.SIGNS[run["direction"]])
        if run["ranges"]:
            _keep_query(draft, run, "range", _BANDS, count=count)


def _point(trial: Record) -> Record:
    observation, error, job_state = (trial.pop(name) for name in ("observation", "error", "job_state"))
    if trial["status"] == "failed":
        trial["cause"] = trial_cells.cause(error, job_state)
    if trial["metrics"] is None and isinstance(observation, list):
        trial["metrics"] = {f"observation.{index}": value for index, value in enumerate(observation[:20])}
    for part in ("action", "env_params", "metrics", "extra"):
        trial[part] = trial_cells.pairs(trial[part])
    for name in ("value", "reward", "elapsed_s"):
        if trial[name] is not None and not math.isfinite(trial[name]):
            trial[name] = wording.number(trial[name])
    return trial


def finish_analysis(draft: Draft) -> None:
    """Add what the page shows beside the report's statistics: a default front, the reasons of failures, and queries."""
    _add_default_fronts(draft)
    _add_reasons(draft)
    is_sampled = draft.question.details is None
    for run in draft.runs:
        run["effects_sampled"] = is_sampled and run["trials"] > LARGE_RUN
        _keep_query(draft, run, "parameters", sweeps.PARAMETERS, at_most=LARGE_RUN if is_sampled else None)
        if run["has_repeats"]:
            _keep_query(draft, run, "configurations", sweeps.CONFIGURATIONS)
            del run["configurations"][draft.question.top :]
        if run["pareto"] and (front := run["pareto"]["front"]):
            run["pareto"] = run["pareto"] | {"front": evenly(front, max(_size(draft), sweeps.MOST_POINTS))}
            goals = run.pop("goals", list(draft.question.pareto) or None)
            _keep_query(draft, run, "front", sweeps.front_query(goals), goals=goals)


def _add_default_fronts(draft: Draft) -> None:
    """Give a run that has no Pareto front one of the ranking metric against `elapsed_s`.

    A training's last row has only the time of its last stage, so an experiment of trainings gets none.
    """
    metric = draft.question.metric
    if draft.question.pareto or metric == "elapsed_s":
        return
    timed = [run for run in draft.detailed() if run["savings"]["observed_runtime_sec"] is not None]
    timed = [run for run in timed if run["pareto"] is None and not run.get("runs_are_trials")]
    for direction in sweeps.SIGNS:
        runs = [run for run in timed if run["direction"] == direction]
        goals = ["elapsed_s:min", f"{metric}:{direction[:3]}"]
        sweeps.add_fronts(draft, runs, goals)
        for run in runs:
            run["goals"] = goals


def _add_reasons(draft: Draft) -> None:
    """Count the failed trials by the line that says why, the most frequent first. Each reason has its first trial."""
    found = draft.fetch(_ERRORS, [run for run in draft.runs if run["counts"]["failed"]], size=_size(draft))
    for run in draft.runs:
        reasons: dict[str, Record] = {}
        for row in found[key(run)]:
            if ending := row.pop("ending"):
                row["error"] += f"\n…\n{ending}"
            cause = trial_cells.cause(row["error"], row.pop("job_state"))
            first = row | {"cause": cause, "trials": 0, "tried": wording.settings(row["action"]), "action": None}
            reasons.setdefault(cause, first)["trials"] += row["trials"]
        run["reasons"] = sorted(reasons.values(), key=lambda reason: -reason["trials"])[:_MOST_REASONS]


def add_wording(runs: Sequence[Record]) -> None:
    for run in runs:
        found = run["savings"]
        choices = [("Best trial", run["best"]["action"])] if run["best"] else []
        # One sample is no average, and would be a worse choice than the best trial on no better evidence.
        if run["has_repeats"] and not (leader := run["configurations"][0])["has_best_trial"] and leader["samples"] > 1:
            choices.insert(0, (f"Best on average, over {leader['samples']:,} samples", leader["action"]))
        run["text"] = {
            "metric": wording.metric_name(run),
            "labels": wording.labels(run),
            "counts": wording.counts(run),
            "savings": wording.savings(run),
            "saved_time": wording.duration(found["saved_time_sec"]),
            "saved_gpu_hours": wording.fixed(found["saved_gpu_hours"]),
            "saved_usd": wording.money(found["saved_usd"]),
            "choices": [(title, trial_cells.copyable(action)) for title, action in choices],
            "configurations": [wording.settings(row["action"]) for row in run["configurations"] or ()],
            "front": [wording.settings(row["action"]) for row in (run["pareto"] or {}).get("front", ())],
        }
