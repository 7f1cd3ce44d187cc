"""The part of the report about sweeps. Every figure comes from a documented macro.

A section is a function that adds its keys to every subject with one query for the runs and one for the experiments,
however many there are.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence

from trajstore.query.runs import PREFIX
from trajstore.report import LARGE_RUN, notes
from trajstore.report.draft import NAMES, RANKING, TRIAL, Draft, key
from trajstore.report.question import Question, Record

MOST_POINTS = 200  # The most points that are kept of a best-so-far curve or a Pareto front.
SIGNS = {"maximize": 1, "minimize": -1}
METHODS = {
    "configurations": "mean over repeats and env_params, with a 95% Student's t interval; cache hits are not samples",
    "effects": "mean at each level of a parameter, less the mean over all its levels",
    "importance": "share of variance explained by the parameter alone, less chance (one-way ANOVA, epsilon squared)",
}
PARAMETERS = """
    WITH levels AS MATERIALIZED (
        FROM parameter_effects($runs, metric := $metric, conditions := $conditions, at_most := $at_most::BIGINT)
    )
    FROM (
        SELECT run_id, run, experiment, l AS effects FROM levels l
        UNION ALL BY NAME
        SELECT run_id, run, experiment, i AS importance FROM internal.importance('levels') i
    )
    ORDER BY
        effects.part, effects.parameter, effects.low, effects.level, importance.importance DESC, importance.parameter
"""
_COUNTS = ("ok", "failed", "rejected", "pruned", "cached", "retracted", "left_out", "excluded", "running")
CONFIGURATIONS = f"""
    SELECT *, count(*) OVER whole AS total, max(samples) OVER whole > 1 AS has_repeats
    FROM configurations($runs, {RANKING}) WINDOW whole AS (PARTITION BY SUBJECT)
    QUALIFY rank <= greatest($top, 2) ORDER BY rank
"""
# A failure without an error is listed only in an experiment, where it tells which run to look at.
_FAILURES = f"""
    SELECT {NAMES}, step, action, env_params, trial_id, error FROM scored_trials($runs)
    WHERE status = 'failed' AND NOT retracted AND (error IS NOT NULL OR starts_with($runs, '{PREFIX}'))
    QUALIFY row_number() OVER (PARTITION BY SUBJECT ORDER BY run, run_id, attempt, position) <= $top
    ORDER BY run, run_id, attempt, position
"""
_STOPPED = f"""
    SELECT {NAMES} FROM scored_trials($runs) WHERE NOT retracted AND (extra ->> 'stopped_early') = 'true'
"""
_MAYBE_CUT = "SELECT internal.trial_id(trial) FROM internal.records WHERE NOT whole AND trial IS NOT NULL"
_AXES = f"""
    SELECT {NAMES}, names, signs, assumed
    FROM internal.axes($runs, $goals::VARCHAR[]) JOIN internal.subject_names($runs) USING (subject)
"""


def thinned(order: str) -> str:
    """A clause that keeps at most `MOST_POINTS` evenly spaced rows of each run, with the first and the last."""
    index, gaps = f"(row_number() OVER (PARTITION BY SUBJECT ORDER BY {order}) - 1)", "greatest(total - 1, 1)"
    return (
        f"QUALIFY {index} = 0 OR {index} * {MOST_POINTS - 1} // {gaps} > ({index} - 1) * {MOST_POINTS - 1} // {gaps} "
        f"ORDER BY {order}"
    )


def progress_query() -> str:
    """Each point improves on the one before, so sorting by value gives the order of time, even across runs."""
    return (
        f"SELECT {NAMES}, attempt, position, step, value, count(*) OVER (PARTITION BY SUBJECT) AS total\n"
        f"FROM best_so_far($runs, {RANKING})\n{thinned('$sign * value')}"
    )


def front_query(goals: Sequence[str] | None) -> str:
    return (
        f"SELECT {NAMES}, objectives, {TRIAL}, count(*) OVER (PARTITION BY SUBJECT) AS total\n"
        "FROM pareto_front($runs, $goals::VARCHAR[], conditions := $conditions)\n"
    ) + (thinned("objectives") if goals else "ORDER BY objectives, attempt, position")


def _total(rows: list[Record]) -> int:
    """Take the column `total` out of the rows."""
    return max([row.pop("total") for row in rows], default=0)


def _same(one: Record, other: Record) -> bool:
    """Unlike ==, this keeps 1, 1.0 and True apart, and NaN equals NaN."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def _counts(draft: Draft) -> None:
    found = draft.fetch("FROM trial_counts($runs, metric := $metric, conditions := $conditions)", draft.runs)
    for run in draft.runs:
        (counts,) = found[key(run)] or [dict.fromkeys(("trials", *_COUNTS), 0)]
        run.update(trials=counts.pop("trials"), counts=counts)


def _ranking(draft: Draft) -> None:
    query = f"SELECT {NAMES}, rank, value, {TRIAL} FROM top_trials($runs, k := $top, {RANKING}) ORDER BY rank"
    found = draft.fetch(query, draft.ranked())
    for run in draft.runs:
        top = found[key(run)]
        run.update(best=top[0] if top else None, top=top)


def _cut_short(draft: Draft) -> None:
    """A last line without a newline is ranked, because finished files end so too."""
    ranked = [run for run in draft.runs if run["best"]]
    doubtful = {trial for (trial,) in draft.engine.rows(_MAYBE_CUT, [])} if ranked else set()
    for run in ranked:
        if run["best"]["trial_id"] in doubtful:
            run["notes"].append(
                "The best trial is on its file's last line, which has no newline. If the file is still being written, "
                "or its writer was killed, the line's last value may be cut short."
            )


def _failures(draft: Draft) -> None:
    found = draft.fetch(_FAILURES, [run for run in draft.runs if run["counts"]["failed"]])
    for run in draft.runs:
        run["failures"] = found[key(run)]


def _stopped(draft: Draft) -> None:
    found = draft.fetch(_STOPPED, [run for run in draft.runs if run.get("runs_are_trials")])
    for run in draft.runs:
        if stopped := found[key(run)]:
            run["notes"].append(
                f"Of the trials, {len(stopped):,} ended sooner than the longest, as when a scheduler stops them. "
                "They are ranked by their last iteration, and have stopped_early in extra."
            )


def add_progress(draft: Draft) -> None:
    for run in draft.runs:
        run.update(improvements=0, best_so_far=[])
    for direction, sign in SIGNS.items():
        runs = [run for run in draft.runs if run["direction"] == direction]
        found = draft.fetch(progress_query(), runs, sign=sign)
        for run in runs:
            run.update(improvements=_total(found[key(run)]), best_so_far=found[key(run)])


def _savings(draft: Draft) -> None:
    prices = draft.question.prices
    query = (
        "FROM savings($runs, prices := map($names::VARCHAR[], $usd::DOUBLE[])) LEFT JOIN "
        "(SELECT run_id, min(traits) AS traits FROM internal.files WHERE used GROUP BY run_id) USING (run_id)"
    )
    found = draft.fetch(query, draft.runs, names=list(prices), usd=list(prices.values()))
    for run in draft.runs:
        (run["savings"],) = found[key(run)]
        run["traits"] = run["savings"].pop("traits")  # For `_notes`, which takes it out again.
        if (size := run["savings"]["space_size"]) is not None and size <= 2**53:
            run["savings"]["space_size"] = int(size)


def _configurations(draft: Draft) -> None:
    detailed = draft.detailed()
    found = draft.fetch(CONFIGURATIONS, detailed)
    for run in draft.runs:
        run.update(configurations=None, configuration_count=None, has_repeats=None)
        if run["over_time"]:
            run.update(configurations=[], configuration_count=0, has_repeats=False)
    for run in detailed:
        rows = found[key(run)]
        repeats = [row.pop("has_repeats") for row in rows]
        for row in rows:
            row["has_best_trial"] = run["best"] is not None and _same(row["action"], run["best"]["action"])
        run.update(configuration_count=_total(rows), configurations=rows, has_repeats=any(repeats))


def _parameters(draft: Draft) -> None:
    sampled = draft.sampling and draft.question.details is None
    runs = draft.searches() if sampled else draft.detailed()
    found = draft.fetch(PARAMETERS, runs, at_most=LARGE_RUN if sampled else None)
    for run in draft.runs:
        run.update({name: [] if run["over_time"] else None for name in ("importance", "effects")})
    for run in runs:
        for name in ("importance", "effects"):
            run[name] = [_without_run(row[name]) for row in found[key(run)] if row[name]]


def _without_run(row: Record) -> Record:
    return {name: value for name, value in row.items() if name not in ("run", "run_id", "experiment")}


def _pareto(draft: Draft) -> None:
    for run in draft.runs:
        run["pareto"] = None
    if draft.question.pareto:
        add_fronts(draft, draft.runs, draft.question.pareto)
    else:
        add_fronts(draft, [run for run in draft.searches() if len(run["objectives"] or ()) > 1], None)


def add_fronts(draft: Draft, runs: Sequence[Record], goals: Sequence[str] | None) -> None:
    """Add each run's Pareto front. Without `goals`, it is over the run's own objectives and keeps all its points."""
    found, axes = (draft.fetch(text, runs, goals=goals and list(goals)) for text in (front_query(goals), _AXES))
    for run in runs:
        front, (own,) = found[key(run)], axes[key(run)]
        objectives = [
            {"name": name, "direction": "minimize" if sign > 0 else "maximize"}
            for name, sign in zip(own["names"], own["signs"], strict=True)
        ]
        assumed = [name for name, is_assumed in zip(own["names"], own["assumed"], strict=True) if is_assumed]
        run["pareto"] = {"objectives": objectives, "assumed": assumed, "size": _total(front), "front": front}


def _notes(draft: Draft) -> None:
    for run in draft.runs:
        traits = run.pop("traits")
        run["notes"] += notes.cautions(run)
        if run["trials"] > LARGE_RUN and run["direction"] and not run["over_time"] and draft.question.details is None:
            left_out = "statistics" if draft.sampling else "statistics, effects and importance"
            run["notes"].append(f"Above {LARGE_RUN:,} trials, per-configuration {left_out} need --details.")
        if run["configurations"]:
            del run["configurations"][draft.question.top :]
        run["missing"] = list(notes.missing(run, traits))


def _unanalysed(draft: Draft) -> None:
    for run in draft.runs:
        run.update(pareto=None, configurations=None, has_repeats=None)


def add_analysis(draft: Draft) -> None:
    """Add the statistics that `HEAD` leaves out, and their notes."""
    for section in (_configurations, _parameters, _pareto):
        section(draft)
    for run in draft.runs:
        run["notes"] = list(dict.fromkeys([*run["notes"], *notes.cautions(run)]))


Section = Callable[[Draft], None]
# What a live page shows first.
HEAD: tuple[Section, ...] = (_counts, _ranking, _cut_short, _stopped, _savings, _unanalysed, _notes)
SECTIONS: tuple[Section, ...] = (
    _counts,
    _ranking,
    _cut_short,
    _failures,
    _stopped,
    add_progress,
    _savings,
    _configurations,
    _parameters,
    _pareto,
    _notes,
)


def blank(question: Question) -> Record:
    """Empty values for the fields of a sweep, so that an experiment without trials has the same keys."""
    return {
        "metric": question.metric,
        "direction_assumed": False,
        "trials": 0,
        "counts": dict.fromkeys(_COUNTS, 0),
        **dict.fromkeys(("best", "savings", "pareto", "importance", "effects")),
        **dict.fromkeys(("configurations", "configuration_count", "has_repeats")),
        **{name: [] for name in ("top", "failures", "best_so_far", "notes", "missing")},
        "improvements": 0,
    }


def summary(run: Record) -> Record:
    """A run or an experiment as one flat row."""
    best = run["best"] or {}
    return {
        **{name: run[name] for name in ("run", "run_id", "metric", "direction", "trials")},
        **run["counts"],
        **{f"best_{name}": best.get(name) for name in ("step", "value", "reward", "action")},
        **run["savings"],
        **{name: run[name] for name in ("experiment", "kind", "direction_assumed")},
        "best_run": best.get("run"),
    }
