"""The report as plain data, which is also its JSON: the chosen runs, and an entry for each experiment."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trajstore.engine import Engine
from trajstore.report import agents, curves, episodes, rollouts, selection, sweeps
from trajstore.report.draft import Draft
from trajstore.report.question import Question, Record, check_names
from trajstore.report.selection import grouped, of_kind, together

_OF_BUFFERS = ("run", "run_id", "kind", "retracted")
_HIDDEN = {"episodes", "curve"}  # The kinds of runs that have no entry of their own when they are retracted.


def build(
    engine: Engine,
    question: Question,
    *,
    sampling: bool = False,
    every_run: bool = True,
    sections: Sequence[sweeps.Section] = sweeps.SECTIONS,
    rollout_steps: bool = True,
) -> Record:
    """Build the report.

    A run that is covered by its experiment's entry has `in_experiment` set, and is listed only with `every_run`.
    Without `rollout_steps`, buffers lack `by_step`.
    """
    chosen = [run for group in selection.groups(engine, question.runs, question.tags) for run in group]
    if chosen:
        check_names(engine, chosen, question)
    pools = grouped((run for run in of_kind(chosen, "sweep") if run["pooled"]), "experiment")
    pooled = [together(runs, "sweep") for runs in pools.values() if selection.needs_pooling(runs)]
    Draft(engine, question, pooled).add_directions()
    runs = [run for run in _runs(chosen, pooled) if every_run or not run["in_experiment"]]
    Draft(engine, question, runs).add_directions()
    draft = Draft(engine, question, runs + pooled, sampling)
    for section in sections:
        section(draft)
    members = grouped(chosen, "experiment")
    # An experiment that is wholly retracted is shown only if it was asked for.
    live = {name: selection.live(own) or (own if question.runs else []) for name, own in members.items()}
    others = list(_without_trials(engine, question, members, live))
    for entry in (*pooled, *others):
        entry["retracted_runs"] = [run["run"] for run in members[entry["experiment"]] if run["retracted"]]
    agents.add(engine, [*runs, *pooled, *others])
    sweeping = [subject for subject in (*pooled, *runs) if not subject.get("in_experiment")]
    for subject in (*runs, *pooled, *others):
        subject["curves"] = []
    curves.add(engine, question, live, others, sweeping)
    buffers = [{name: run[name] for name in _OF_BUFFERS} for run in _unique(of_kind(chosen, "rollouts"))]
    whole = {subject["experiment"] for subject in pooled}
    single = [
        run | {"runs": [run["run"]], "run_ids": [run["run_id"]]}
        for run in _whole_experiments(engine, runs, pools)
        if run["experiment"] not in whole
    ]
    return {
        "metric": question.metric,
        "conditions": list(question.conditions),
        "methods": sweeps.METHODS,
        "runs": runs,
        "experiments": [
            *of_kind(others, "episodes"),
            *sorted(pooled + single, key=lambda entry: entry["experiment"]),
            *(entry for entry in others if entry["kind"] != "episodes" and not _is_shown_elsewhere(entry, sweeping)),
        ],
        "buffers": rollouts.buffers(engine, buffers, with_steps=rollout_steps),
        "retracted_experiments": sorted(
            name for name, own in members.items() if not live[name] and {run["kind"] for run in own} <= _HIDDEN
        ),
    }


def _unique(runs: Sequence[Record]) -> list[Record]:
    return list({run["run_id"]: run for run in runs}.values())


def _runs(chosen: Sequence[Record], pooled: Sequence[Record]) -> Iterator[Record]:
    """The runs that have rows in the view trials. An experiment without a direction does not cover its runs."""
    covered = {run_id for subject in pooled if subject["direction"] for run_id in subject["run_ids"]}
    covered -= {run["run_id"] for run in chosen if not run["pooled"]}
    for run in _unique(chosen):
        if run["kind"] == "sweep" or (run["kind"] == "curve" and selection.is_over_time(run)):
            yield selection.alone(run) | {"in_experiment": run["run_id"] in covered or run["kind"] == "curve"}


def _whole_experiments(engine: Engine, runs: Sequence[Record], pools: dict[str, list[Record]]) -> list[Record]:
    """The sweeps that hold all the trials of their experiment, or all of those that the tags select."""
    query = "SELECT experiment FROM runs WHERE kind = 'sweep' GROUP BY experiment HAVING count(*) = 1"
    lone = {name for (name,) in engine.rows(query)} if any(run["experiment"] not in pools for run in runs) else set()
    asked = {run["run_id"] for members in pools.values() for run in members}
    return [
        run
        for run in of_kind(runs, "sweep")
        if not run["over_time"] and (run["run_id"] in asked or run["experiment"] in lone)
    ]


def _without_trials(
    engine: Engine, question: Question, chosen: dict[str, list[Record]], live: dict[str, list[Record]]
) -> Iterator[Record]:
    """An entry for each experiment's episodes or, failing that, its rollouts or, failing that, its curves."""
    figures = episodes.experiments(engine, [run for runs in chosen.values() for run in of_kind(runs, "episodes")])
    for name, runs in sorted(live.items()):
        for kind in ("episodes", "rollouts", "curve"):
            if members := of_kind(runs, kind):
                found = figures.get(name, {})
                if found and kind != "episodes":  # All its runs of episodes are retracted.
                    found = {"retracted_episodes": found["retracted_episodes"]}
                yield sweeps.blank(question) | together(members, kind) | found
                break


def _is_shown_elsewhere(entry: Record, sweeping: Sequence[Record]) -> bool:
    """The curves that were logged beside a sweep are part of the sweep's entry."""
    return (
        entry["kind"] == "curve"
        and not entry["curves"]
        and any(subject["experiment"] == entry["experiment"] for subject in sweeping)
    )


def shown_sweeps(report: Record) -> list[Record]:
    """The entries of pooled experiments, and the runs that none of those entries covers."""
    pooled = [entry for entry in of_kind(report["experiments"], "sweep") if entry["run_id"] is None]
    runs = [run for run in report["runs"] if not run["in_experiment"]]
    return sorted(pooled + runs, key=lambda subject: subject["run"]) if pooled else runs


def records(report: Record) -> list[Record]:
    """Each run, experiment and buffer once."""
    added = [entry for entry in report["experiments"] if entry["run_id"] is None]
    return [
        *report["runs"],
        *(entry for entry in added if entry["kind"] != "rollouts" or entry["curves"]),
        *report["buffers"],
    ]


def rows(report: Record) -> Iterator[Record]:
    """The report as flat rows: one for each sweep, experiment of episodes and buffer, and then one for each curve."""
    added = [entry for entry in report["experiments"] if entry["run_id"] is None]
    yield from map(sweeps.summary, report["runs"] + of_kind(added, "sweep"))
    yield from map(episodes.summary, of_kind(added, "episodes"))
    for buffer in report["buffers"]:
        # The column `retracted` of these rows is a count of trials.
        yield {name: value for name, value in buffer.items() if not isinstance(value, list) and name != "retracted"}
    for subject in report["runs"] + added:
        yield from curves.rows(subject)
