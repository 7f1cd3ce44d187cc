"""The `export` command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from trajstore.cli.app import StoreOption, TagOption, app, opened
from trajstore.cli.output import tell
from trajstore.export import formats
from trajstore.export.formats import ExportFormat
from trajstore.report.wording import plural


@app.command()
def export(
    context: typer.Context,
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="RUN", help="Runs, experiments, prefixes, globs or ids. Default: all.")
    ] = None,
    query: Annotated[str | None, typer.Option(metavar="SQL", help="Export this query's rows instead of runs.")] = None,
    form: Annotated[
        ExportFormat | None, typer.Option("--format", help="Default: chosen by the output's suffix; csv for stdout.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="PATH", help="A file or folder. Default: standard output.")
    ] = None,
    typed: Annotated[bool, typer.Option("--typed", help="One typed column per parameter and metric.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file or an earlier export.")] = False,
    tag: TagOption = None,
    store: StoreOption = None,
) -> None:
    """Write runs or a query as Parquet, CSV, JSONL, trajectory files, TOML, an Optuna journal or a Minari dataset."""
    from trajstore.export.destination import Destination
    from trajstore.query.runs import select_runs

    output = None if output is None or str(output) == "-" else output.expanduser()
    form = form or (ExportFormat.csv if output is None else ExportFormat.of(output))
    if form is None:
        raise typer.BadParameter(f"the suffix of {output} names no format; give --format")
    if query is not None and (runs or tag or typed):
        raise typer.BadParameter("--query takes no RUN, --tag or --typed; select from flat_trials('RUN') instead")
    if (typed or (query is not None and form is not ExportFormat.minari)) and not form.is_tabular:
        raise typer.BadParameter(f"--query and --typed are for parquet, csv and jsonl, not {form}")
    if form is ExportFormat.parquet and output is None:
        raise typer.BadParameter("Parquet needs --output PATH")
    with opened(context, store) as engine:
        chosen = select_runs(engine, runs or [], tag or []) if query is None else []
        destination = Destination(engine, output, force)
        outcome = formats.export(formats.Request(engine, form, destination, chosen, query, typed, runs or []))
    for note in outcome.notes:
        tell(f"note: {note}")
    if output is not None:
        tell(f"wrote {plural(outcome.count, outcome.noun)} to {output}")
