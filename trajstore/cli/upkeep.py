"""Maintenance commands: `verify`, `rebuild`, `merge` and `compact`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from trajstore.cli.app import FormatOption, StoreOption, app, opened
from trajstore.cli.output import Format, print_record, tell
from trajstore.errors import StorageError
from trajstore.text.phrases import plural

_MERGE_WAIT_S = 3600


@app.command()
def verify(context: typer.Context, form: FormatOption = Format.table, store: StoreOption = None) -> None:
    """Check every byte of the log, of saved files and of kept sources against its checksums. Damage exits 1.

    If the log is intact, the tables are checked too, and repaired from it.
    """
    from trajstore.log.contents import Contents
    from trajstore.log.references import References
    from trajstore.log.verify import verify_contents, verify_log

    with opened(context, store, warn=False) as engine:
        projection = engine.projection
        published = projection.published_position()
        references = References()
        result = verify_log(engine.layout.log, published, references)
        in_log = len(result.problems)
        if not result.problems:
            try:
                if published.damage:
                    tell("note: the log has been repaired since the tables were made, so they are made again")
                    projection.rebuild()
                for name in projection.find_damaged_slots():
                    tell(f"note: tables/versions/{name} is damaged, so the tables are made again from the log")
                projection.publish(wait_s=5)
            except StorageError as error:
                tell(f"note: {error}")
        verify_contents(Contents(engine.layout, engine.disk), references, result)
    for problem in result.problems:
        tell(f"damage: {problem}")
    if form is Format.table:
        counts = f"{plural(result.events, 'event')} in {plural(result.segments, 'segment')}"
        counts += f", and {plural(result.files, 'saved file')}" if result.files else ""
        torn = f"; {plural(result.torn_tails, 'unfinished write')} ignored" if result.torn_tails else ""
        print(
            f"{plural(len(result.problems), 'problem')}; intact: {counts}" if result.problems else f"ok: {counts}{torn}"
        )
    else:
        print_record({"ok": not result.problems, **asdict(result)}, form)
    if in_log:
        tell(
            "Restore the named files from a copy and verify again, "
            "or run `trajstore rebuild` and ingest the result files again."
        )
    if len(result.problems) > in_log:
        tell("To restore saved content, save or register the same files again, or merge a store that has them.")
    if result.problems:
        raise typer.Exit(1)


@app.command()
def rebuild(context: typer.Context, store: StoreOption = None) -> None:
    """Make the tables and views again from the log alone."""
    with opened(context, store, warn=False) as engine:
        kept = engine.projection.rebuild()
        damage = engine.projection.damage()
        ((runs, trials),) = engine.rows("SELECT (SELECT count(*) FROM runs), count(*) FROM trials")
    print(f"rebuilt {plural(runs, 'run')} with {plural(trials, 'trial')}")
    for place in damage:
        tell(f"damage: {place}")
    if kept is not None:
        tell(f"error: the log has lost events that the old tables had, so those are kept in {kept}")
    if damage or kept:
        raise typer.Exit(1)


@app.command()
def merge(
    context: typer.Context,
    others: Annotated[list[Path], typer.Argument(metavar="OTHER...", help="The folders of other stores.")],
    join: Annotated[
        bool, typer.Option("--join", help="Make one run of runs that have one name but different scopes or directions.")
    ] = False,
    store: StoreOption = None,
) -> None:
    """Add the events and saved files of other stores. Any order and any repetition give the same result."""
    from trajstore.log import merging
    from trajstore.log.layout import Layout
    from trajstore.projection.lock import locked

    with opened(context, store, create=True) as engine:
        # What a merge adds of a copy, and whether it joins runs, depends on what earlier merges have added.
        with locked(engine.layout.root / "merge.lock", _MERGE_WAIT_S):
            merged = merging.merge(engine.layout, [Layout(other) for other in others], engine.disk, join=join)
        engine.projection.publish()
    for clash in merged.joined:
        tell(f"warning: {clash.run!r} is now one run, and ranked as one, although it had {clash.difference}")
    files = f" and {plural(merged.files, 'saved file')}" if merged.files else ""
    print(f"merged {plural(merged.events, 'new event')}{files} from {plural(len(others), 'store')}")
    _exit_on(merged.damage)


@app.command()
def compact(context: typer.Context, store: StoreOption = None) -> None:
    """Pack the finished log segments into a few files. Writers and readers may go on meanwhile."""
    from trajstore.log import packs
    from trajstore.log.contents import Contents

    with opened(context, store, warn=False) as engine:
        Contents(engine.layout, engine.disk).remove_leftovers()
        engine.projection.publish()  # Project first, so that no reader needs a frame while it is being moved.
        done = packs.compact(engine.layout, engine.disk)
        engine.projection.merge_slots()
        engine.projection.publish()
    left = f"; left {plural(done.unfinished, 'unfinished segment')}" if done.unfinished else ""
    dead = f", {done.dead:,} of them left by dead writers," if done.dead else ""
    print(f"packed {plural(done.packed, 'segment')}{dead} into {plural(done.packs, 'file')}{left}")
    _exit_on(done.damage)


def _exit_on(damage: list[str]) -> None:
    for place in damage:
        tell(f"damage, not copied: {place}")
    if damage:
        raise typer.Exit(1)
