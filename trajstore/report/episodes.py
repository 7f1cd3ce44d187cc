"""The part of the report about runs of episodes: one entry per experiment, each section from one macro."""

from __future__ import annotations

from collections.abc import Sequence

from trajstore.engine import Engine
from trajstore.report.question import Record, ids

_SECTIONS = {
    "learning_curve": "FROM learning_curve($runs)",
    "lengths": "FROM episode_lengths($runs)",
    "roles": "FROM role_returns($runs)",
    "actions": "FROM action_mix($runs)",
    "rejections": "FROM rejected_calls($runs)",
}
_FLAT = (
    *("experiment", "episodes", "terminated", "truncated", "unfinished", "left_out", "steps", "mean_steps"),
    *("mean_reward", "best_reward", "best_episode", "kind", "retracted_episodes", "unknown_ending"),
)
_MOST_ROWS = 50
_ORDERS = {"roles": "agent", "actions": "calls DESC, agent, action", "rejections": "calls DESC, agent, action, cause"}


def queries() -> dict[str, str]:
    """The query of each section. `$runs` is a pattern of runs."""
    return _SECTIONS | {
        name: f"SELECT *, count(*) OVER (PARTITION BY experiment) AS total\n{_SECTIONS[name]}\n"
        f"QUALIFY row_number() OVER (PARTITION BY experiment ORDER BY {order}) <= {_MOST_ROWS}\nORDER BY {order}"
        for name, order in _ORDERS.items()
    }


def endings(experiment: Record) -> list[str]:
    """How many episodes ended in each way. Where some endings are unknown, a count of 0 would mislead."""
    unknown = experiment["unknown_ending"]
    names = [name for name in ("terminated", "truncated", "unfinished") if experiment[name] or not unknown]
    return [f"{experiment[name]:,} {name}" for name in names] + [f"{unknown:,} of unknown ending"] * bool(unknown)


def experiments(engine: Engine, chosen: Sequence[Record]) -> dict[str, Record]:
    """The figures of each experiment. Its `omitted` field counts the rows that were cut from each long section."""
    if not chosen:
        return {}
    parameters, names = {"runs": ids(chosen)}, {run["run_id"]: run["run"] for run in chosen}
    found = {row["experiment"]: row for row in engine.records("FROM episode_counts($runs)", parameters)}
    for experiment in found.values():
        experiment.update({name: [] for name in _SECTIONS}, omitted={})
        experiment["runs"] = sorted(names[run_id] for run_id in experiment["run_ids"])
    for name, query in queries().items():
        for row in engine.records(query, parameters):
            experiment = found[row.pop("experiment")]
            experiment[name].append(row)
            if (more := row.pop("total", 0) - _MOST_ROWS) > 0:
                experiment["omitted"][name] = more
    return found


def summary(experiment: Record) -> Record:
    """An experiment as one flat row."""
    return {name: experiment[name] for name in _FLAT}
