"""The part of the report about curves: the rows of the macro `curve_summary`, and their lines for a terminal."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from trajstore.engine import Engine
from trajstore.report import selection
from trajstore.report.layout import table
from trajstore.report.question import Question, Record, ids
from trajstore.report.wording import interval, metric_name, number
from trajstore.text.phrases import plural

_MOST_SHOWN = 50
# Patterns for the curves that a training is usually judged by, in order of preference.
_MAIN_CURVES = (
    r"^rollout/ep_rew_mean$",
    r"(?<![a-z])(rew|rewards?|returns?|eprewmean|epret)(?![a-z])",
    r"(?<![a-z])(eval|val|valid|validation|test)(?![a-z]).*(?<![a-z])loss$|^loss/(eval|val|valid|validation|test)$",
    r"(?<![a-z])(acc|accuracy|score)(?![a-z])",
    r"^(train(ing)?[/_])?loss(/train)?$",
    r"(?<![a-z])loss(?![a-z])",
)
# Counters, schedules and the gradient's norm, which say how a training is going and not how good its model is.
_PROGRESS = re.compile(
    r"((train|training|trainer|charts|misc)/)?(epoch|step|iteration|lr|num_tokens)|time/(iterations|episodes)"
    r"|(.*/)?(global_step|total[_ ]timesteps|time_elapsed|n_?updates|num_input_tokens_seen|total_flos|learning_rate)"
    r"|(.*/)?grad(ient)?[_ -]?norm",
    re.IGNORECASE,
)
# Most sweeps have no curves. This finds that out sooner than the macro, and without reading the curves of other runs.
_ANY = "SELECT 1 FROM curves WHERE list_contains(?::VARCHAR[], run_id) LIMIT 1"
_SUMMARY = """
    FROM curve_summary($runs, names := $names::VARCHAR[], goal := $goal::VARCHAR)
    WHERE trial IS NULL OR list_contains($trials::VARCHAR[], run_id || ' ' || trial)
"""


def in_order(names: Iterable[str], objective: str | None = None) -> list[str]:
    """The names, with the main curve first: the objective, or else a return, a validation loss or the like.

    Counters and schedules come last.
    """
    names = sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))

    def place(name: str) -> tuple[bool, int, bool, int]:
        found = (index for index, pattern in enumerate(_MAIN_CURVES) if re.search(pattern, name.lower()))
        is_spread = re.search(r"(?<![a-z])(std|min|max|var)(?![a-z])", name.lower()) is not None
        index = -1 if name == objective else next(found, len(_MAIN_CURVES))
        return _is_progress(name, objective), index, is_spread, len(name) if index < len(_MAIN_CURVES) else 0

    main = min(names, key=place, default=None)
    return sorted(names, key=lambda name: (name != main, _is_progress(name, objective)))


def _is_progress(name: str, objective: str | None) -> bool:
    return name != objective and _PROGRESS.fullmatch(name) is not None


def arranged(curves: Sequence[Record], objective: str | None) -> list[Record]:
    """Rows of `curve_summary`, in order. No direction is assumed for a counter or a schedule, so it has no best."""
    order = {name: place for place, name in enumerate(in_order({row["name"] for row in curves}, objective))}
    unranked = dict.fromkeys(("direction", "best", "best_step", "best_run")) | {"assumed": False}
    return [
        row | unranked if row["assumed"] and _is_progress(row["name"], objective) else row
        for row in sorted(curves, key=lambda row: order[row["name"]])
    ]


def add(
    engine: Engine,
    question: Question,
    live: Mapping[str, Sequence[Record]],
    others: Sequence[Record],
    sweeps: Sequence[Record],
) -> None:
    """Give each subject its `curves`: those over its seeds, and for a sweep those of its best trial.

    An experiment's curves over seeds go to its entry of episodes, or else to its sweep, or else to its own entry.
    """
    leaders = [(sweep, *_leader(sweep)) for sweep in sweeps]
    wanted = {run_id for _, run_id, _ in leaders}
    runs = [run for members in live.values() for run in members]
    runs = [run for run in runs if run["run_id"] in wanted or not selection.is_one_trial(run)]
    is_sure = any(run["kind"] == "curve" or selection.is_over_time(run) for run in runs)
    if not (is_sure or engine.rows(_ANY, [[run["run_id"] for run in runs]])):
        return
    is_named = question.metric != "reward"
    parameters = {
        "runs": ids(runs),
        "names": [question.metric] if is_named else None,
        "goal": question.direction if is_named else None,
        "trials": [f"{run_id} {step}" for _, run_id, step in leaders],
    }
    found: defaultdict[tuple[str, str | None], list[Record]] = defaultdict(list)
    for row in engine.records(_SUMMARY, parameters):
        found[row.pop("experiment"), row["run_id"]].append(row)
    for sweep, run_id, step in leaders:
        sweep["curves"] += [row for row in found[sweep["experiment"], run_id] if row["trial"] in (None, step)]
    owners = [*selection.of_kind(others, "episodes"), *sweeps, *others]
    for subject in owners:
        subject["curves"] += found.pop((subject["experiment"], None), [])
    for subject in owners:
        subject["curves"] = arranged(subject["curves"], metric_name(subject))


def _leader(sweep: Record) -> tuple[str, int | None]:
    """The run and step of a sweep's best trial. Without a best trial, its first run and no step."""
    best = sweep["best"] or {}
    return sweep["run_id"] or best.get("run_id") or sweep["run_ids"][0], best.get("step")


def rows(subject: Record) -> Iterator[Record]:
    """Each curve as one flat row."""
    renamed = {"name": "curve", "best": "best_value", "assumed": "direction_assumed"}
    for curve in subject["curves"]:
        own = {renamed.get(name, name): value for name, value in curve.items() if name != "run_ids"}
        yield {"experiment": subject["experiment"], "kind": "curve"} | own


def cautions(curves: Sequence[Record]) -> Iterator[str]:
    if any(curve["seeds"] > 1 for curve in curves):
        yield "Last is the mean of the seeds' last values, and best is the best value of any seed."
    if uneven := [curve for curve in curves if curve["shortest"] < curve["last_step"]]:
        first = uneven[0]
        ends = f"{first['shortest']:,} and {first['last_step']:,}"
        yield f"The seeds differ in length: {first['name']} ends between steps {ends}."
    if repeated := [curve for curve in curves if curve["repeated"]]:
        steps = plural(repeated[0]["repeated"], "step")
        yield f"At {steps}, {repeated[0]['name']} was logged more than once with different values; the last one counts."
    if any(curve["assumed"] for curve in curves):
        yield "A goal with ? is assumed from the name; --metric NAME --direction maximize or minimize changes it."


def title(subject: Record) -> str:
    if subject["over_time"] or all(curve["run_id"] is None for curve in subject["curves"]):
        return "Curves"
    return "Curves of the best trial" if subject["best"] else "Curves of the first trial"


def lines(subject: Record) -> Iterator[str]:
    if not (curves := subject["curves"]):
        return
    columns = {
        "name": [curve["name"] for curve in curves],
        ">seeds": [f"{curve['seeds']:,}" for curve in curves],
        ">points": [f"{curve['points']:,}" for curve in curves],
        ">last step": [f"{curve['last_step']:,}" for curve in curves],
        ">last": [number(curve["last"]) for curve in curves],
        ">95% interval": [interval(curve) for curve in curves],
        ">best": [number(curve["best"]) for curve in curves],
        ">at step": ["" if curve["best_step"] is None else f"{curve['best_step']:,}" for curve in curves],
        "goal": [(curve["direction"] or "")[:3] + "?" * curve["assumed"] for curve in curves],
    }
    if all(curve["seeds"] == 1 for curve in curves):
        del columns[">seeds"], columns[">95% interval"]
    yield title(subject)
    yield from table(list(columns), list(zip(*columns.values(), strict=True))[:_MOST_SHOWN])
    if len(curves) > _MOST_SHOWN:
        yield f"  and {plural(len(curves) - _MOST_SHOWN, 'more curve')}; --metric NAME shows one, and --format csv all"
    yield from (f"  {caution}" for caution in cautions(curves[:_MOST_SHOWN]))
