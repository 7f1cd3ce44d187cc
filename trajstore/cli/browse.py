"""Commands that read: `sql` and `show`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trajstore.cli.app import FormatOption, StoreOption, TagOption, app, opened
from trajstore.cli.output import SHOWN_ROWS, Format, print_record, print_result, print_rows, rounded, tell_rest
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
    from trajstore.query.episodes import find_episode
    from trajstore.query.runs import UNTYPED_TRIALS, beside_its_curves, only_run, select_runs

    with opened(context, store) as engine:
        if messages:
            return transcript.show_episode(engine, run, limit, form)
        if rollout := conversations.named_exactly(engine, run, within, tag or ()):
            return transcript.show_rollout(engine, rollout, limit, form)
        is_run = False
        try:
            found = select_runs(engine, [run], tag or ())
            is_run = True
            if len(found) > 1 and {one.experiment for one in found} == {run} and not beside_its_curves(found):
                return _show_experiment(engine, found, limit, form)
            key = [only_run(found, run).run_id]
        except NotFoundError as error:
            if episode_id := find_episode(engine, run):
                return timeline.show_episode(engine, episode_id, limit, form)
            buffers = [] if is_run else [one for one in select_runs(engine, (), tag or ()) if one.kind == "rollouts"]
            if not buffers:
                raise
            if rollout := conversations.find(engine, run, buffers):
                return transcript.show_rollout(engine, rollout, limit, form)
            raise NotFoundError(f"no rollout's uid starts with {run!r}, and {error}") from None
        (facts,) = engine.records("SELECT * EXCLUDE (settings, space) FROM runs WHERE run_id = ?", key)
        if facts["kind"] == "episodes":
            timeline.show_run(engine, facts, limit, form)
            return
        if facts["kind"] == "rollouts":
            transcript.show_run(engine, facts, limit, form)
            for one in found if form is Format.table else ():
                if engine.rows("SELECT 1 FROM curves WHERE run_id = ? LIMIT 1", [one.run_id]):
                    _list_curves(engine, one.run_id, limit)
            return
        facts |= {"objectives": worded(facts["objectives"]), "tags": None if facts["tags"] == "{}" else facts["tags"]}
        if facts["kind"] == "curve":
            has_rows = engine.rows("SELECT 1 FROM trials WHERE run_id = ? LIMIT 1", key)
            if form is Format.table or not has_rows:
                return _show_curves(engine, facts, limit, form)
        if form is not Format.table:
            print_result(
                engine.sql(f"{UNTYPED_TRIALS} WHERE run_id = ? ORDER BY attempt, position LIMIT ?", [*key, limit]), form
            )
            return
        (count,) = engine.rows("SELECT count(*) FROM trials WHERE run_id = ?", key)[0]
        best = engine.rows("SELECT step, reward, action FROM best_trials WHERE run_id = ?", key)
        print_record(
            facts | {"trials": count, "best": "step {}, reward {}, {}".format(*best[0]) if best else None}, form
        )
        shown = SHOWN_ROWS if limit is None else limit
        trials = engine.records(sql_file("run_trials"), [*key, shown])
    if trials:
        columns = [name for name in trials[0] if name == "reward" or any(row[name] is not None for row in trials)]
        print()
        print_rows(columns, [[row[name] for name in columns] for row in trials], form)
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

    curves, shown = engine.sql(sql_file("run_curves"), [run_id]), SHOWN_ROWS if limit is None else limit
    rows = [list(map(rounded, row)) for row in curves.fetchall()]
    print()
    print_rows(curves.columns, rows[:shown], Format.table)
    tell_rest(shown, len(rows), "curve")


def _show_experiment(engine: Engine, runs: list[Run], limit: int | None, form: Format) -> None:
    """A sweep is shown with its trials, the best first, and any other experiment with its runs."""
    from trajstore.query.database import sql_file

    (facts,) = engine.records("FROM experiments WHERE experiment = ?", [runs[0].experiment])
    is_sweep, shown = facts["kind"] == "sweep", SHOWN_ROWS if limit is None and form is Format.table else limit
    if form is Format.table:
        print_record(for_reading(facts), form)
        print()
    query = sql_file("experiment_trials" if is_sweep else "experiment_runs")
    print_result(engine.sql(query, [",".join(run.run_id for run in runs), shown]), form)
    if shown is not None and form is Format.table:
        tell_rest(shown, facts["trials" if is_sweep else "runs"], "trial" if is_sweep else "run")
