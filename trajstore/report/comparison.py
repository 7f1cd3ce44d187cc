"""Compares runs or experiments with a baseline: sweeps trial by trial, and trainings by `progress`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile

from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, NotFoundError
from trajstore.report import notes, progress, selection
from trajstore.report.draft import NAMES, RANKING, TRIAL, Draft, key, pattern
from trajstore.report.question import Question, Record, check_names, ids
from trajstore.report.wording import metric_name

VERDICTS = ("gain", "regression", "same", "only_first", "only_second", "no_result")
COLUMNS = (
    *("verdict", "first", "second", "change", "relative_change"),
    *("first_trials", "second_trials", "action", "env_params", "identity"),
)
_LISTED = f"""
SELECT *, count(*) OVER (PARTITION BY verdict) AS total, row_number() OVER (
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
_CONTENTS = {"sweep": "trials", "episodes": "episodes", "curve": "curves", "rollouts": "rollouts"}

# It takes the parameters of the macro compare_runs, and returns fields to add to a side, among them `counts`.
Matcher = Callable[[Record], Record]


def compare(
    engine: Engine, question: Question, limit: int | None, by: str | None = None, at: int | None = None
) -> Record:
    """Compare runs or experiments with the first, which is the baseline.

    At most `limit` trials are listed for each value of the `verdict` column (gain, regression and so on), the largest
    changes first. `by` and `at` align trainings. If either is given, sweeps are compared by their curves instead.
    """
    sides, of_trials = sides_of(engine, question, aligned=by is not None or at is not None)
    if of_trials:
        return sweeps(engine, question, sides, partial(_listed, engine, limit))
    return trainings(engine, question, sides, by, at)


def sides_of(engine: Engine, question: Question, *, aligned: bool) -> tuple[list[list[Record]], bool]:
    """The runs of each side, and whether they are compared as `sweeps` and not as `trainings`."""
    groups = selection.groups(engine, question.runs, question.tags)
    for name, group in zip(question.runs, groups, strict=False):
        if not group:
            raise NotFoundError(f"no run of {name!r} has the tags {' and '.join(question.tags)}")
    if not question.runs and len(experiments := _split(groups[0], "experiment")) > 1:
        groups = experiments
    has_trials = [bool(selection.of_kind(group, "sweep")) for group in groups]
    is_staged = all(selection.is_one_trial(run) for group in groups for run in selection.of_kind(group, "sweep"))
    if all(has_trials) and not aligned:
        return _sides(question, [selection.of_kind(group, "sweep") for group in groups], of_trials=True), True
    sides = _sides(question, groups, of_trials=False)
    for side in sides:
        sweeps = selection.of_kind(side, "sweep")
        has_training = any(run["kind"] in ("episodes", "curve") for run in side)
        if sum(map(selection.is_one_trial, sweeps)) > 1 or not (has_training or (sweeps and is_staged)):
            raise InvalidValueError(_why_incomparable(sides))
    return sides, False


def _why_incomparable(sides: Sequence[Sequence[Record]]) -> str:
    if all(selection.of_kind(side, "sweep") for side in sides):
        return "--by and --at are for episodes and curves; sweeps are compared trial by trial"
    if buffers := [side for side in sides if _content(side) == "rollouts"]:
        return (
            f"{_name(buffers[0])!r} has rollouts, and only sweeps, episodes and curves can be compared; to set "
            "rollouts side by side, use SQL: SELECT run, count(*), avg(reward) FROM rollouts WHERE NOT retracted "
            "GROUP BY run"
        )
    found = ", ".join(f"{_name(side)!r} has {_content(side)}" for side in sides[:20])
    return f"these cannot be compared: {found}; compare trials with trials, or trainings with trainings"


def trainings(
    engine: Engine, question: Question, sides: Sequence[Sequence[Record]], by: str | None, at: int | None
) -> Record:
    return progress.compare(engine, question, {_name(side, sides): side for side in sides}, by or "steps", at)


def _content(side: Sequence[Record]) -> str:
    return next(content for kind, content in _CONTENTS.items() if selection.of_kind(side, kind))


def _name(side: Sequence[Record], sides: Sequence[Sequence[Record]] = ()) -> str:
    """The name of one side of a comparison. If another of the `sides` has it too, the first run's id is added."""
    name: str = side[0]["experiment"]
    if not side[0]["pooled"]:
        folders = zip(*(run["run"].split("/") for run in side), strict=False)
        name = "/".join(parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, folders)) or name
    return f"{name} ({side[0]['run_id']})" if [_name(other) for other in sides].count(name) > 1 else name


def _split(group: Sequence[Record], by: str) -> list[list[Record]]:
    return list(selection.grouped(group, by).values())


def _sides(question: Question, groups: list[list[Record]], *, of_trials: bool) -> list[list[Record]]:
    """The runs of each side. Trainings are pooled by experiment, and sweeps if they were named as one.

    A single argument that stands for one experiment compares its runs or seeds with each other.
    """
    split = [_split(group, "run_id" if of_trials and not group[0]["pooled"] else "experiment") for group in groups]
    if len(groups) == len(split[0]) == 1:
        runs = [run | {"pooled": False} for run in groups[0]]
        split = [_split(runs, "run_id" if of_trials else "member")]
    if len(groups) > 1 and len(split[0]) > 1:
        listed = "".join(f"\n  {side[0]['run_id']}  {_name(side)}" for side in split[0][:20])
        things = "runs" if all(len(side) == 1 for side in split[0]) else "experiments"
        raise NotFoundError(f"the baseline {question.runs[0]!r} matches {len(split[0])} {things}; give one:{listed}")
    sides = list({ids(side): side for group in split for side in group}.values())
    if len(sides) < 2:
        raise NotFoundError(f"a comparison needs two different runs, and only {_name(sides[0])!r} matches")
    return sides


def _subject(side: Sequence[Record]) -> Record:
    is_pooled = side[0]["pooled"] and selection.needs_pooling(side)
    return selection.together(side, "sweep") if is_pooled else selection.alone(side[0])


def _listed(engine: Engine, limit: int | None, parameters: Record) -> Record:
    sign = 1 if parameters["goal"] == "maximize" else -1
    rows = engine.records(_LISTED, parameters | {"sign": sign, "limit": limit}, decoded=True)
    return {
        "counts": dict.fromkeys(VERDICTS, 0) | {row["verdict"]: row["total"] for row in rows},
        "trials": [{name: row[name] for name in COLUMNS} for row in rows],
    }


def sweeps(engine: Engine, question: Question, sides: Sequence[Sequence[Record]], match: Matcher) -> Record:
    baseline, *others = runs = list(map(_subject, sides))
    check_names(engine, runs, question)
    draft = Draft(engine, question, runs)
    draft.add_directions()
    for run in runs:
        if run["direction"] is None:
            raise InvalidValueError(
                f"the runs of {run['run']!r} disagree on which way {question.metric} is better; give --direction"
            )
    direction = baseline["direction"]
    leading = f"SELECT {NAMES}, value, {TRIAL} FROM top_trials($runs, k := 1, {RANKING})"
    # Sides that are parts of one experiment need a query each.
    for batch in [runs] if len(set(map(key, runs))) == len(runs) else [[run] for run in runs]:
        leaders = draft.fetch(leading, batch, goal=direction)
        for run in batch:
            run["best"] = next(iter(leaders[key(run)]), None)
    rewards = dict(engine.rows(_REWARDS, [ids(runs).split(",")]))
    for run in others:
        asked = {"metric": question.metric, "goal": direction, "conditions": list(question.conditions)}
        run.update(match(asked | {"baseline": pattern([baseline]), "runs": pattern([run])}))
        run["notes"] = list(_cautions(baseline, run))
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
        "kind": "sweep",
        "metric": question.metric,
        "direction": direction,
        "direction_assumed": baseline["direction_assumed"],
        "conditions": list(question.conditions),
        "baseline": baseline,
        "runs": others,
    }


def _cautions(baseline: Record, run: Record) -> Iterator[str]:
    ours, theirs = metric_name(baseline), metric_name(run)
    if baseline["direction_assumed"]:
        yield notes.assumption(ours, baseline["direction"])
    if run["direction"] != baseline["direction"]:
        yield f"The runs have opposite directions; both are judged by the baseline's: {baseline['direction']}."
    if ours != theirs and "reward" not in (ours, theirs):
        yield f"Its reward is {theirs} and the baseline's is {ours}; --metric compares one metric instead."
    if baseline["over_time"] and run["over_time"]:
        yield "The rows of these runs are stages of one training each; --by steps compares their curves."
