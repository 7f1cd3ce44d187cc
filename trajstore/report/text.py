"""Reports and comparisons as lines for a terminal."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from trajstore.export.text_formats import inert
from trajstore.report import agents, episode_text, rollouts, wording
from trajstore.report.layout import apart, heading, table
from trajstore.report.model import METHODS
from trajstore.report.question import Record
from trajstore.report.wording import fixed, number, settings

_CORNERS = 6
_PARAMETERS = 12
_BAR = 10


def report_lines(report: Record) -> Iterator[str]:
    runs = report["runs"]
    return apart(
        [
            *(_run_lines(run, report["conditions"]) for run in runs),
            _all_runs(runs),
            *map(episode_text.lines, report["experiments"]),
            *map(rollouts.lines, report["buffers"]),
        ]
    )


def _run_lines(run: Record, conditions: Sequence[str]) -> Iterator[str]:
    yield from heading(run["run"] + (f"  ({run['run_id']})" if run["name_is_shared"] else ""))
    yield from map(inert, apart([_facts(run, conditions), *(section(run) for section in SECTIONS)]))


def _all_runs(runs: Sequence[Record]) -> Iterator[str]:
    if len(runs) > 1:
        yield f"All {len(runs):,} runs"
        yield from table([">trials", ">failed", ">best", ">step", ">saved", "run"], map(_overview, runs))


def _overview(run: Record) -> list[str]:
    best = run["best"] or {}
    figures = [f"{run['trials']:,}", f"{run['counts']['failed']:,}", number(best.get("value"))]
    return [*figures, fixed(best.get("step"), "{}"), wording.duration(run["savings"]["saved_time_sec"]), run["run"]]


def _tried(trial: Record) -> str:
    return settings(trial["action"]) + (f"  [{settings(trial['env_params'])}]" if trial["env_params"] else "")


def _facts(run: Record, conditions: Sequence[str]) -> Iterator[str]:
    facts = [("Trials", f"{run['trials']:,}: {wording.counts(run)}")]
    if conditions:
        facts.append(("Where", " and ".join(conditions)))
    if best := run["best"]:
        facts.append(("Best", f"{run['metric']} {number(best['value'])} at step {best['step']} ({run['direction']})"))
        facts.append(("Configuration", _tried(best)))
        if best["metrics"]:
            facts.append(("Metrics", settings(best["metrics"])))
        corners = [f"{number(corner['value'])} (step {corner['step']})" for corner in run["best_so_far"]]
        if len(corners) > _CORNERS:
            corners[1 : 2 - _CORNERS] = [f"{run['improvements'] - _CORNERS + 1:,} more"]
        facts.append(("Best so far", " -> ".join(corners)))
    return (f"{label:<13}  {text}" for label, text in facts + wording.savings(run))


def _top(run: Record) -> Iterator[str]:
    if len(run["top"]) > 1:
        yield f"Top {len(run['top'])} trials"
        rows = ([str(row["rank"]), str(row["step"]), number(row["value"]), _tried(row)] for row in run["top"])
        yield from table([">#", ">step", f">{run['metric']}", "configuration"], rows)


def _configurations(run: Record) -> Iterator[str]:
    if not run["has_repeats"]:
        if run["configurations"]:
            yield "No configuration was measured twice, so there are no confidence intervals."
        return
    yield f"Top {len(run['configurations'])} of {run['configuration_count']:,} configurations"
    rows = (
        [
            *(f"{row[name]:,}" for name in ("rank", "samples", "failures")),
            *(number(row[name]) for name in ("mean", "stddev")),
            wording.UNKNOWN if row["ci_low"] is None else f"{number(row['ci_low'])} to {number(row['ci_high'])}",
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
        shown = f", {len(pareto['front']):,} shown" if len(pareto["front"]) < pareto["size"] else ""
        yield f"Pareto front ({pareto['size']:,} of {run['trials']:,} trials{shown})"
        names = [f">{goal['name']} ({goal['direction'][:3]})" for goal in pareto["objectives"]]
        rows = ([str(row["step"]), *map(number, row["objectives"]), _tried(row)] for row in pareto["front"])
        yield from table([">step", *names, "configuration"], rows)


def _notes(run: Record) -> Iterator[str]:
    yield from (f"Note: {note}" for note in run["notes"])
    yield from (f"Missing: {note}" for note in run.get("missing", ()))


SECTIONS: tuple[Callable[[Record], Iterator[str]], ...] = (
    _top,
    _configurations,
    _parameters,
    _pareto,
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
    return map(inert, apart(_pair(comparison, run) for run in comparison["runs"]))


def _pair(comparison: Record, run: Record) -> Iterator[str]:
    for label, side in (("A", comparison["baseline"]), ("B", run)):
        best = side["best"]
        yield f"{label}  {side['run']}"
        yield (
            f"   best {number(best['value'])} at step {best['step']}: {_tried(best)}" if best else "   no ranked trial"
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
    sides = [
        "-" if not trial[f"{side}_trials"] else "no result" if trial[side] is None else number(trial[side])
        for side in ("first", "second")
    ]
    changes = [(trial["change"], "{:+.4g}"), (trial["relative_change"], "{:+.1%}")]
    return [*sides, *("" if value is None else form.format(value) for value, form in changes), _tried(trial)]
