"""`trajstore copy`."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from trajstore.cli.app import StoreOption, TagOption, app, opened
from trajstore.cli.output import tell
from trajstore.errors import InvalidValueError, StorageError
from trajstore.text.phrases import plural


@app.command()
def copy(
    context: typer.Context,
    destination: Annotated[Path, typer.Argument(metavar="DEST", help="The new store's folder.")],
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Runs, experiments or globs. Default: all runs.")
    ] = None,
    without: Annotated[
        list[str] | None, typer.Option(metavar="RUN", help="Leave out this run, experiment or glob. Repeatable.")
    ] = None,
    tag: TagOption = None,
    secrets: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file with further secrets to remove, one on each line.")
    ] = None,
    skip_damage: Annotated[
        bool, typer.Option("--skip-damage", help="Copy what is intact of a damaged store, instead of stopping.")
    ] = False,
    store: StoreOption = None,
) -> None:
    """Write a new store with only the chosen runs, and without credentials. This store is not changed."""
    from trajstore.engine import Engine
    from trajstore.export.store_copy import copying
    from trajstore.export.store_copy.selection import Selection

    given = _read_secrets(secrets) if secrets else {}
    destination = destination.expanduser()
    with opened(context, store, warn=False) as engine:
        selection = Selection(engine, runs or [], tag or [], without or [])
        copied = copying.copy(engine, selection, destination, list(given), skip_damage=skip_damage)
    files = f" and {plural(copied.files, 'saved file')}" if copied.files else ""
    left_out = f"; left out {plural(len(selection.left_out), 'run')}" if selection.left_out else ""
    print(f"copied {plural(len(selection.runs), 'run')}{files} to {destination}{left_out}")
    if copied.masked:
        kinds = ", ".join(f"{count:,} {tag}" for tag, count in sorted(copied.masked.items()))
        tell(f"note: credentials were removed from {plural(copied.masked.total(), 'event')} ({kinds})")
    for name in copied.withheld:
        tell(f"warning: {name} holds a credential, so it is not in the copy")
    for secret in copied.unmet:
        tell(f"note: the secret on line {given[secret]} of {secrets} was not found in the copied runs")
    if hits := sum(selection.orphans.values()):
        tell(f"note: the copy has {plural(hits, 'cache hit')} with the result of a left-out run")
    if copied.shared:
        tell(f"note: the copy has {plural(copied.shared, 'file')} that a left-out run has saved too")
    for place in copied.damage:
        tell(f"damage, not copied: {place}")
    try:
        with closing(Engine(destination)) as new:
            new.projection.publish()
    except StorageError as error:
        tell(f"note: the copy is whole, but its tables are not made yet: {error}")


def _read_secrets(path: Path) -> dict[str, int]:
    """Each secret with the number of its line. Messages give that number, and never the secret."""
    from trajstore.credentials import is_like_a_number
    from trajstore.export.store_copy.secrets import SHORTEST

    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeError:
        raise InvalidValueError(f"{path} is not UTF-8 text") from None
    given = {line.strip(): number for number, line in enumerate(lines, 1) if line.strip()}
    if not given:
        raise InvalidValueError(f"{path} has no secrets; write one on each line")
    for secret, number in given.items():
        if len(secret) < SHORTEST or is_like_a_number(secret):
            raise InvalidValueError(
                f"{path}:{number}: a number, or text of under {SHORTEST} characters, can occur in results by chance, "
                "so it is not removed; leave out the runs that have it"
            )
    return given
