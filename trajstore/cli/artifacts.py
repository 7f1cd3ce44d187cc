"""`trajstore artifacts`: the files and folders that are saved with runs."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from trajstore.cli.app import Commands, FormatOption, StoreOption, TagOption, app, opened
from trajstore.cli.output import Format, print_result, warn
from trajstore.export.text_formats import inert

group = typer.Typer(cls=Commands, rich_markup_mode=None)
app.add_typer(group, name="artifacts")

_CHOSEN = "FROM artifacts WHERE run_id IN (SELECT unnest(?::VARCHAR[])) ORDER BY run, run_id, name, step, saved_at"
_TABLE = "run, name || if(is_folder, '/', '') AS name, step, size, hash, date_trunc('second', saved_at) AS saved_at"


@group.callback(invoke_without_command=True)
def artifacts(context: typer.Context, form: FormatOption = Format.table, store: StoreOption = None) -> None:
    """List, fetch and add the files that are saved with runs. Without a subcommand, list them."""
    context.obj = store or context.obj
    if context.invoked_subcommand is None:
        list_artifacts(context, None, None, form, store)


@group.command("list")
def list_artifacts(
    context: typer.Context,
    patterns: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN]...", help="Names of runs or experiments, prefixes, globs or ids. Default: all."),
    ] = None,
    tag: TagOption = None,
    form: FormatOption = Format.table,
    store: StoreOption = None,
) -> None:
    """List saved files and folders, with their steps, sizes and SHA-256 hashes."""
    from trajstore.query.runs import select_runs

    with opened(context, store) as engine:
        ids = [[run.run_id for run in select_runs(engine, patterns or (), tag or ())]]
        columns = "*"
        if form is Format.table:
            columns = _TABLE + ", retracted" * bool(engine.rows(f"FROM ({_CHOSEN}) WHERE retracted LIMIT 1", ids))
        print_result(engine.sql(f"SELECT {columns} FROM ({_CHOSEN})", ids), form)


@group.command()
def get(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's name, a prefix of it, or its id.")],
    name: Annotated[str, typer.Argument(metavar="NAME", help="A saved file or folder, or a path in such a folder.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Where to write it. Default: its name.", readable=False),
    ] = None,
    step: Annotated[int | None, typer.Option(metavar="N", help="Its step. Default: the highest.")] = None,
    digest: Annotated[str, typer.Option("--hash", metavar="HASH", help="The version whose hash starts so.")] = "",
    force: Annotated[bool, typer.Option("--force", help="Replace a file that has other content.")] = False,
    store: StoreOption = None,
) -> None:
    """Copy a saved file or folder out of the store, checking its hash."""
    from trajstore.record.artifacts import fetch
    from trajstore.record.artifacts.saved import relative

    if output == Path("-"):
        raise typer.BadParameter("a saved file is written to a path, not to stdout", param_hint="-o")
    output = output or Path.cwd() / relative(name.rstrip("/").rpartition("/")[2])
    with opened(context, store) as engine:
        path = fetch(engine, run, name, output, step, digest=digest, overwrite=force, exact=False, warn=warn)
    print(inert(str(path)))


@group.command()
def add(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="The full name or the id of a run in the store.")],
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files or folders.", readable=False)],
    step: Annotated[int | None, typer.Option(metavar="N", help="The training's step.")] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Default: the file's own.")] = None,
    store: StoreOption = None,
) -> None:
    """Save files or folders with a run, and print their hashes. Saving the same again adds nothing."""
    import os

    from trajstore.query.runs import find_run
    from trajstore.record.artifacts import save

    if len({name or os.path.basename(os.path.abspath(path)) for path in paths}) < len(paths):
        raise typer.BadParameter("two paths would be saved under one name; add each with a --name of its own")
    with opened(context, store) as engine:
        run_id = find_run(engine, run, exact=True).run_id
        for path in paths:
            print(inert(f"{save(engine, run_id, path, step, name, warn=warn)}  {path}"), flush=True)
