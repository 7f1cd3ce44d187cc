"""The options of a report or comparison, and the lookup of the runs and names that they refer to."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trajstore.engine import Engine
from trajstore.errors import NotFoundError
from trajstore.query.runs import all_runs, suggestion
from trajstore.query.runs import matching as matching_runs

Record = dict[str, Any]
CONDITION = re.compile(r"\s*([^<>=!\s].*?)\s*(<=|>=|!=|==|=|<|>)\s*([^<>=\s].*?)\s*")

_ALWAYS_KNOWN = ("reward", "elapsed_s")
_LISTED = 12
_FIRST_NAMES = """
SELECT DISTINCT unnest(flatten(list_transform(parts, lambda part: json_keys(part))))
FROM (
    SELECT [action, env_params, internal.named_observation(observation, metric_names), extra] AS parts
    FROM internal.all_trials SEMI JOIN internal.chosen_runs($runs) USING (run_id)
    LIMIT 1000
)
"""


@dataclass(frozen=True)
class Question:
    runs: Sequence[str] = ()
    metric: str = "reward"
    direction: str | None = None
    conditions: Sequence[str] = ()
    top: int = 5
    pareto: Sequence[str] = ()
    prices: Mapping[str, float] = field(default_factory=dict)
    details: bool | None = None  # None means details for small runs only.

    def names(self) -> list[str]:
        """The names of the metrics and parameters that the options refer to."""
        compared = [match[1] for text in self.conditions if (match := CONDITION.fullmatch(text))]
        return [self.metric, *compared, *(objective(goal)[0] for goal in self.pareto)]


def objective(goal: str) -> tuple[str, str]:
    """The name and direction in `NAME`, `NAME:min` or `NAME:max`."""
    return re.sub(r":(min|max)$", "", goal), "minimize" if goal.endswith(":min") else "maximize"


def ids(runs: Sequence[Record]) -> str:
    """The run pattern that makes the SQL macros select exactly these runs."""
    return ",".join(run["run_id"] for run in runs)


def sweeps(engine: Engine) -> list[Record]:
    return engine.records(
        "SELECT run, run_id, direction, count(*) OVER (PARTITION BY run) > 1 AS name_is_shared "
        "FROM runs WHERE kind = 'sweep' ORDER BY run, run_id"
    )


def matching(engine: Engine, runs: Sequence[Record], pattern: str) -> list[Record]:
    by_id = {run["run_id"]: run for run in runs}
    return [
        by_id[run.run_id] for run in matching_runs([run for run in all_runs(engine) if run.run_id in by_id], pattern)
    ]


def check_names(engine: Engine, runs: Sequence[Record], question: Question) -> None:
    """Reject a metric or parameter name that no trial has, since it would silently rank nothing.

    All trials are read only if the name is not found in the first 1,000.
    """
    unknown = [name for name in question.names() if name not in _ALWAYS_KNOWN]
    known: list[str] = []
    for query in (_FIRST_NAMES, "SELECT name FROM trial_fields($runs)"):
        if not unknown:
            return
        known = [name for (name,) in engine.rows(query, {"runs": ids(runs)})]
        unknown = [name for name in unknown if name not in known]
    if unknown and known:
        known = list(dict.fromkeys([*_ALWAYS_KNOWN, *known]))
        near = suggestion(unknown[0], known)
        listed = ", ".join(known[:_LISTED]) + (f" and {len(known) - _LISTED} more" if len(known) > _LISTED else "")
        raise NotFoundError(f"no metric or parameter is named {unknown[0]!r}{near}\nThere are: {listed}")
