"""Running one query for many subjects. A subject is a run, or an experiment, whose `run_id` is None."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trajstore.engine import Engine
from trajstore.query.runs import PREFIX
from trajstore.report import LARGE_RUN
from trajstore.report.question import Question, Record, ids

RANKING = "metric := $metric, goal := $goal, conditions := $conditions"
NAMES = "run_id, run, experiment"
TRIAL = "attempt, position, step, reward, action, env_params, metrics, elapsed_s, trial_id"


def key(subject: Record) -> str:
    return str(subject["run_id"] or PREFIX + subject["experiment"])


def pattern(subjects: Sequence[Record]) -> str:
    """The `pattern` argument that selects these subjects in the SQL macros. Runs and experiments cannot be mixed."""
    return ids(subjects) if subjects[0]["run_id"] else PREFIX + ids(subjects)


@dataclass
class Draft:
    """A report being built. With `sampling`, large runs get estimated effects instead of none."""

    engine: Engine
    question: Question
    runs: list[Record]
    sampling: bool = False

    def fetch(self, query: str, subjects: Sequence[Record], **more: Any) -> defaultdict[str, list[Record]]:
        """The rows of a query over these subjects, by `key`.

        The query selects `NAMES`, and may use SUBJECT for the column that tells subjects apart. Only the trials of an
        experiment keep their `run` and `run_id`.
        """
        found: defaultdict[str, list[Record]] = defaultdict(list)
        for pooled in (False, True):
            if not (chosen := [subject for subject in subjects if (subject["run_id"] is None) == pooled]):
                continue
            for record in self.engine.records(*self.bound(query, chosen, **more), decoded=True):
                experiment = record.pop("experiment")
                found[PREFIX + experiment if pooled else record["run_id"]].append(record)
                if not (pooled and record["run_id"]):
                    del record["run_id"], record["run"]
        return found

    def bound(self, query: str, subjects: Sequence[Record], **more: Any) -> tuple[str, Record]:
        """The SQL and the parameters that `fetch` runs for these subjects, which are all runs or all experiments."""
        asked = self.question
        offered: Record = {"metric": asked.metric, "goal": asked.direction, "top": asked.top}
        offered |= {"conditions": list(asked.conditions), "runs": pattern(subjects), **more}
        parameters = {name: offered[name] for name in re.findall(r"\$(\w+)", query)}
        return query.replace("SUBJECT", "run_id" if subjects[0]["run_id"] else "experiment"), parameters

    def ranked(self) -> list[Record]:
        """The subjects whose runs agree on which values are best."""
        return [run for run in self.runs if run["direction"]]

    def searches(self) -> list[Record]:
        """The ranked subjects whose rows are separate trials, and not the stages of one training."""
        return [run for run in self.ranked() if not run["over_time"]]

    def detailed(self) -> list[Record]:
        wanted = self.question.details
        return [run for run in self.searches() if (run["trials"] <= LARGE_RUN if wanted is None else wanted)]

    def add_directions(self) -> None:
        found = self.fetch("FROM directions($runs, metric := $metric)", self.runs)
        given = self.question.direction
        for run in self.runs:
            (own,) = found[key(run)]
            run.update(metric=self.question.metric, objectives=own["objectives"], notes=[])
            run.update(direction=given or own["direction"], direction_assumed=own["assumed"] and not given)
