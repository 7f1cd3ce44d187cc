"""The notes under a report: which inputs are missing and how to supply them, and caveats about its figures."""

from __future__ import annotations

from collections.abc import Iterator

from trajstore.events import Trait
from trajstore.report.question import Record
from trajstore.report.wording import metric_name, number, settings

_CONFIG = "run `trajstore ingest PATH --config DIR` with CloudAI's configuration folder"


def missing(run: Record, traits: str | None) -> Iterator[str]:
    """The inputs that a run's savings lack. Only CloudAI's files can be given these, so other runs get none.

    `traits` are those of the run's files, and None for a run that was only recorded.
    """
    found = run["savings"]
    if not run["trials"] or run["run_id"] is None or traits is None or Trait.JOBS not in traits:
        return
    lacking = [
        name
        for name, key in (("the parameter space", "space_size"), ("gpus_per_node", "gpus_per_node"))
        if found[key] is None
    ]
    if lacking:
        yield f"Savings need {' and '.join(lacking)}: {_CONFIG}."
    if found["observed_runtime_sec"] is None:
        yield "Savings need job times: they come from each step's slurm-job.toml."
    elif found["nodes"] is None and not lacking:
        yield "GPU-hours need the node count of the best trial, which comes from its test-run.toml."
    elif found["gpu"] is None and not lacking:
        yield "Money saved needs the GPU type of the best trial, which comes from its metadata/node-*.toml."
    if found["gpu"] is not None and found["usd_per_hour"] is None:
        yield f"Money saved needs a price for {found['gpu']}: give --gpu-price NAME=USD."


def assumption(name: str, direction: str) -> str:
    better, other = ("Lower", "maximize") if direction == "minimize" else ("Higher", "minimize")
    return f"{better} {name} is assumed to be better, going by its name; --direction {other} changes that."


def _objectives(run: Record) -> Iterator[str]:
    if run["direction"] is None:
        yield (
            f"Its runs disagree on whether a higher or a lower {run['metric']} is better, so no trial is the best; "
            "--direction decides that, and --metric ranks by something else."
        )
    elif run["direction_assumed"] and metric_name(run) != "reward":
        yield assumption(metric_name(run), run["direction"])
    if run["direction"] and run["objectives"] is None and run["metric"] == "reward":
        yield "Its runs have different objectives, so their rewards may not be comparable; --metric names one to use."
    if (pareto := run["pareto"]) and pareto["assumed"]:
        goals = [
            f"{goal['name']}:{goal['direction'][:3]}"
            for goal in pareto["objectives"]
            if goal["name"] in pareto["assumed"]
        ]
        yield f"The front assumes {' and '.join(goals)}, going by the name; :min or :max in --pareto changes that."
    if len(run["objectives"] or ()) > 1 and run["metric"] == "reward" and run["best"]:
        yield (
            f"There are {len(run['objectives'])} objectives. The best is by the first, {metric_name(run)}; "
            "--metric ranks by another."
        )


def cautions(run: Record) -> Iterator[str]:
    yield from _objectives(run)
    if not run["trials"]:
        yield f"The {'run' if run['run_id'] else 'experiment'} has no trials yet."
    elif run["direction"] and run["best"] is None:
        yield f"No trial can be ranked: none is ok, has a number for {run['metric']} and meets every condition."
    if run["over_time"] and run["trials"]:
        ranked = f" The experiment {run['experiment']} counts only the last." if run["kind"] == "sweep" else ""
        yield f"These rows are stages of one training run, not repeats or separate trials.{ranked}"
    leaders = run["configurations"]
    if not leaders or not run["has_repeats"]:
        return
    first = leaders[0]
    if run["best"] and not first["has_best_trial"] and first["samples"] == 1:
        yield f"The best mean, {number(first['mean'])}, is a single sample of {settings(first['action'])}."
    elif run["best"] and not first["has_best_trial"]:
        yield (
            f"The best trial may be a lucky sample: the best mean, {number(first['mean'])}, "
            f"belongs to {settings(first['action'])}."
        )
    if first["samples"] == 1:
        yield "The leading configuration was measured once, so its spread is unknown."
    elif len(leaders) > 1:
        low, high = (
            leaders[1]["mean"] if leaders[1][end] is None else leaders[1][end] for end in ("ci_low", "ci_high")
        )
        if low <= first["ci_high"] and first["ci_low"] <= high:
            yield "The two leading configurations overlap within their 95% intervals; more repeats would settle it."
