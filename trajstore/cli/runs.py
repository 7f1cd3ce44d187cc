"""Commands for the list of runs and experiments: `runs` and `tag`."""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trajstore.cli.app import FormatOption, StoreOption, TagOption, app, opened
from trajstore.cli.output import Format, print_records, print_rows, tell
from trajstore.export.text_formats import inert
from trajstore.text.phrases import few_and_more, plural

if TYPE_CHECKING:
    from trajstore.engine import Engine


@app.command()
def runs(
    context: typer.Context,
    patterns: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN]...", help="Names of runs or experiments, prefixes, globs or ids. Default: all."),
    ] = None,
    tag: TagOption = None,
    experiments: Annotated[bool, typer.Option("--experiments", help="One row per experiment instead.")] = False,
    form: FormatOption = Format.table,
    store: StoreOption = None,
) -> None:
    """List the runs, with their counts of trials, episodes or rollouts, best rewards and cache scopes."""
    from trajstore.query.runs import list_runs, select_runs

    with opened(context, store) as engine:
        chosen = select_runs(engine, patterns or (), tag or ())
        names = {run.experiment for run in chosen}
        if experiments:
            return _print_experiments(_experiments(engine, names), form)
        columns, rows = list_runs(engine)
        pooled = _experiments(engine, names) if len(names) < len(chosen) and form is Format.table else []
    ids = {run.run_id for run in chosen}
    rows = [row for row in rows if row["run_id"] in ids]
    if form is Format.table:
        columns = _worth_showing(columns, rows)
    print_records(columns, rows, form)
    if pooled:
        print()
        _print_experiments([row for row in pooled if row["runs"] > 1], form)
    sys.stdout.flush()
    notes = [row["scope_note"] for row in rows if row["scope_note"] and form is Format.table]
    for note in dict.fromkeys(notes):
        tell(f"note: the scope of {plural(notes.count(note), 'run')} is the run alone: {note}")


def _worth_showing(columns: list[str], rows: list[dict[str, Any]]) -> list[str]:
    hidden = {"direction", "scope_note", "source", "objectives"}
    hidden |= set() if any(row["kind"] == "curve" for row in rows) else {"kind"}
    hidden |= {"run_id"} if len({row["run"] for row in rows}) == len(rows) else set()
    hidden |= {"experiment"} if all(row["experiment"] == row["run"] for row in rows) else set()
    hidden |= {name for name in ("state", "tags", "note") if all(row[name] in (None, "{}") for row in rows)}
    if rows and all(row["kind"] in ("episodes", "curve", "rollouts") for row in rows):
        hidden |= {"trials", "failed", "cached", "scope"}
    return [name for name in columns if name not in hidden]


def _experiments(engine: Engine, names: set[str]) -> list[dict[str, Any]]:
    return [row for row in engine.records("FROM experiments ORDER BY experiment") if row["experiment"] in names]


def _print_experiments(rows: list[dict[str, Any]], form: Format) -> None:
    columns = ["experiment", "kind", "runs", "retracted", "seeds", "trials", "failed", "episodes"]
    columns += ["rollouts", "best_reward", "objectives", "tags"]
    if form is Format.table:
        rows = list(map(for_reading, rows))
        columns = [name for name in columns if not rows or any(name in row for row in rows)]
    print_rows(columns, [[row.get(name, "") for name in columns] for row in rows], form)


def for_reading(experiment: dict[str, Any]) -> dict[str, Any]:
    """A row of the view `experiments`, without the fields that are empty or do not apply to its kind."""
    row = experiment | {"objectives": worded(experiment["objectives"] or "[]") or "its runs disagree"}
    del row["seeds" if row["kind"] == "sweep" else "objectives"]
    return {name: value for name, value in row.items() if name == "experiment" or str(value) not in ("None", "0", "{}")}


def worded(objectives: str) -> str:
    """The JSON of a run's objectives, as words."""
    found = json.loads(objectives)
    return ", ".join(f"{one['direction']} {one['name']}{' (assumed)' * one['assumed']}" for one in found)


@app.command()
def tag(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run or an experiment; or a prefix or a glob of runs.")],
    pairs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="The tags to set. experiment=NAME moves the runs there."),
    ] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="KEY", help="A tag to remove. Repeatable.")] = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="The new note; an empty one removes it.")] = None,
    having: TagOption = None,
    store: StoreOption = None,
) -> None:
    """Tag runs, write a note on them, or regroup them into experiments. The view tag_history keeps every change."""
    from trajstore.query.runs import select_runs
    from trajstore.record import tags

    if wrong := [pair for pair in pairs or () if "=" not in pair or not pair.partition("=")[0].strip()]:
        raise typer.BadParameter(f"expected KEY=VALUE, such as driver=570; got {wrong[0]!r}", param_hint="KEY=VALUE")
    changes: dict[str, object] = dict(pair.partition("=")[::2] for pair in pairs or ())
    if both := changes.keys() & set(remove or ()):
        raise typer.BadParameter(f"{min(both)} is both set and removed", param_hint="--remove")
    if not (changes or remove or note is not None):
        raise typer.BadParameter("give KEY=VALUE, --remove KEY or --note TEXT; `trajstore runs RUN` shows the tags")
    with opened(context, store) as engine:
        chosen = select_runs(engine, [run], having or ())
        for key in remove or ():
            select_runs(engine, [run], [*(having or ()), key])  # It raises if the key is misspelt.
        tags.tag(engine, [found.run_id for found in chosen], changes | dict.fromkeys(remove or ()), note)
    names = few_and_more([found.run for found in chosen], 3)
    print(inert(f"tagged {plural(len(chosen), 'run')}: {names}"))
