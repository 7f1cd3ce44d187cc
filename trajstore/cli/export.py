"""The `export` command."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated

import typer

from trajstore.cli.app import StoreOption, TagOption, app, opened
from trajstore.cli.output import tell
from trajstore.export import formats
from trajstore.export.formats import ExportFormat
from trajstore.text.phrases import plural


@app.command()
def export(
    context: typer.Context,
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="RUN", help="Runs, experiments, prefixes, globs or ids. Default: all.")
    ] = None,
    query: Annotated[
        str | None,
        typer.Option(
            metavar="SQL", help="Export this query's rows instead of runs. For a training set it selects uid."
        ),
    ] = None,
    form: Annotated[
        ExportFormat | None, typer.Option("--format", help="Default: chosen by the output's suffix; csv for stdout.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="PATH", help="A file or folder. Default: standard output.")
    ] = None,
    typed: Annotated[bool, typer.Option("--typed", help="One typed column per parameter and metric.")] = False,
    min_reward: Annotated[
        float | None,
        typer.Option(metavar="X", help="For sft and grpo, the least reward of a rollout; for dpo, of the chosen one."),
    ] = None,
    group_size: Annotated[
        int | None,
        typer.Option(min=2, metavar="N", help="For dpo: each N rollouts of an id are a group, as in slime's epochs."),
    ] = None,
    with_ids: Annotated[
        bool, typer.Option("--with-ids", help="For sft, dpo and grpo: add the run, uids and rewards behind each row.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file or an earlier export.")] = False,
    tag: TagOption = None,
    store: StoreOption = None,
) -> None:
    """Write runs or a query as a table, a training set, trajectory files, TOML, an Optuna journal or for Minari."""
    from trajstore.export.destination import Destination
    from trajstore.query.runs import select_runs

    output = None if output is None or str(output) == "-" else output.expanduser()
    form = form or (ExportFormat.csv if output is None else ExportFormat.of(output))
    if form is None:
        raise typer.BadParameter(f"the suffix of {output} names no format; give --format")
    if group_size is not None and form is not ExportFormat.dpo:
        raise typer.BadParameter(f"--group-size is for dpo, not {form}")
    if form.is_for_training:
        _check_training_options(output, min_reward, typed=typed)
    elif min_reward is not None or with_ids:
        raise typer.BadParameter(f"--min-reward and --with-ids are for sft, dpo and grpo, not {form}")
    elif query is not None and (runs or tag or typed):
        raise typer.BadParameter("--query takes no RUN, --tag or --typed; select from flat_trials('RUN') instead")
    elif (typed or (query is not None and form is not ExportFormat.minari)) and not form.is_tabular:
        raise typer.BadParameter(f"--query and --typed are for parquet, csv and jsonl, not {form}")
    if form is ExportFormat.parquet and output is None:
        raise typer.BadParameter("Parquet needs --output PATH")
    with opened(context, store) as engine:
        chosen = select_runs(engine, runs or [], tag or []) if query is None or form.is_for_training else []
        destination = Destination(engine, output, force)
        request = formats.Request(
            engine, form, destination, chosen, query, typed, runs or [], min_reward, with_ids, group_size
        )
        outcome = formats.export(request)
    if not outcome.count and form.is_tabular:
        why = "the chosen runs have no trials" if query is None else "the query gave no rows"
        tell(f"note: the export is empty: {why}")
    for note in outcome.notes:
        tell(f"note: {note}")
    if output is not None:
        tell(f"wrote {plural(outcome.count, outcome.noun)} to {output}")


def _check_training_options(output: Path | None, min_reward: float | None, *, typed: bool) -> None:
    if typed:
        raise typer.BadParameter("--typed is for parquet, csv and jsonl, not for a training set")
    if min_reward is not None and math.isnan(min_reward):
        raise typer.BadParameter("expected a number", param_hint="--min-reward")
    if output is not None and output.suffix.lower() not in ("", ".jsonl", ".ndjson", ".json", ".parquet"):
        raise typer.BadParameter(f"a training set is a .jsonl or a .parquet file, not {output.name}")
