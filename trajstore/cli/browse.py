"""Commands that read: `sql` and `show`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trajstore.cli.app import FormatOption, StoreOption, TagOption, app, opened
from trajstore.cli.output import (
    SHOWN_ROWS,
    Format,
    filled_columns,
    print_record,
    print_records,
    print_result,
    print_rows,
    rounded,
    row_limit,
    tell_rest,
)
from trajstore.cli.runs import for_reading, worded
from trajstore.errors import NotFoundError

if TYPE_CHECKING:
    from trajstore.engine import Engine
    from trajstore.query.runs import Run


@app.command()
def sql(
    context: typer.Context,
    query: Annotated[str, typer.Argument(metavar="QUERY", help="DuckDB SQL, or - to read it from standard input.")],
    form: FormatOption = Format.table,
    store: StoreOption = None,
) -> None:
    """Run a query over the views, after catching up with the log."""
    text = sys.stdin.read() if query == "-" else query
    if not text.strip(" \t\r\n;"):
        raise typer.BadParameter("the query is empty; try 'show tables'", param_hint="QUERY")
    with opened(context, store) as engine:
        print_result(engine.sql(text), form)


@app.command()
def show(
    context: typer.Context,
    run: Annotated[
        str,
        typer.Argument(
            metavar="RUN",
            help="A run's name, a unique part of it, or its id; an experiment; an episode's id; a rollout's uid.",
        ),
    ],
    limit: Annotated[
        int | None,
        typer.Option(min=0, help=f"At most this many rows. Default: {SHOWN_ROWS} in a table, else all."),
    ] = None,
    within: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="Take the argument for a uid, and seek it in this run.")
    ] = None,
    messages: Annotated[
        bool, typer.Option("--messages", help="Print an agent's episode as a conversation, with nothing shortened.")
    ] = False,
    tag: TagOption = None,
    form: FormatOption = Format.table,
    store: StoreOption = None,
) -> None:
    """Show a run with its trials, episodes, rollouts or curves, an experiment, an episode or a conversation."""
    from trajstore.cli import timeline, transcript
    from trajstore.query import conversations
    from trajstore.query.database import sql_file
    from trajstore.query.episodes import find_episode, only_episode
    from trajstore.query.runs import UNTYPED_TRIALS, beside_its_curves, only_run, select_runs

    shown = row_limit(limit, form)  # It is for lists. A conversation is printed whole unless --limit is given.

    def show_episode(engine: Engine, episode_id: str) -> None:
        if messages:
            transcript.show_episode(engine, episode_id, limit, form)
        else:
            timeline.show_episode(engine, episode_id, shown, form)

    with opened(context, store) as engine:
        if rollout := conversations.named_exactly(engine, run, within, tag or ()):
            return transcript.show_rollout(engine, rollout, limit, form)
        is_run = False
        try:
            found = select_runs(engine, [run], tag or ())
            is_run = True
            is_experiment = len(found) > 1 and {one.experiment for one in found} == {run}
            if is_experiment and not messages and not beside_its_curves(found):
                return _show_experiment(engine, found, shown, form)
            key = [only_run(found, run).run_id]
        except NotFoundError as error:
            if episode_id := find_episode(engine, run):
                return show_episode(engine, episode_id)
            buffers = [] if is_run else [one for one in select_runs(engine, (), tag or ()) if one.kind == "rollouts"]
            if not buffers:
                raise
            if rollout := conversations.find(engine, run, buffers):
                return transcript.show_rollout(engine, rollout, limit, form)
            raise NotFoundError(f"no rollout's uid starts with {run!r}, and {error}") from None
        (facts,) = engine.records("SELECT * EXCLUDE (settings, space) FROM runs WHERE run_id = ?", key)
        if facts["kind"] == "episodes" and (episode_id := only_episode(engine, facts["run_id"])):
            return show_episode(engine, episode_id)
        if messages:
            raise NotFoundError(
                f"the run {facts['run']} is not a single conversation; give an episode's id or a rollout's uid, "
                "which `trajstore show RUN` lists"
            )
        if facts["kind"] == "episodes":
            return timeline.show_run(engine, facts, shown, form)
        if facts["kind"] == "rollouts":
            transcript.show_run(engine, facts, shown, form)
            for one in found if form is Format.table else ():
                if engine.rows("SELECT 1 FROM curves WHERE run_id = ? LIMIT 1", [one.run_id]):
                    _list_curves(engine, one.run_id, shown)
            return
        facts |= {"objectives": worded(facts["objectives"]), "tags": None if facts["tags"] == "{}" else facts["tags"]}
        if facts["kind"] == "curve":
            has_rows = engine.rows("SELECT 1 FROM trials WHERE run_id = ? LIMIT 1", key)
            if form is Format.table or not has_rows:
                return _show_curves(engine, facts, shown, form)
        if form is not Format.table:
            print_result(
                engine.sql(f"{UNTYPED_TRIALS} WHERE run_id = ? ORDER BY attempt, position LIMIT ?", [*key, shown]), form
            )
            return
        (count,) = engine.rows("SELECT count(*) FROM trials WHERE run_id = ?", key)[0]
        best = engine.rows("SELECT step, reward, action FROM best_trials WHERE run_id = ?", key)
        print_record(
            facts | {"trials": count, "best": "step {}, reward {}, {}".format(*best[0]) if best else None}, form
        )
        trials = engine.records(sql_file("run_trials"), [*key, shown])
    if trials:
        print()
        print_records(filled_columns(trials), trials, form)
    tell_rest(shown, count, "trial")


def _show_curves(engine: Engine, facts: dict[str, Any], limit: int | None, form: Format) -> None:
    key = [facts["run_id"]]
    if form is not Format.table:
        return print_result(
            engine.sql("FROM curves WHERE run_id = ? ORDER BY name, step, time LIMIT ?", [*key, limit]), form
        )
    print_record(
        {name: facts[name] for name in ("run", "run_id", "kind", "source", "experiment", "tags", "note")}, form
    )
    _list_curves(engine, facts["run_id"], limit)


def _list_curves(engine: Engine, run_id: str, limit: int | None) -> None:
    from trajstore.query.database import sql_file

    curves = engine.sql(sql_file("run_curves"), [run_id])
    rows = [list(map(rounded, row)) for row in curves.fetchall()]
    print()
    print_rows(curves.columns, rows[:limit], Format.table)
    tell_rest(limit, len(rows), "curve")


def _show_experiment(engine: Engine, runs: list[Run], limit: int | None, form: Format) -> None:
    """A sweep is shown with its trials, the best first, and any other experiment with its runs."""
    from trajstore.query.database import sql_file

    (facts,) = engine.records("FROM experiments WHERE experiment = ?", [runs[0].experiment])
    is_sweep = facts["kind"] == "sweep"
    if form is Format.table:
        print_record(for_reading(facts), form)
        print()
    query = sql_file("experiment_trials" if is_sweep else "experiment_runs")
    print_result(engine.sql(query, [",".join(run.run_id for run in runs), limit]), form)
    if form is Format.table:
        tell_rest(limit, facts["trials" if is_sweep else "runs"], "trial" if is_sweep else "run")
