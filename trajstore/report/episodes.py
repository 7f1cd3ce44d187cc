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
_MOST_ROWS = 50
_ORDERS = {"roles": "agent", "actions": "calls DESC, agent, action", "rejections": "calls DESC, agent, action, cause"}


def runs(engine: Engine) -> list[Record]:
    return engine.records("SELECT run, run_id, kind, retracted FROM runs WHERE kind = 'episodes' ORDER BY run, run_id")


def experiments(engine: Engine, chosen: Sequence[Record]) -> list[Record]:
    """One record per experiment. Its `omitted` field counts the rows that were cut from each long section."""
    if not chosen:
        return []
    parameters, names = {"runs": ids(chosen)}, {run["run_id"]: run["run"] for run in chosen}
    found = {row["experiment"]: row for row in engine.records("FROM episode_counts($runs)", parameters)}
    for experiment in found.values():
        experiment.update({name: [] for name in _SECTIONS}, omitted={})
        experiment["runs"] = sorted(names[run_id] for run_id in experiment["run_ids"])
    for name, query in _SECTIONS.items():
        if order := _ORDERS.get(name):
            query = (
                f"SELECT *, count(*) OVER (PARTITION BY experiment) AS total {query} "
                f"QUALIFY row_number() OVER (PARTITION BY experiment ORDER BY {order}) <= {_MOST_ROWS} ORDER BY {order}"
            )
        for row in engine.records(query, parameters):
            experiment = found[row.pop("experiment")]
            experiment[name].append(row)
            if (more := row.pop("total", 0) - _MOST_ROWS) > 0:
                experiment["omitted"][name] = more
    return list(found.values())


def summary(experiment: Record) -> Record:
    """An experiment as one flat row."""
    return {name: value for name, value in experiment.items() if not isinstance(value, list | dict)}
