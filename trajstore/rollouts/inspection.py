"""Looking at buffers and requeueing a batch, whether or not a server is running."""

from __future__ import annotations

import time
from typing import Any

from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, NotFoundError
from trajstore.events import BatchMarked
from trajstore.rollouts.stored import sql


def buffers(engine: Engine, run: str | None) -> list[dict[str, Any]]:
    """The counts of all buffers, or of the one with this name or id."""
    found = engine.records(sql("buffers"))
    chosen = [row for row in found if run in (None, row["run"], row["run_id"])]
    if run is not None and not chosen:
        raise NotFoundError(f"no rollout buffer is named {run!r}; `trajstore rollouts` lists them")
    if run is not None and len(chosen) > 1:
        raise NotFoundError(f"{run!r} names several buffers; give one of {', '.join(row['run_id'] for row in chosen)}")
    return chosen


def batches(engine: Engine, run: str | None) -> list[dict[str, Any]]:
    """The batches of all buffers, or of the one with this name or id, oldest first."""
    run_ids = [row["run_id"] for row in buffers(engine, run)]
    return engine.records(sql("batches"), {"run_ids": run_ids}) if run_ids else []


def requeue(engine: Engine, run: str | None, batch: str) -> dict[str, Any]:
    """Make a batch's items pending again. "last" means the batch served last, so repeating the call changes nothing."""
    found = batches(engine, run)
    if batch == "last":
        if len({row["run_id"] for row in found}) > 1:
            raise InvalidValueError("several buffers have served batches; name the run")
        found = [row for row in found if row["reason"] is None][-1:]
    else:
        found = [row for row in found if row["batch"] == batch]
    if not found:
        raise NotFoundError(f"there is no batch {batch!r}; `trajstore rollouts --batches` lists them")
    [row] = found
    if row["state"] != "requeued":
        engine.writer.append(
            [BatchMarked(time_ns=time.time_ns(), run_id=row["run_id"], batch=row["batch"], mark="requeued")]
        )
        engine.projection.refresh()
    return row
