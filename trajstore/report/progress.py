"""Compares trainings by their returns or by a curve, over seeds, at a point that every seed has reached."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, NotFoundError
from trajstore.query.runs import suggestion
from trajstore.report import curves, intervals, notes, selection
from trajstore.report.layout import table
from trajstore.report.question import Question, Record, ids
from trajstore.report.wording import interval, labels, number
from trajstore.text.phrases import plural

RETURN = "return"
_PARTS = 4  # The sides are also compared at this many evenly spaced points, up to the final one.
_RESULTS = "FROM seed_results($runs, metric := $curve::VARCHAR, axis := $by, marks := $marks::BIGINT[])"
_NAMES = "SELECT DISTINCT run_id, name FROM curves SEMI JOIN internal.chosen_runs(?) USING (run_id) WHERE trial IS NULL"
_RETRACTED = "SELECT run_id, count(*) FROM episodes WHERE retracted AND list_contains(?::VARCHAR[], run_id) GROUP BY 1"
_GOALS = """
    SELECT DISTINCT own.direction, own.assumed
    FROM (SELECT internal.goal($curve, objectives, run_direction) AS own FROM internal.chosen_runs($runs))
    ORDER BY own.assumed
"""


def compare(
    engine: Engine, question: Question, sides: Mapping[str, Sequence[Record]], by: str, at: int | None
) -> Record:
    if question.conditions:
        raise InvalidValueError("--where selects trials, and these runs have episodes or curves; --tag selects runs")
    live = {name: selection.live(runs) for name, runs in sides.items()}
    for name, runs in live.items():
        if not runs:
            raise NotFoundError(f"{name!r} is retracted, so it has nothing to compare")
    curve, remarks = _curve(engine, question, live)
    if curve is not None and by != "steps":
        raise InvalidValueError(f"--by {by} is for returns; the curve {curve!r} is compared by its steps")
    direction, assumed = _goal(engine, question, curve, next(iter(live.values())))
    if assumed:
        remarks.append(notes.assumption(str(curve), direction))

    ends = _results(engine, live, {"curve": curve, "by": by, "marks": [None]})
    for name, seeds in ends.items():
        if not seeds:
            raise NotFoundError(f"{name!r} has no finished episode with a finite reward that is not retracted")
    lengths = [seed["length"] for seeds in ends.values() for seed in seeds]
    final = min(lengths) if at is None else at
    marks = sorted({-(-final * part // _PARTS) for part in range(1, _PARTS + 1)})
    reached = _results(engine, live, {"curve": curve, "by": by, "marks": marks})
    baseline, *others = (
        _side(name, sides[name], "episodes" if curve is None else "curve", ends[name], reached[name], marks)
        for name in live
    )
    retracted = dict(engine.rows(_RETRACTED, [_run_ids(sides)]))
    for side in (baseline, *others):
        side["retracted_episodes"] = sum(retracted.get(run["run_id"], 0) for run in sides[side["run"]])
    for side in others:
        side["difference"] = intervals.difference(baseline["values"], side["values"])
        side["verdict"] = _verdict(side["difference"], direction)
        side["notes"] = [*remarks, *_cautions(baseline, by), *_cautions(side, by)]
        if at is None and max(lengths) > final:
            side["notes"].append(
                f"The seeds end after {final:,} to {max(lengths):,} {by}, so all are compared at {final:,}; "
                "--at N compares those that reach N."
            )
    return {
        "kind": baseline["kind"],
        "metric": RETURN if curve is None else curve,
        "direction": direction,
        "direction_assumed": assumed,
        "conditions": [],
        "by": by,
        "at": final,
        "baseline": baseline,
        "runs": others,
    }


def _run_ids(sides: Mapping[str, Sequence[Record]]) -> list[str]:
    return [run["run_id"] for runs in sides.values() for run in runs]


def _results(engine: Engine, sides: Mapping[str, Sequence[Record]], parameters: Record) -> dict[str, list[Record]]:
    """The seeds of each side. One query serves all, unless some sides are parts of one experiment."""
    owners = {runs[0]["experiment"]: name for name, runs in sides.items()}
    if len(owners) < len(sides):
        return {name: engine.records(_RESULTS, parameters | {"runs": ids(runs)}) for name, runs in sides.items()}
    rows = engine.records(_RESULTS, parameters | {"runs": ",".join(_run_ids(sides))})
    return {name: [row for row in rows if row["experiment"] == experiment] for experiment, name in owners.items()}


def curve_names(engine: Engine, sides: Mapping[str, Sequence[Record]]) -> dict[str, set[str]]:
    """The curves that each side has."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for run_id, curve in engine.rows(_NAMES, [",".join(_run_ids(sides))]):
        found[run_id].add(curve)
    return {name: {curve for run in runs for curve in found[run["run_id"]]} for name, runs in sides.items()}


def _curve(engine: Engine, question: Question, sides: Mapping[str, Sequence[Record]]) -> tuple[str | None, list[str]]:
    """The curve to compare, or None for the returns of episodes, with a remark if it was not asked for."""
    asked = question.metric
    has_episodes = {name: bool(selection.of_kind(runs, "episodes")) for name, runs in sides.items()}
    if asked in ("reward", RETURN) and all(has_episodes.values()):
        return None, []
    names = curve_names(engine, sides)
    common = set.intersection(*names.values())
    if asked in common:
        return asked, []
    if asked != "reward":
        lacking = next(name for name in names if asked not in names[name])
        listed = ", ".join(sorted(names[lacking])[:20]) or "none"
        raise NotFoundError(
            f"{lacking!r} has no curve named {asked!r}{suggestion(asked, names[lacking])}\nIt has: {listed}"
        )
    if not common:
        found = "; ".join(
            f"{name!r} has "
            + ("episodes" if has_episodes[name] else f"the curves {', '.join(sorted(own)[:5]) or '(none)'}")
            for name, own in names.items()
        )
        raise InvalidValueError(
            f"these cannot be compared, as they have neither episodes nor a curve in common: {found}"
        )
    objective = next(iter(sides.values()))[0]["objectives"][0]["name"]
    chosen, *rest = curves.in_order(common, objective)
    return chosen, [f"--metric NAME compares another of the {len(common):,} curves that they share."] * bool(rest)


def _goal(engine: Engine, question: Question, curve: str | None, runs: Sequence[Record]) -> tuple[str, bool]:
    """The baseline's direction, and whether it is assumed."""
    if question.direction or curve is None:
        return question.direction or "maximize", False
    goals = engine.rows(_GOALS, {"curve": curve, "runs": ids(runs)})
    if len(goals) > 1 and goals[0][1] == goals[1][1]:
        raise InvalidValueError(f"the baseline's runs disagree on which way {curve} is better; give --direction")
    return goals[0][0], goals[0][1]


def _side(
    name: str, runs: Sequence[Record], kind: str, ends: list[Record], reached: list[Record], marks: Sequence[int]
) -> Record:
    """`values` has the final value of each seed that has one, and `final` their mean."""
    values = {
        mark: [row["value"] for row in reached if row["mark"] == mark and row["value"] is not None] for mark in marks
    }
    live = selection.live(runs)
    entry = selection.together([run for run in live if run["kind"] == kind] or live, kind)
    return {
        **{key: entry[key] for key in ("experiment", "kind", "runs", "run_ids", "tags", "note")},
        "run": name,
        "run_id": entry["run_ids"][0] if len(entry["run_ids"]) == 1 else None,
        "retracted_runs": [run["run"] for run in runs if run["retracted"]],
        "seeds": len(values[marks[-1]]),
        "values": values[marks[-1]],
        "final": intervals.mean(values[marks[-1]]),
        "on_the_way": [{"at": mark, "seeds": len(found), **intervals.mean(found)} for mark, found in values.items()],
        "at_own_end": intervals.mean([seed["value"] for seed in ends if seed["value"] is not None]),
        "ends": [{key: seed[key] for key in ("run", "seed", "length", "value")} for seed in ends],
    }


def _verdict(difference: Record, direction: str) -> str:
    """A gain or a regression needs an interval that excludes 0, and so at least two seeds on each side."""
    if difference["value"] is None:
        return "no_result"
    if difference["ci_low"] is None or difference["ci_low"] <= 0 <= difference["ci_high"]:
        return "undecided"
    return "gain" if (difference["value"] > 0) == (direction == "maximize") else "regression"


def _cautions(side: Record, by: str) -> Iterator[str]:
    if lacking := len(side["ends"]) - side["seeds"]:
        where = f"{side['on_the_way'][-1]['at']:,} {by}"
        yield f"{side['run']} is without {plural(lacking, 'seed')} with no value at {where}; --at N compares elsewhere."
    if side["seeds"] == 1:
        yield f"{side['run']} has one seed, so its spread is unknown, and the difference may be chance."
    elif side["seeds"] and side["final"]["ci_low"] is None:
        yield f"{side['run']} has a seed whose value is not finite, so it has no interval."


def rows(comparison: Record) -> Iterator[Record]:
    """One flat row for each side that is compared with the baseline."""
    baseline = comparison["baseline"]
    for side in comparison["runs"]:
        row = {"first_run": baseline["run"], "second_run": side["run"], "verdict": side["verdict"]}
        for name, found in (("first", baseline["final"]), ("second", side["final"]), ("change", side["difference"])):
            row |= {name: found["value"], f"{name}_ci_low": found["ci_low"], f"{name}_ci_high": found["ci_high"]}
        row |= {"first_seeds": baseline["seeds"], "second_seeds": side["seeds"]}
        yield row | {name: comparison[name] for name in ("metric", "direction", "by", "at")}


def lines(comparison: Record, side: Record) -> Iterator[str]:
    baseline, by, metric = comparison["baseline"], comparison["by"], comparison["metric"]
    unit = "env steps" if (by, comparison["kind"]) == ("steps", "episodes") else by
    for label, one in (("A", baseline), ("B", side)):
        yield f"{label}  {one['run']}"
        yield from (f"   {name.lower()}: {text}" for name, text in labels(one))
    yield ""
    yield f"Final {metric} ({comparison['direction']}) after {comparison['at']:,} {unit}"
    finals = [("A", f"{baseline['seeds']:,}", baseline["final"]), ("B", f"{side['seeds']:,}", side["final"])]
    cells = [
        [name, seeds, number(found["value"]), interval(found)]
        for name, seeds, found in (*finals, ("B - A", "", side["difference"]))
    ]
    width = 4 if any(found["ci_low"] is not None for _, _, found in finals) else 3
    yield from table(["", ">seeds", ">mean", ">95% interval"][:width], [row[:width] for row in cells])
    yield _conclusion(side)
    way = [
        [f"{ours['at']:,}", number(ours["value"]), number(theirs["value"])]
        for ours, theirs in zip(baseline["on_the_way"], side["on_the_way"], strict=True)
    ]
    if any(seed["length"] != comparison["at"] for one in (baseline, side) for seed in one["ends"]):
        way.append(["own end", *(number(one["at_own_end"]["value"]) for one in (baseline, side))])
    yield ""
    yield from table([f">{unit}", ">A", ">B"], way)
    if comparison["kind"] == "episodes":
        yield f"  A seed's return is its mean over the episodes in the last tenth of its {unit} so far."
    yield from (f"Note: {note}" for note in side["notes"])


def _conclusion(side: Record) -> str:
    if side["verdict"] == "undecided" and side["difference"]["ci_low"] is None:
        return "No verdict: that needs at least two seeds with finite values on each side."
    return {
        "gain": "B is better than A: the interval of the difference excludes 0.",
        "regression": "B is worse than A: the interval of the difference excludes 0.",
        "undecided": "No verdict: the interval of the difference includes 0.",
        "no_result": "No verdict: a side has no value there.",
    }[side["verdict"]]
