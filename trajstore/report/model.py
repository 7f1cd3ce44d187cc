"""The report as plain data, which is also its JSON. Every figure comes from a documented macro.

A section is a function that adds its keys to every run with one query, however many runs there are.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from trajstore.engine import Engine
from trajstore.report import LARGE_RUN, agents, episodes, notes, rollouts
from trajstore.report.question import Question, Record, check_names, ids, matching, objective, sweeps

MOST_POINTS = 200  # Of a best-so-far curve or a Pareto front.
METHODS = {
    "configurations": "mean over repeats and env_params, with a 95% Student's t interval; cache hits are not samples",
    "effects": "mean at each level of a parameter, less the mean over all its levels",
    "importance": "share of variance explained by the parameter alone, less chance (one-way ANOVA, epsilon squared)",
}
RANKING = "metric := $metric, goal := $goal, conditions := $conditions"
TRIAL = "attempt, position, step, reward, action, env_params, metrics, elapsed_s, trial_id"
_PARAMETERS = """
    WITH levels AS MATERIALIZED (
        FROM parameter_effects($runs, metric := $metric, conditions := $conditions, at_most := $at_most::BIGINT)
    )
    FROM (
        SELECT run_id, l AS effects FROM levels l
        UNION ALL BY NAME
        SELECT run_id, i AS importance FROM internal.importance('levels') i
    )
    ORDER BY
        effects.part, effects.parameter, effects.low, effects.level, importance.importance DESC, importance.parameter
"""
_COUNTS = ("ok", "failed", "rejected", "pruned", "cached", "retracted", "left_out", "excluded")


@dataclass
class Draft:
    """A report being built. With `sampling`, large runs get estimated effects instead of none."""

    engine: Engine
    question: Question
    runs: list[Record]
    sampling: bool = False

    def fetch(self, query: str, runs: Sequence[Record], **more: Any) -> defaultdict[str, list[Record]]:
        """The rows of a query over these runs, by run id."""
        found: defaultdict[str, list[Record]] = defaultdict(list)
        if not runs:
            return found
        asked = self.question
        offered: Record = {"runs": ids(runs), "metric": asked.metric, "goal": asked.direction, "top": asked.top}
        offered |= {"conditions": list(asked.conditions), **more}
        parameters = {name: offered[name] for name in re.findall(r"\$(\w+)", query)}
        for record in self.engine.records(query, parameters, decoded=True):
            record.pop("run", None)
            found[record.pop("run_id")].append(record)
        return found

    def detailed(self) -> list[Record]:
        wanted = self.question.details
        return [run for run in self.runs if (run["trials"] <= LARGE_RUN if wanted is None else wanted)]


def build(engine: Engine, question: Question, *, sampling: bool = False) -> Record:
    runs = sweeps(engine) + [run for run in episodes.runs(engine) if question.runs or not run["retracted"]]
    runs += rollouts.runs(engine)
    if question.runs:
        runs = list(
            {run["run_id"]: run for pattern in question.runs for run in matching(engine, runs, pattern)}.values()
        )
    experiments = episodes.experiments(engine, [run for run in runs if run.get("kind") == "episodes"])
    buffers = rollouts.buffers(engine, [run for run in runs if run.get("kind") == "rollouts"])
    runs = [run for run in runs if run.get("kind") not in ("episodes", "rollouts")]
    if runs:
        check_names(engine, runs, question)
    for run in runs:
        own = run["direction"] if question.metric == "reward" else "maximize"
        run.update(metric=question.metric, direction=question.direction or own, notes=[])
    draft = Draft(engine, question, runs, sampling)
    for section in SECTIONS:
        section(draft)
    agents.add(engine, [*runs, *experiments])
    return {
        "metric": question.metric,
        "conditions": list(question.conditions),
        "methods": METHODS,
        "runs": runs,
        "experiments": experiments,
        "buffers": buffers,
    }


def thinned(order: str) -> str:
    """A clause that keeps at most `MOST_POINTS` evenly spaced rows of each run, with the first and the last."""
    index, gaps = f"(row_number() OVER (PARTITION BY run_id ORDER BY {order}) - 1)", "greatest(total - 1, 1)"
    return (
        f"QUALIFY {index} = 0 OR {index} * {MOST_POINTS - 1} // {gaps} > ({index} - 1) * {MOST_POINTS - 1} // {gaps} "
        f"ORDER BY {order}"
    )


def _total(rows: list[Record]) -> int:
    """Take the column `total` out of the rows."""
    return max([row.pop("total") for row in rows], default=0)


def _same(one: Record, other: Record) -> bool:
    """Unlike ==, this keeps 1, 1.0 and True apart, and NaN equals NaN."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def _counts(draft: Draft) -> None:
    found = draft.fetch("FROM trial_counts($runs, metric := $metric, conditions := $conditions)", draft.runs)
    for run in draft.runs:
        (counts,) = found[run["run_id"]] or [dict.fromkeys(("trials", *_COUNTS), 0)]
        run.update(trials=counts.pop("trials"), counts=counts)


def _ranking(draft: Draft) -> None:
    query = f"SELECT run_id, rank, value, {TRIAL} FROM top_trials($runs, k := $top, {RANKING}) ORDER BY rank"
    found = draft.fetch(query, draft.runs)
    for run in draft.runs:
        top = found[run["run_id"]]
        run.update(best=top[0] if top else None, top=top)


def _progress(draft: Draft) -> None:
    query = (
        "SELECT run_id, attempt, position, step, value, count(*) OVER (PARTITION BY run_id) AS total "
        f"FROM best_so_far($runs, {RANKING}) {thinned('attempt, position')}"
    )
    found = draft.fetch(query, draft.runs)
    for run in draft.runs:
        run.update(improvements=_total(found[run["run_id"]]), best_so_far=found[run["run_id"]])


def _savings(draft: Draft) -> None:
    prices = draft.question.prices
    query = (
        "FROM savings($runs, prices := map($names::VARCHAR[], $usd::DOUBLE[])) LEFT JOIN "
        "(SELECT run_id, min(traits) AS traits FROM internal.files WHERE used GROUP BY run_id) USING (run_id)"
    )
    found = draft.fetch(query, draft.runs, names=list(prices), usd=list(prices.values()))
    for run in draft.runs:
        (run["savings"],) = found[run["run_id"]]
        run["traits"] = run["savings"].pop("traits")  # For `_notes`, which takes it out again.
        if (size := run["savings"]["space_size"]) is not None and size <= 2**53:
            run["savings"]["space_size"] = int(size)


def _configurations(draft: Draft) -> None:
    query = (
        "SELECT *, count(*) OVER whole AS total, max(samples) OVER whole > 1 AS has_repeats "
        f"FROM configurations($runs, {RANKING}) WINDOW whole AS (PARTITION BY run_id) "
        "QUALIFY rank <= greatest($top, 2) ORDER BY rank"
    )
    detailed = draft.detailed()
    found = draft.fetch(query, detailed)
    for run in draft.runs:
        run.update(configurations=None, configuration_count=None, has_repeats=None)
    for run in detailed:
        rows = found[run["run_id"]]
        repeats = [row.pop("has_repeats") for row in rows]
        for row in rows:
            row["has_best_trial"] = run["best"] is not None and _same(row["action"], run["best"]["action"])
        run.update(configuration_count=_total(rows), configurations=rows, has_repeats=any(repeats))


def _parameters(draft: Draft) -> None:
    sampled = draft.sampling and draft.question.details is None
    runs = draft.runs if sampled else draft.detailed()
    found = draft.fetch(_PARAMETERS, runs, at_most=LARGE_RUN if sampled else None)
    for run in draft.runs:
        run.update(importance=None, effects=None)
    for run in runs:
        for name in ("importance", "effects"):
            run[name] = [_without_run(row[name]) for row in found[run["run_id"]] if row[name]]


def _without_run(row: Record) -> Record:
    return {name: value for name, value in row.items() if name not in ("run", "run_id")}


def _pareto(draft: Draft) -> None:
    for run in draft.runs:
        run["pareto"] = None
    if draft.question.pareto:
        add_fronts(draft, draft.runs, draft.question.pareto)


def add_fronts(draft: Draft, runs: Sequence[Record], goals: Sequence[str]) -> None:
    query = (
        f"SELECT run_id, objectives, {TRIAL}, count(*) OVER (PARTITION BY run_id) AS total "
        f"FROM pareto_front($runs, $goals, conditions := $conditions) {thinned('objectives')}"
    )
    found = draft.fetch(query, runs, goals=list(goals))
    objectives = [{"name": name, "direction": direction} for name, direction in map(objective, goals)]
    for run in runs:
        front = found[run["run_id"]]
        run["pareto"] = {"objectives": objectives, "size": _total(front), "front": front}


def _notes(draft: Draft) -> None:
    for run in draft.runs:
        traits = run.pop("traits")
        run["notes"] += notes.cautions(run, traits)
        if run["configurations"] is None and draft.question.details is None:
            left_out = "statistics" if draft.sampling else "statistics, effects and importance"
            run["notes"].append(f"Above {LARGE_RUN:,} trials, per-configuration {left_out} need --details.")
        if run["configurations"]:
            del run["configurations"][draft.question.top :]
        run["missing"] = list(notes.missing(run, traits))


SECTIONS: tuple[Callable[[Draft], None], ...] = (
    _counts,
    _ranking,
    _progress,
    _savings,
    _configurations,
    _parameters,
    _pareto,
    _notes,
)


def summary(run: Record) -> Record:
    """A run as one flat row."""
    best = run["best"] or {}
    return {
        **{name: run[name] for name in ("run", "run_id", "metric", "direction", "trials")},
        **run["counts"],
        **{f"best_{name}": best.get(name) for name in ("step", "value", "reward", "action")},
        **run["savings"],
    }
