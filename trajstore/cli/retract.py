"""`trajstore retract`."""

from __future__ import annotations

from typing import Annotated

import typer

from trajstore.cli.app import StoreOption, TagOption, app, opened
from trajstore.cli.output import tell
from trajstore.export.text_formats import inert


@app.command()
def retract(
    context: typer.Context,
    run: Annotated[
        str,
        typer.Argument(metavar="RUN", help="The whole name of a run or an experiment, a run's id, or a seed's folder."),
    ],
    step: Annotated[int | None, typer.Option(metavar="N", help="Only the trial with this step number.")] = None,
    trial: Annotated[str | None, typer.Option(metavar="ID", help="Only the trial with this trial_id.")] = None,
    episode: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only the episode with this episode_id. Repeatable.")
    ] = None,
    uid: Annotated[
        list[str] | None, typer.Option("--uid", metavar="UID", help="Only the rollout with this uid. Repeatable.")
    ] = None,
    query: Annotated[
        str | None, typer.Option(metavar="SQL", help="Only those whose uid, episode_id or trial_id this selects.")
    ] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why: a bad node, a wrong driver.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Restore what was withdrawn.")] = False,
    cache_only: Annotated[
        bool, typer.Option("--cache-only", help="Only stop reuse; the results stay in reports and comparisons.")
    ] = False,
    tag: TagOption = None,
    store: StoreOption = None,
) -> None:
    """Withdraw a run, or chosen trials, episodes or rollouts, from the cache, serving, reports and exports.

    They stay in the history. Without --step, --trial, --episode, --uid or --query, the whole run is withdrawn.
    """
    from trajstore.record import retraction

    if not undo and not (reason or "").strip():
        raise typer.BadParameter("say why; the reason is kept in the history", param_hint="--reason")
    if step is not None and trial is not None:
        raise typer.BadParameter("give --step or --trial, not both")
    if (step is not None or trial is not None) + bool(episode or uid) + (query is not None) > 1:
        raise typer.BadParameter("give only one of these: --step or --trial; --episode and --uid; --query")
    with opened(context, store) as engine:
        done, *notes = retraction.retract(
            engine,
            run,
            step,
            trial,
            reason,
            undo=undo,
            cache_only=cache_only,
            tags=tag or (),
            episodes=episode or None,
            uids=uid or None,
            query=query,
        )
    print(inert(done))
    for note in notes:
        tell(f"note: {note}")
