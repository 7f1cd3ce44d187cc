"""`trajstore retract`."""

from __future__ import annotations

from typing import Annotated

import typer

from trajstore.cli.app import StoreOption, TagOption, app, opened
from trajstore.export.text_formats import inert


@app.command()
def retract(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="The whole name of a run or an experiment, or a run's id.")],
    step: Annotated[int | None, typer.Option(metavar="N", help="Only the trial with this step number.")] = None,
    trial: Annotated[str | None, typer.Option(metavar="ID", help="Only the trial with this trial_id.")] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why: a bad node, a wrong driver.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Restore what was withdrawn.")] = False,
    cache_only: Annotated[
        bool, typer.Option("--cache-only", help="Only stop reuse; the results stay in reports and comparisons.")
    ] = False,
    tag: TagOption = None,
    store: StoreOption = None,
) -> None:
    """Withdraw a trial or a whole run from the cache and the rankings. It stays in the history."""
    from trajstore.record import retraction

    if not undo and not (reason or "").strip():
        raise typer.BadParameter("say why; the reason is kept in the history", param_hint="--reason")
    if step is not None and trial is not None:
        raise typer.BadParameter("give --step or --trial, not both")
    with opened(context, store) as engine:
        print(
            inert(
                retraction.retract(engine, run, step, trial, reason, undo=undo, cache_only=cache_only, tags=tag or ())
            )
        )
