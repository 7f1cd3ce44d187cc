"""Telling whether a command's argument means runs one by one, or an experiment as a whole.

The macro internal.chosen_runs draws the same line in SQL.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from trajstore.errors import NotFoundError
from trajstore.query.database import Database
from trajstore.query.runs import Run, all_runs, matching, with_tags

PREFIX = "experiment:"


class Choice(NamedTuple):
    runs: list[Run]
    pooled: bool


def choose(database: Database, patterns: Sequence[str], tags: Sequence[str] = ()) -> list[Choice]:
    """What each pattern stands for, less the runs that lack one of the `tags`. No pattern means all experiments."""
    runs = all_runs(database)
    choices = [_choice(database, runs, pattern) for pattern in patterns] or [Choice(runs, pooled=True)]
    tagged = set(with_tags(database, [run for choice in choices for run in choice.runs], tags))
    return [Choice([run for run in choice.runs if run in tagged], choice.pooled) for choice in choices]


def _choice(database: Database, runs: list[Run], pattern: str) -> Choice:
    if pattern.startswith(PREFIX) and not any(run.run.startswith(PREFIX) for run in runs):
        found = matching([run._replace(run=run.experiment) for run in runs], pattern.removeprefix(PREFIX))
        names = {run.experiment for run in found}
        return Choice([run for run in runs if run.experiment in names], pooled=True)
    members = [run for run in runs if run.experiment == pattern]
    is_hidden = any(pattern in (run.run, run.run_id) for run in runs)
    if members and (not is_hidden or database.rows("FROM internal.resolved_runs WHERE moved_to = ?", [pattern])):
        return Choice(members, pooled=True)
    found = matching(runs, pattern)
    with suppress(NotFoundError):
        matching([run._replace(experiment=run.run) for run in found], pattern)
        return Choice(found, pooled=False)
    return Choice(found, pooled=True)  # Only the names of experiments match.
