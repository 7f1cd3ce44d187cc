"""Commands that read: `sql`, `runs` and `show`."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from trajstore.cli.app import FormatOption, StoreOption, app, opened
from trajstore.cli.output import SHOWN_ROWS, Format, print_record, print_result, print_rows, tell, tell_rest
from trajstore.errors import NotFoundError
from trajstore.report.wording import plural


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
def runs(context: typer.Context, form: FormatOption = Format.table, store: StoreOption = None) -> None:
    """List the runs, with their counts of trials or episodes, best rewards and cache scopes."""
    from trajstore.query.runs import list_runs

    with opened(context, store) as engine:
        columns, rows = list_runs(engine)
    if form is Format.table:
        hidden = {"kind", "direction", "scope_note", "source"}
        hidden |= {"run_id"} if len({row["run"] for row in rows}) == len(rows) else set()
        hidden |= set() if any(row["state"] for row in rows) else {"state"}
        if rows and all(row["kind"] == "episodes" for row in rows):
            hidden |= {"trials", "failed", "cached", "scope"}
        columns = [name for name in columns if name not in hidden]
    print_rows(columns, [[row[name] for name in columns] for row in rows], form)
    sys.stdout.flush()
    notes = [row["scope_note"] for row in rows if row["scope_note"] and form is Format.table]
    for note in dict.fromkeys(notes):
        tell(f"note: the scope of {plural(notes.count(note), 'run')} is the run alone: {note}")


@app.command()
def show(
    context: typer.Context,
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's name, a unique part of it, or its id; or an episode's id.")
    ],
    limit: Annotated[
        int | None,
        typer.Option(min=0, help=f"At most this many rows. Default: {SHOWN_ROWS} in a table, else all."),
    ] = None,
    form: FormatOption = Format.table,
    store: StoreOption = None,
) -> None:
    """Show one run with its trials or episodes, or one episode as a timeline."""
    from trajstore.cli import timeline
    from trajstore.query.database import sql_file
    from trajstore.query.runs import UNTYPED_TRIALS, find_run

    with opened(context, store) as engine:
        try:
            key = [find_run(engine, run).run_id]
        except NotFoundError:
            if (episode_id := timeline.find_episode(engine, run)) is None:
                raise
            timeline.show_episode(engine, episode_id, limit, form)
            return
        (facts,) = engine.records("SELECT * EXCLUDE (settings, space) FROM runs WHERE run_id = ?", key)
        if facts["kind"] == "episodes":
            timeline.show_run(engine, facts, limit, form)
            return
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
