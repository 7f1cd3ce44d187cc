"""Reports and comparisons as lines for a terminal."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from trajstore.export.text_formats import inert
from trajstore.report import agents, curves, episode_text, model, progress, rollouts, wording
from trajstore.report.layout import apart, evenly, heading, labelled, table
from trajstore.report.question import Record
from trajstore.report.selection import of_kind
from trajstore.report.sweeps import METHODS, MOST_POINTS
from trajstore.report.wording import fixed, number, settings

_CORNERS = 6
_PARAMETERS = 12
_BAR = 10
_LONG_CONFIGURATION = 80
_LONGEST_METRICS = 2000


def report_lines(report: Record) -> Iterator[str]:
    runs, experiments = model.shown_sweeps(report), report["experiments"]
    return apart(
        [
            *(_run_lines(run, report["conditions"]) for run in runs),
            _all_runs(runs),
            *map(episode_text.lines, of_kind(experiments, "episodes")),
            *map(_curve_lines, of_kind(experiments, "curve")),
            *(_curve_lines(entry) for entry in of_kind(experiments, "rollouts") if entry["curves"]),
            *map(rollouts.lines, report["buffers"]),
            _left_out(report["retracted_experiments"]),
        ]
    )


def _left_out(experiments: Sequence[str]) -> Iterator[str]:
    if experiments:
        yield inert(f"Retracted experiments, left out: {wording.members(experiments)}")


def _run_lines(run: Record, conditions: Sequence[str]) -> Iterator[str]:
    yield from heading(run["run"] + (f"  ({run['run_id']})" if run["name_is_shared"] else ""))
    yield from map(inert, apart([_facts(run, conditions), *(section(run) for section in SECTIONS)]))


def _curve_lines(entry: Record) -> Iterator[str]:
    facts = [] if entry["runs"] == [entry["experiment"]] else [("Runs", wording.members(entry["runs"]))]
    facts += wording.labels(entry)
    empty = "It has no values yet." if entry["metric"] == "reward" else f"It has no curve named {entry['metric']}."
    empty = "Its values are retracted." if entry["retracted"] else empty
    yield from heading(entry["experiment"])
    yield from map(inert, apart([labelled(facts), list(curves.lines(entry)) or [empty], agents.lines(entry)]))


def _all_runs(runs: Sequence[Record]) -> Iterator[str]:
    if len(runs) > 1:
        yield f"All {len(runs):,} {'runs' if all(run['run_id'] for run in runs) else 'sweeps'}"
        yield from table([">trials", ">failed", ">best", ">step", ">saved", "run"], map(_overview, runs))


def _overview(run: Record) -> list[str]:
    best = run["best"] or {}
    figures = [f"{run['trials']:,}", f"{run['counts']['failed']:,}", number(best.get("value"))]
    return [*figures, fixed(best.get("step"), "{}"), wording.duration(run["savings"]["saved_time_sec"]), run["run"]]


def _tried(trial: Record) -> str:
    return settings(trial["action"]) + (f"  [{settings(trial['env_params'])}]" if trial["env_params"] else "")


def _facts(run: Record, conditions: Sequence[str]) -> Iterator[str]:
    facts = [("Stages" if run["over_time"] else "Trials", f"{run['trials']:,}: {wording.counts(run)}")]
    if run["run_id"] is None and not run["runs_are_trials"]:
        facts.insert(0, ("Runs", wording.members(run["runs"])))
    facts += wording.labels(run)
    if (goals := run["objectives"]) and (goals[1:] or goals[0]["name"] != "reward"):
        named = ", ".join(f"{goal['name']} ({goal['direction']})" for goal in goals)
        facts.append(("Objectives", f"{named}; the first is the reward") if goals[1:] else ("Reward", named))
    if conditions:
        facts.append(("Where", " and ".join(conditions)))
    if best := run["best"]:
        shown = wording.telling(trial["value"] for trial in (*run["top"], *run["best_so_far"]))
        facts.append(("Best", f"{run['metric']} {shown(best['value'])} {_place(run, best)} ({run['direction']})"))
        facts.append(("Configuration", _tried(best)))
        if best["metrics"]:
            facts.append(("Metrics", wording.shortened(settings(best["metrics"]), _LONGEST_METRICS)))
        corners = [f"{shown(corner['value'])} ({_turn(run, corner)})" for corner in run["best_so_far"]]
        if len(corners) > _CORNERS:
            corners[1 : 2 - _CORNERS] = [f"{run['improvements'] - _CORNERS + 1:,} more"]
        facts.append(("Best so far", " -> ".join(corners)))
    return labelled(facts + wording.savings(run))


def _place(run: Record, trial: Record) -> str:
    if "run" not in trial:
        return f"at step {trial['step']}"
    return f"in {trial['run']}" if run["runs_are_trials"] else f"at step {trial['step']} of {trial['run']}"


def _turn(run: Record, trial: Record) -> str:
    if "run" not in trial:
        return f"step {trial['step']}"
    if run["runs_are_trials"]:
        return f"trial {run['run_ids'].index(trial['run_id']) + 1}"
    return f"{trial['run']}, step {trial['step']}"


def _trials(columns: Sequence[str], trials: Sequence[Record], cells: Callable[[Record], list[str]]) -> Iterator[str]:
    """A table that ends with each trial's configuration and, in an experiment, its run.

    An experiment's long configurations are cut down to the parameters in which these trials differ.
    """
    named = ["run"] if trials and "run" in trials[0] else []
    title = "configuration"
    if named and trials[1:] and max(len(_tried(trial)) for trial in trials) > _LONG_CONFIGURATION:
        pairs = [{settings({name: value}): (name, value) for name, value in one["action"].items()} for one in trials]
        common = set(pairs[0]).intersection(*pairs)
        actions = [dict(pair for text, pair in own.items() if text not in common) for own in pairs]
        trials = [trial | {"action": action} for trial, action in zip(trials, actions, strict=True)]
        title = "where they differ"
    rows = ([*cells(trial), _tried(trial), *(trial[name] for name in named)] for trial in trials)
    return table([*columns, title, *named], rows)


def _top(run: Record) -> Iterator[str]:
    if len(run["top"]) > 1 and not run["over_time"]:
        yield f"Top {len(run['top'])} trials"
        columns = [">#", ">step", f">{run['metric']}"]
        shown = wording.telling(trial["value"] for trial in run["top"])
        yield from _trials(columns, run["top"], lambda row: [str(row["rank"]), str(row["step"]), shown(row["value"])])


def _failures(run: Record) -> Iterator[str]:
    if failures := run["failures"]:
        total = run["counts"]["failed"]
        yield "Failed trials" + (f" ({len(failures):,} of {total:,})" if total > len(failures) else "")
        for trial in failures:
            yield f"  {_place(run, trial).split(' ', 1)[1]}: {_tried(trial)}"
            yield f"    {wording.cause(trial['error'])}"


def _configurations(run: Record) -> Iterator[str]:
    if not run["has_repeats"]:
        if run["configurations"]:
            yield "No configuration was measured twice, so there are no confidence intervals."
        return
    yield f"Top {len(run['configurations'])} of {run['configuration_count']:,} configurations"
    shown = wording.telling(row["mean"] for row in run["configurations"])
    rows = (
        [
            *(f"{row[name]:,}" for name in ("rank", "samples", "failures")),
            shown(row["mean"]),
            number(row["stddev"]),
            wording.interval(row),
            settings(row["action"]),
        ]
        for row in run["configurations"]
    )
    yield from table([">#", ">n", ">failed", ">mean", ">stddev", ">95% interval", "configuration"], rows)
    yield f"  Method: {METHODS['configurations']}."


def _parameters(run: Record) -> Iterator[str]:
    if not run["importance"]:
        return
    rows = []
    for parameter in run["importance"][:_PARAMETERS]:
        levels = sorted(
            wording.levels_of(run, parameter), key=lambda level: level["mean"], reverse=run["direction"] == "maximize"
        )
        ends = [f"{level['level']} ({level['effect']:+.3g})" for level in levels[:1] + levels[-1:]] or ["", ""]
        share = parameter["importance"]
        rows.append([wording.parameter(parameter), fixed(share, "{:.0%}"), "#" * round(_BAR * (share or 0)), *ends])
    yield (
        f"Parameters ({len(rows)} of {len(run['importance'])})" if len(run["importance"]) > len(rows) else "Parameters"
    )
    yield from table(["name", ">importance", "", "best level (effect)", "worst level (effect)"], rows)
    yield f"  Importance: {METHODS['importance']}."
    yield f"  Effect: {METHODS['effects']}."


def _pareto(run: Record) -> Iterator[str]:
    if pareto := run["pareto"]:
        front = evenly(pareto["front"], MOST_POINTS) if pareto["front"] else []
        shown = f", {len(front):,} shown" if len(front) < pareto["size"] else ""
        yield f"Pareto front ({pareto['size']:,} of {run['trials']:,} trials{shown})"
        names = [f">{goal['name']} ({goal['direction'][:3]})" for goal in pareto["objectives"]]
        exact = wording.telling(value for row in front for value in row["objectives"])
        yield from _trials([">step", *names], front, lambda row: [str(row["step"]), *map(exact, row["objectives"])])


def _notes(run: Record) -> Iterator[str]:
    yield from (f"Note: {note}" for note in run["notes"])
    yield from (f"Missing: {note}" for note in run.get("missing", ()))


SECTIONS: tuple[Callable[[Record], Iterator[str]], ...] = (
    _top,
    _failures,
    _configurations,
    _parameters,
    _pareto,
    curves.lines,
    agents.lines,
    _notes,
)

_VERDICT_TITLES = {
    "gain": "Gains",
    "regression": "Regressions",
    "same": "Unchanged",
    "only_first": "Only in A",
    "only_second": "Only in B",
    "no_result": "No result in either",
}


def comparison_lines(comparison: Record) -> Iterator[str]:
    pair = _pair if comparison["kind"] == "sweep" else progress.lines
    return map(inert, apart(pair(comparison, run) for run in comparison["runs"]))


def _pair(comparison: Record, run: Record) -> Iterator[str]:
    for label, side in (("A", comparison["baseline"]), ("B", run)):
        best = side["best"]
        yield f"{label}  {side['run']}"
        yield from (f"   {name.lower()}: {text}" for name, text in wording.labels(side))
        yield (
            f"   best {number(best['value'])} {_place(side, best)}: {_tried(best)}" if best else "   no ranked trial"
        )
    where = "".join(f", {condition}" for condition in comparison["conditions"])
    counts = ", ".join(f"{_VERDICT_TITLES[verdict]} {count:,}" for verdict, count in run["counts"].items() if count)
    yield f"B against A by {comparison['metric']} ({comparison['direction']}{where}): {counts or 'no trials'}"
    for verdict, title in _VERDICT_TITLES.items():
        trials = [trial for trial in run["trials"] if trial["verdict"] == verdict]
        if trials and verdict != "same":
            total = run["counts"][verdict]
            yield ""
            yield title + (f" ({len(trials):,} of {total:,}; --top shows more)" if total > len(trials) else "")
            yield from table([">A", ">B", ">change", ">%", "configuration"], map(_difference, trials))
    yield from _notes(run)


def _difference(trial: Record) -> list[str]:
    shown = wording.telling([trial["first"], trial["second"]])
    sides = [
        "-" if not trial[f"{side}_trials"] else "no result" if trial[side] is None else shown(trial[side])
        for side in ("first", "second")
    ]
    changes = [(trial["change"], "{:+.4g}"), (trial["relative_change"], "{:+.1%}")]
    return [*sides, *("" if value is None else form.format(value) for value, form in changes), _tried(trial)]
