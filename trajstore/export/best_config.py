"""Exports a run's or an experiment's best configuration as a CloudAI test file.

Values that TOML or a test file cannot represent are reported in notes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tomli_w

from trajstore import credentials, values
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError
from trajstore.events import Trait
from trajstore.export.text_formats import inert
from trajstore.ingest.sources import scenario_and_case
from trajstore.query.runs import PREFIX, Run, choose

_ENV = "extra_env_vars."
# The fixed settings are those of the best trial's own attempt.
_BEST = """
    SELECT
        b.run_id, b.run, b.experiment, b.step, b.reward, b.action, b.env_params, b.nodes, a.settings, a.workload,
        r.objectives
    FROM top_trials(?, k := 1) b
    JOIN runs r USING (run_id)
    LEFT JOIN internal.files f ON f.run_id = b.run_id AND f.used
    LEFT JOIN internal.attempts a ON a.source = f.source AND a.attempt = b.attempt AND NOT a.outgrown
    ORDER BY b.run, b.run_id
"""
_ARE_TRIALS = f"SELECT experiment FROM internal.resolved_runs WHERE contains(traits, '{Trait.ONE_TRIAL}')"


class BestConfig(NamedTuple):
    """`run` is the name of a run or an experiment, `run_id` that of the best trial, and `run_ids` all that competed."""

    run_id: str
    run: str
    text: str
    notes: list[str]
    run_ids: list[str]


def best_configs(engine: Engine, runs: Sequence[Run], patterns: Sequence[str] | None = None) -> Iterator[BestConfig]:
    """Yield a configuration for each run that has a best trial, and just one for an experiment that `patterns` name.

    An empty `patterns` names the experiments whose runs are trials, such as Ray's.
    """
    runs = [run for run in runs if run.kind != "curve"]  # The stages of a training are not configurations.
    pooled = set() if patterns is None else _pooled(engine, patterns)
    members: defaultdict[str, list[str]] = defaultdict(list)
    for run in runs:
        if run.run_id in pooled:
            members[run.experiment].append(run.run_id)
    for best in engine.records(_BEST, [",".join(run.run_id for run in runs if run.run_id not in pooled)]):
        yield _config(best, best["run"], [best["run_id"]])
    whole = PREFIX + ",".join(run_id for run_ids in members.values() for run_id in run_ids)
    for (name,) in engine.rows("SELECT experiment FROM directions(?) WHERE direction IS NULL", [whole]):
        raise InvalidValueError(f"the runs of {name!r} disagree on which way the reward is better; name one of them")
    for best in engine.records(_BEST, [whole]):
        yield _config(best, best["experiment"], members[best["experiment"]])


def _pooled(engine: Engine, patterns: Sequence[str]) -> set[str]:
    """The ids of the runs that compete within their experiment, instead of each giving a configuration."""
    runs = [run for choice in choose(engine, patterns) if choice.pooled for run in choice.runs]
    names = {run.experiment for run in runs} if patterns else {name for (name,) in engine.rows(_ARE_TRIALS)}
    return {run.run_id for run in runs if run.experiment in names}


def _config(best: dict[str, Any], name: str, run_ids: list[str]) -> BestConfig:
    action, env_params, settings = (
        values.from_json(best[part] or "{}") for part in ("action", "env_params", "settings")
    )
    notes = [] if settings else ["the run's fixed arguments are unknown, so only the swept ones are here"]
    if env_params:
        notes.append(f"these are the trial's sampled values: {', '.join(env_params)}")
    notes += [f"CloudAI would sweep over the list in {key}" for key in action if isinstance(action[key], list)]
    arguments = settings.pop("arguments", {}) | env_params | action
    nodes = arguments.pop("NUM_NODES", best["nodes"])
    failure = settings.pop("metric_failure", -1.0)
    for key in ("nodes", "job", "test_run"):  # They are not fields of a test file.
        settings.pop(key, None)
    if hidden := [key for key, value in arguments.items() if credentials.is_stand_in(value)]:
        notes.append(f"credentials are not stored, so fill these in again: {', '.join(hidden)}")
    names = scenario_and_case(best["run"])
    first, *others = values.from_json(best["objectives"])
    if first["assumed"]:
        notes.append(f"{first['name']} is assumed to be one to {first['direction']}; `ingest --direction` changes that")
    if others:
        notes.append(f"this is the best by {first['name']} alone; `trajstore report` shows the Pareto front")
    where = "" if name == best["run"] else f"{best['run']}, "
    test = {
        "name": names[1] if names else name,
        "description": f"The best trial of {name}: {where}step {best['step']}, reward {best['reward']}",
        **({"test_template_name": best["workload"]} if best["workload"] else {}),
        **settings,
        **({} if failure == -1.0 else {"agent_config": {"rewards": {"metric_failure": failure}}}),
        **_nested(arguments, notes),
    }
    body = tomli_w.dumps(_for_toml(test, "", notes))
    comments = notes if nodes is None else [f"in the scenario, set num_nodes = {nodes}", *notes]
    text = "".join(f"# {inert(comment)}\n" for comment in comments) + body
    return BestConfig(best["run_id"], name, text, notes, run_ids)


def _nested(arguments: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    cmd_args: dict[str, Any] = {}
    variables = {key.removeprefix(_ENV): value for key, value in arguments.items() if key.startswith(_ENV)}
    for key, value in arguments.items():
        if key.startswith(_ENV):
            continue
        *parents, last = key.split(".")
        if any(".".join(parents[: end + 1]) in arguments for end in range(len(parents))):
            notes.append(f"{key} is one quoted key, because a part of its path has a value of its own")
            parents, last = [], key
        table = cmd_args
        for parent in parents:
            table = table.setdefault(parent, {})
        table[last] = value
    return {"cmd_args": cmd_args, **({"extra_env_vars": variables} if variables else {})}


def _for_toml(value: Any, path: str, notes: list[str]) -> Any:
    """Convert a value to what TOML can represent. Return None if it must be left out."""
    if isinstance(value, dict):
        items = {key: _for_toml(item, f"{path}.{key}" if path else key, notes) for key, item in value.items()}
        notes += [
            f"{path}.{key} is left out, because TOML has no None".lstrip(".") for key in items if items[key] is None
        ]
        return {key: item for key, item in items.items() if item is not None}
    if isinstance(value, list):
        members = [_for_toml(item, path, notes) for item in value]
        return None if None in members else members
    if type(value) is int and not -(2**63) <= value < 2**63:
        notes.append(f"{path} is written as text, because TOML's integers have 64 bits")
        return str(value)
    return value
