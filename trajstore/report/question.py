"""The options of a report or comparison, and the lookup of the runs and names that they refer to."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trajstore.engine import Engine
from trajstore.errors import NotFoundError
from trajstore.query.runs import suggestion
from trajstore.text.phrases import few_and_more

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
_CURVE_NAMES = "SELECT DISTINCT name FROM curves SEMI JOIN internal.chosen_runs($runs) USING (run_id) ORDER BY name"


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
    tags: Sequence[str] = ()

    def names(self) -> list[str]:
        """The names of the metrics and parameters that the options refer to."""
        compared = [match[1] for text in self.conditions if (match := CONDITION.fullmatch(text))]
        return [self.metric, *compared, *(re.sub(r":(min|max)$", "", goal) for goal in self.pareto)]


def ids(subjects: Sequence[Record]) -> str:
    """The pattern that makes the SQL macros select exactly the runs of these runs or experiments."""
    return ",".join(run_id for subject in subjects for run_id in subject.get("run_ids") or [subject["run_id"]])


def check_names(engine: Engine, runs: Sequence[Record], question: Question) -> None:
    """Reject a metric or parameter name that no trial and no curve has, since it would silently rank nothing.

    All trials are read only if the name is not found in the first 1,000.
    """
    unknown = [name for name in question.names() if name not in _ALWAYS_KNOWN]
    known: list[str] = []
    for query in (_FIRST_NAMES, _CURVE_NAMES, "SELECT name FROM trial_fields($runs)"):
        if not unknown:
            return
        known += [name for (name,) in engine.rows(query, {"runs": ids(runs)})]
        unknown = [name for name in unknown if name not in known]
    if unknown and known:
        known = list(dict.fromkeys([*_ALWAYS_KNOWN, *known]))
        near, listed = suggestion(unknown[0], known), few_and_more(known, _LISTED)
        raise NotFoundError(f"no metric or parameter is named {unknown[0]!r}{near}\nThere are: {listed}")
