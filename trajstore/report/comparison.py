"""Compares runs with a baseline, trial by trial, using the macro `compare_runs`."""

from __future__ import annotations

from trajstore.engine import Engine
from trajstore.errors import NotFoundError
from trajstore.report.model import RANKING, TRIAL, Draft
from trajstore.report.question import Question, Record, check_names, matching, sweeps

VERDICTS = ("gain", "regression", "same", "only_first", "only_second", "no_result")
COLUMNS = (
    *("verdict", "first", "second", "change", "relative_change"),
    *("first_trials", "second_trials", "action", "env_params", "identity"),
)
_MATCHED = f"""
SELECT $runs AS run_id, *, count(*) OVER (PARTITION BY verdict) AS total, row_number() OVER (
    PARTITION BY verdict ORDER BY abs(change) DESC NULLS FIRST, $sign * coalesce(second, first) DESC, identity
) AS place
FROM compare_runs($baseline, $runs, {RANKING})
QUALIFY place <= coalesce($limit::BIGINT, place)
ORDER BY list_position({list(VERDICTS)}, verdict), place
"""
_REWARDS = """
SELECT run_id, any_value(
    reward_function || ' of ' || array_to_string(json_keys(internal.metrics(observation, metric_names)), ', ')
)
FROM internal.all_trials WHERE reward_function IS NOT NULL AND list_contains(?, run_id) GROUP BY run_id
"""


def compare(engine: Engine, question: Question, limit: int | None) -> Record:
    """Compare runs with the first, which is the baseline.

    At most `limit` trials are listed for each value of the `verdict` column (gain, regression and so on), the largest
    changes first.
    """
    known = sweeps(engine)
    groups = [matching(engine, known, pattern) for pattern in question.runs]
    if len(groups) > 1 and len(groups[0]) > 1:
        listed = "".join(f"\n  {run['run_id']}  {run['run']}" for run in groups[0][:20])
        raise NotFoundError(f"the baseline {question.runs[0]!r} matches {len(groups[0])} runs; give one:{listed}")
    baseline, *others = (run for group in groups for run in group)
    others = list({run["run_id"]: run for run in others if run is not baseline}.values())
    if not others:
        raise NotFoundError(f"a comparison needs two different runs, and only {baseline['run']!r} matches")
    runs = [baseline, *others]
    check_names(engine, runs, question)
    direction = question.direction or (baseline["direction"] if question.metric == "reward" else "maximize")
    draft = Draft(engine, question, runs)
    best = draft.fetch(f"SELECT run_id, value, {TRIAL} FROM top_trials($runs, k := 1, {RANKING})", runs, goal=direction)
    for run in runs:
        run["best"] = next(iter(best[run["run_id"]]), None)
    rewards = dict(engine.rows(_REWARDS, [[run["run_id"] for run in runs]]))
    sign = 1 if direction == "maximize" else -1
    for run in others:
        found = draft.fetch(_MATCHED, [run], baseline=baseline["run_id"], goal=direction, sign=sign, limit=limit)
        rows = found[run["run_id"]]
        run["counts"] = dict.fromkeys(VERDICTS, 0) | {row["verdict"]: row["total"] for row in rows}
        run["trials"] = [{name: row[name] for name in COLUMNS} for row in rows]
        run["notes"] = []
        if question.metric == "reward" and question.direction is None and run["direction"] != direction:
            run["notes"].append(f"The runs have opposite directions; both are judged by the baseline's: {direction}.")
        ours, theirs = rewards.get(baseline["run_id"]), rewards.get(run["run_id"])
        if question.metric == "reward" and ours and theirs and ours != theirs:
            run["notes"].append(
                f"Its reward is {theirs} and the baseline's is {ours}. Its trials are compared by the baseline's, "
                "worked out from their metrics where that is possible; --metric compares one metric instead."
            )
        if not any(run["counts"][verdict] for verdict in ("gain", "regression", "same", "no_result")):
            run["notes"].append(
                "The runs have no trial in common: a match needs the same job, or equal actions and env_params."
            )
    return {
        "metric": question.metric,
        "direction": direction,
        "conditions": list(question.conditions),
        "baseline": baseline,
        "runs": others,
    }
