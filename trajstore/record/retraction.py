"""Withdrawing a trial or a run from the cache and the rankings, and restoring it. The history keeps both."""

from __future__ import annotations

import getpass
import time
from collections.abc import Iterable, Sequence

from trajstore.credentials import mask_text
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, NotFoundError
from trajstore.events import Retracted
from trajstore.log import clock
from trajstore.query.cache.follower import LEASE_NS
from trajstore.query.runs import Run, only_run, select_runs
from trajstore.record.trial_values import label

_TRIALS = """
    SELECT trial, internal.trial_id(trial), attempt, position FROM internal.all_trials
    WHERE run_id = $run AND (step = $step OR internal.trial_id(trial) = $trial_id)
    ORDER BY attempt, position
"""
_STATE = """
    SELECT max(time_ns), arg_max(undo, time_ns), arg_max(cache_only, time_ns) FROM internal.withdrawals
    WHERE run_id = ? AND trial IS NOT DISTINCT FROM ?
"""


def retract(
    engine: Engine,
    run: str,
    step: int | None,
    trial_id: str | None,
    reason: str | None,
    *,
    undo: bool,
    cache_only: bool,
    tags: Sequence[str] = (),
    episodes: Iterable[str] = (),
    uids: Iterable[str | int] = (),
    query: str | None = None,
) -> str:
    """Retract or restore a trial, a run or all runs of an experiment, and return a sentence that says what was done.

    `run` must be a full name or an id, because a partial match could retract the wrong run.
    """
    if reason is not None or not undo:
        reason = mask_text(label(reason or "", "the reason"))
    if step is not None and trial_id is not None:
        raise InvalidValueError("give a step or a trial id, not both")
    runs = select_runs(engine, [run], tags, exact=True)
    if len(runs) > 1 and step is None and trial_id is None and not any(found.run == run for found in runs):
        if undo:
            withdrawn = {
                run_id for (run_id,) in engine.rows("SELECT run_id FROM internal.retracted WHERE trial IS NULL")
            }
            runs = [found for found in runs if found.run_id in withdrawn] or runs
        events = [_event(engine, found, None, None, reason, undo, cache_only)[0] for found in runs]
        target = f"{len(runs):,} of the runs of {run}"
    else:
        event, target = _event(engine, only_run(runs, run), step, trial_id, reason, undo, cache_only)
        events = [event]
    engine.writer.announce(events)
    # Other processes may serve cache hits from memory for up to `LEASE_NS`, so wait that long before returning.
    time.sleep(LEASE_NS / 1e9)
    engine.projection.refresh()  # So that an open shell shows it.
    return f"restored {target}" if undo else f"retracted {target}{' from the cache' if cache_only else ''}"


def _event(
    engine: Engine, found: Run, step: int | None, trial_id: str | None, reason: str | None, undo: bool, cache_only: bool
) -> tuple[Retracted, str]:
    """The event for one run or trial, and a description of that run or trial for messages."""
    trial, target = None, f"the run {found.run}"
    if step is not None or trial_id is not None:
        which = f"step {step}" if trial_id is None else f"trial {trial_id}"
        matches = engine.rows(_TRIALS, {"run": found.run_id, "step": step, "trial_id": trial_id})
        if not matches:
            raise NotFoundError(f"{target} has no {which}")
        if len(matches) > 1:
            listed = "".join(
                f"\n  {name}  attempt {attempt}, position {position}" for _, name, attempt, position in matches[:20]
            )
            raise NotFoundError(f"{target} has {which} {len(matches)} times; give one of these trial ids:{listed}")
        trial, target = matches[0][0], f"{which} of {found.run}"

    ((last_ns, last_undo, last_cache_only),) = engine.rows(_STATE, [found.run_id, trial])
    if undo and last_undo is not False:
        hint = "; a retracted run is restored as a whole" if trial is not None else "; a trial is restored by its step"
        raise NotFoundError(f"{target} is not retracted on its own{hint}")
    if cache_only and last_undo is False and not last_cache_only:
        raise InvalidValueError(f"{target} is retracted from the rankings too; restore it with a plain undo first")
    if cache_only and trial is None:  # It covers the trials so far, also those from a host whose clock is ahead.
        ((newest_ns,),) = engine.rows("SELECT max(order_ns) FROM internal.all_trials WHERE run_id = ?", [found.run_id])
        last_ns = max(last_ns or 0, newest_ns or 0)
    event = Retracted(
        time_ns=clock.after(last_ns),
        run_id=found.run_id,
        trial=trial,
        reason=reason,
        undo=undo,
        author=login(),
        cache_only=cache_only and not undo,
    )
    return event, target


def login() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return None
