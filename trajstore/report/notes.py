"""What a run's report lacks and how to supply it, and what its figures do not say."""

from __future__ import annotations

from collections.abc import Iterator

from trajstore.events import Trait
from trajstore.report.question import Record
from trajstore.report.wording import number, settings

_CONFIG = "run `trajstore ingest PATH --config DIR` with CloudAI's configuration folder"


def missing(run: Record, traits: str | None) -> Iterator[str]:
    """Nothing for another tool's results, to which none of these can be added."""
    found = run["savings"]
    if not run["trials"] or (traits is not None and Trait.JOBS not in traits):
        return
    lacking = [
        name
        for name, key in (("the parameter space", "space_size"), ("gpus_per_node", "gpus_per_node"))
        if found[key] is None
    ]
    if lacking:
        yield f"Savings need {' and '.join(lacking)}: {_CONFIG}."
    if found["observed_runtime_sec"] is None:
        yield "Savings need job times: they come from each step's slurm-job.toml, or from `append(elapsed_s=...)`."
    elif found["nodes"] is None and not lacking:
        yield "GPU-hours need the node count of the best trial, which comes from its test-run.toml."
    elif found["gpu"] is None and not lacking:
        yield "Money saved needs the GPU type of the best trial, which comes from its metadata/node-*.toml."
    if found["gpu"] is not None and found["usd_per_hour"] is None:
        yield f"Money saved needs a price for {found['gpu']}: give --gpu-price NAME=USD."


def cautions(run: Record, traits: str | None) -> Iterator[str]:
    if not run["trials"]:
        yield "The run has no trials yet."
    elif run["best"] is None:
        yield f"No trial can be ranked: none is ok, has a number for {run['metric']} and meets every condition."
    leaders = run["configurations"]
    if not leaders or not run["has_repeats"]:
        return
    if traits and Trait.OVER_TIME in traits:
        yield "These rows are stages of one training run, not repeats, so the intervals say nothing about its noise."
        return
    first = leaders[0]
    if run["best"] and not first["has_best_trial"]:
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
