"""The screen of a run or an experiment: its report, with the points to draw. Their number is bounded."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator

from trajstore.engine import Engine
from trajstore.export.text_formats import inert, strict_json
from trajstore.query.runs import PREFIX
from trajstore.report import LARGE_RUN, model, sweeps, wording
from trajstore.report.draft import NAMES, RANKING, TRIAL, Draft, key
from trajstore.report.layout import evenly
from trajstore.report.question import Question, Record
from trajstore.ui import charted_curves
from trajstore.ui.answers import Asked, Filed, answer, in_file

_POINTS_PER_RUN = 2000
_POINTS_PER_PAGE = 60_000
_FEWEST_POINTS = 20
_RANGES = 200
_LONGEST_CELL = 200


@answer
def run(engine: Engine, asked: Asked) -> Record:
    """`id` is a run's id, or `experiment:` and an experiment's name."""
    question = Question([asked["id"]], asked.get("metric") or "reward")
    return _drawable(engine, question, model.build(engine, question, sampling=True, every_run=False))


@in_file
def _whole_report(engine: Engine, question: Question, report: Record) -> Iterator[Filed]:
    yield Filed("report", {}, _drawable(engine, question, report))


def _drawable(engine: Engine, question: Question, report: Record) -> Record:
    runs: list[Record] = [run | {"key": key(run)} for run in model.shown_sweeps(report)]
    trainings = [
        entry | {"labels": wording.labels(entry), "key": PREFIX + entry["experiment"]}
        for entry in report["experiments"]
        if entry["kind"] in ("episodes", "curve") or (entry["kind"] == "rollouts" and entry["curves"])
    ]
    draft = Draft(engine, question, runs)
    _add_trials(draft)
    _add_default_fronts(draft)
    charted_curves.add(engine, runs + trainings)
    for run in runs:
        _add_wording(run)
        run["effects_sampled"] = question.details is None and run["trials"] > LARGE_RUN
    return report | {"runs": runs, "experiments": trainings}


def _add_trials(draft: Draft) -> None:
    """Add the trials to plot.

    A small run gets all its trials. A large run gets a sample, the trials that the report names, and summary ranges
    over all its trials.
    """
    size = max(min(_POINTS_PER_RUN, _POINTS_PER_PAGE // max(len(draft.runs), 1)), _FEWEST_POINTS)
    for run in draft.runs:
        if run["pareto"] and run["pareto"]["front"]:
            run["pareto"] = run["pareto"] | {"front": evenly(run["pareto"]["front"], sweeps.MOST_POINTS)}
    named = [
        trial["trial_id"] for run in draft.runs for trial in (*run["top"], *(run["pareto"] or {}).get("front", ()))
    ]
    points = draft.fetch(
        f"SELECT {NAMES}, value, ranked, status, cached, retracted, extra, observation, {TRIAL} "
        f"FROM sampled_trials($runs, $size, {RANKING}, keep := $named) ORDER BY run, attempt, position",
        draft.runs,
        size=size,
        named=named,
    )
    ranges = draft.fetch(
        "FROM trial_ranges($runs, $count, metric := $metric, conditions := $conditions)",
        [run for run in draft.runs if run["trials"] > size and not run.get("runs_are_trials")],
        count=min(_RANGES, size // 2),
    )
    for run in draft.runs:
        # As text, so that the page parses only the trials of the run it shows.
        run["points_json"] = json.dumps(list(map(_point, points[key(run)])), allow_nan=False)
        run["sample"] = [(trial.get("run_id", run["run_id"]), trial["step"]) for trial in points[key(run)]]
        run["ranges"] = ranges[key(run)]


def _point(trial: Record) -> Record:
    """Values become text here: JavaScript would round large integers and take 1.0 for 1."""
    observation = trial.pop("observation")
    if trial["metrics"] is None and isinstance(observation, list):
        trial["metrics"] = {f"observation.{index}": value for index, value in enumerate(observation[:20])}
    for part in ("action", "env_params", "metrics", "extra"):
        trial[part] = [[inert(name), _cell(value)] for name, value in (trial[part] or {}).items()]
    for name in ("value", "reward", "elapsed_s"):
        if trial[name] is not None and not math.isfinite(trial[name]):
            trial[name] = wording.number(trial[name])
    return trial


def _cell(value: object) -> str:
    is_plain = type(value) is int or (type(value) is float and math.isfinite(value))
    text = repr(value) if is_plain else inert(wording.setting(value))
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…"


def _add_default_fronts(draft: Draft) -> None:
    """Give a run that has no Pareto front one of the ranking metric against `elapsed_s`.

    A training's last row has only the time of its last stage, so an experiment of trainings gets none.
    """
    metric = draft.question.metric
    if draft.question.pareto or metric == "elapsed_s":
        return
    timed = [run for run in draft.detailed() if run["savings"]["observed_runtime_sec"] is not None]
    timed = [run for run in timed if run["pareto"] is None and not run.get("runs_are_trials")]
    for direction in ("maximize", "minimize"):
        runs = [run for run in timed if run["direction"] == direction]
        sweeps.add_fronts(draft, runs, ["elapsed_s:min", f"{metric}:{direction[:3]}"])


def _add_wording(run: Record) -> None:
    found = run["savings"]
    choices = [("Best trial", run["best"]["action"])] if run["best"] else []
    if run["has_repeats"] and not run["configurations"][0]["has_best_trial"]:
        choices.insert(0, ("Best on average", run["configurations"][0]["action"]))
    run["text"] = {
        "metric": wording.metric_name(run),
        "labels": wording.labels(run),
        "failures": [(wording.settings(row["action"]), wording.cause(row["error"])) for row in run["failures"]],
        "counts": wording.counts(run),
        "savings": wording.savings(run),
        "saved_time": wording.duration(found["saved_time_sec"]),
        "saved_gpu_hours": wording.fixed(found["saved_gpu_hours"]),
        "saved_usd": wording.money(found["saved_usd"]),
        "choices": [(title, _copyable(action)) for title, action in choices],
        "configurations": [wording.settings(row["action"]) for row in run["configurations"] or ()],
        "front": [wording.settings(row["action"]) for row in (run["pareto"] or {}).get("front", ())],
    }


def _copyable(action: Record) -> str:
    members = ",\n".join(f"  {strict_json(name)}: {strict_json(value)}" for name, value in action.items())
    return f"{{\n{members}\n}}"
