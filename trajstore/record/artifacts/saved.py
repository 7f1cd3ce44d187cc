"""What has been saved with runs, and which of it a name and a step mean."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from trajstore import identity
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError
from trajstore.query.runs import Run

Warn = Callable[[str], None]
_SAVED = """
    SELECT run_id, run, name, step, hash, is_folder, epoch_ns(saved_at), retracted FROM artifacts
    WHERE run_id IN (SELECT unnest(?::VARCHAR[])) ORDER BY saved_at, hash, is_folder, step
"""


class Saved(NamedTuple):
    run_id: str
    run: str
    name: str
    step: int | None
    hash: str
    is_folder: bool
    time_ns: int  # Rounded down to a microsecond.
    retracted: bool


def saved_with(engine: Engine, run_ids: Collection[str]) -> list[Saved]:
    """Everything that these runs have, oldest first."""
    return [Saved(*row) for row in engine.rows(_SAVED, [list(run_ids)])]


def twins(runs: Sequence[Run], name: str) -> set[str]:
    """The two runs that one training has if it records under the name of its rollouts or its ingested file."""
    ids = {run.run_id for run in runs if run.run == name}
    return ids if len(ids) == 2 and identity.named_run_id(name) in ids else set()


def meant(versions: Sequence[Saved], step: int | None) -> Saved | None:
    """The version of one name that was last saved at this step.

    Without a step it is that of the highest step, unless the very last was saved without one, as a final model is.
    """
    if step is None and versions and versions[-1].step is not None:
        step = max(one.step for one in versions if one.step is not None)
    return next((one for one in reversed(versions) if one.step == step), None)


def relative(path: str) -> str:
    """Check that a path stays inside whichever folder it is joined to."""
    if "\0" in path or not {"", ".", ".."}.isdisjoint(path.split("/")):
        raise InvalidValueError(f"the name {path!r} must be a relative path without empty parts, `.` or `..`")
    return path


def warn_caller(message: str) -> None:
    """Warn at the line that called the store's method."""
    warnings.warn(message, stacklevel=4)
