"""Withdrawing runs, trials, episodes and rollouts, and restoring them. The history keeps both.

One request is one frame of the log, so it takes effect as a whole or not at all.
"""

from __future__ import annotations

import getpass
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from trajstore.credentials import mask_text
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, NotFoundError
from trajstore.events import ItemRetracted, Retracted
from trajstore.log import clock
from trajstore.query.cache.follower import LEASE_NS
from trajstore.query.runs import Run
from trajstore.record import retraction_targets
from trajstore.record.retraction_targets import Target
from trajstore.record.trial_values import label
from trajstore.text.phrases import few_and_more, plural

_OF_RUNS = "run_id IN (SELECT unnest(string_split($runs, ',')))"
_STATES = f"""
    SELECT
        run_id, coalesce(kind, if(trial IS NULL, 'run', 'trial')), trial, key, max(time_ns),
        NOT arg_max(undo, (time_ns, NOT undo)), arg_max(cache_only IS TRUE, (time_ns, cache_only IS NOT TRUE))
    FROM (FROM internal.withdrawals UNION ALL BY NAME FROM internal.item_withdrawals)
    WHERE {_OF_RUNS}
    GROUP BY run_id, kind, trial, key
"""
_NEWEST_TRIALS = f"SELECT run_id, max(order_ns) FROM internal.all_trials WHERE {_OF_RUNS} GROUP BY run_id"
_SERVED = f"SELECT run_id, key FROM internal.rollout_items WHERE {_OF_RUNS} AND state IN ('served', 'unacknowledged')"
_REST_OF_SEEDS = f"""
    SELECT run FROM internal.resolved_runs
    WHERE NOT retracted AND member IN (SELECT member FROM internal.resolved_runs WHERE {_OF_RUNS})
    ORDER BY run
"""


class _State(NamedTuple):
    """What the latest event says about a target."""

    time_ns: int = 0
    retracted: bool = False
    cache_only: bool = False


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
    episodes: Iterable[str] | None = None,
    uids: Iterable[str | int] | None = None,
    query: str | None = None,
) -> list[str]:
    """Retract or restore the chosen items of a run or an experiment, or else all of it.

    Return a sentence that says what was done, and then any notes. `run` must be a full name or an id, because a partial
    match could retract the wrong run.
    """
    if reason is not None or not undo:
        reason = mask_text(label(reason or "", "the reason"))
    by_id = episodes is not None or uids is not None  # An empty list is an error, and never means the whole run.
    if step is not None and trial_id is not None:
        raise InvalidValueError("give a step or a trial id, not both")
    if (by_trial := step is not None or trial_id is not None) + by_id + (query is not None) > 1:
        raise InvalidValueError("give only one of these: a trial, the ids of episodes and rollouts, or a query")
    name = label(run, "the run's name")
    runs = retraction_targets.named_runs(engine, name, tags)
    described = None
    if by_trial:
        target, described = retraction_targets.one_trial(engine, runs, name, step, trial_id)
        asked = [target]
    elif query is not None:
        asked = retraction_targets.selected(engine, runs, name, query)
    elif by_id:
        wanted = retraction_targets.given_ids("episode", episodes) + retraction_targets.given_ids("rollout", uids)
        if not wanted:
            raise InvalidValueError("the list of ids is empty; nothing was changed")
        asked = retraction_targets.items(engine, runs, name, wanted)
    else:
        asked = retraction_targets.whole(runs, name)
    if cache_only and any(target.kind in ("episode", "rollout") for target in asked):
        raise InvalidValueError("episodes and rollouts are not cached, so they cannot be retracted from the cache only")

    states = _states(engine, asked)
    active = [target for target in asked if states.get(target, _State()).retracted]
    if undo and not active:
        raise NotFoundError(_nothing_to_restore(asked, described or _described(asked, runs, name)))
    if cache_only and (fully := [target for target in active if not states[target].cache_only]):
        subject = f"{described or _described(fully, runs, name)} {'are' if fully[1:] else 'is'}"
        raise InvalidValueError(f"{subject} retracted from the rankings too; restore it with a plain undo first")
    targets = active if undo else asked
    engine.writer.announce(list(_events(engine, targets, states, reason, undo, cache_only)))
    # Other processes may serve cache hits from memory for up to `LEASE_NS`, so wait that long before returning.
    time.sleep(LEASE_NS / 1e9)
    engine.projection.refresh()  # So that an open shell shows it.

    described = (described or _described(targets, runs, name)) + _experiment_if_needed(engine, runs)
    if undo:
        return [f"restored {described}", *_notes_on_undo(targets, len(asked) - len(active), states)]
    if cache_only:
        return [f"retracted {described} from the cache"]
    again = sum(not states[target].cache_only for target in active)
    return [f"retracted {described}", *_notes(engine, targets, again)]


def _of_runs(targets: Sequence[Target]) -> dict[str, str]:
    return {"runs": ",".join({target.run_id for target in targets})}


def _states(engine: Engine, targets: Sequence[Target]) -> dict[Target, _State]:
    """The state of everything in the targets' runs that was ever retracted."""
    return {
        Target(run_id, kind, key if trial is None else trial): _State(*state)
        for run_id, kind, trial, key, *state in engine.rows(_STATES, _of_runs(targets))
    }


def _events(
    engine: Engine,
    targets: Sequence[Target],
    states: dict[Target, _State],
    reason: str | None,
    undo: bool,
    cache_only: bool,
) -> Iterator[Retracted | ItemRetracted]:
    """Each event sorts after the last one about its target, even if that came from a host whose clock is ahead."""
    now, author = clock.after(None), login()
    # Stopping the reuse of a run covers its trials so far, so it must sort after those too.
    newest = dict(engine.rows(_NEWEST_TRIALS, _of_runs(targets))) if cache_only and targets[0].kind == "run" else {}
    for target in targets:
        run_id, kind, key = target
        time_ns = max(now, states.get(target, _State()).time_ns + 1, (newest.get(run_id) or 0) + 1)
        if isinstance(key, str):
            yield ItemRetracted(
                time_ns=time_ns, run_id=run_id, kind=kind, key=key, reason=reason, undo=undo, author=author
            )
        else:
            yield Retracted(
                time_ns=time_ns,
                run_id=run_id,
                trial=key,
                reason=reason,
                undo=undo,
                author=author,
                cache_only=cache_only and not undo,
            )


def _counted(targets: Iterable[Target]) -> str:
    counts = Counter(target.kind for target in targets)
    return " and ".join(plural(count, kind) for kind, count in sorted(counts.items()))


def _described(targets: Sequence[Target], runs: Sequence[Run], name: str) -> str:
    if targets[0].kind != "run":
        return f"{_counted(targets)} of {name if runs[1:] else runs[0].run}"
    return f"{len(targets):,} of the runs of {name}" if runs[1:] else f"the run {runs[0].run}"


def _experiment_if_needed(engine: Engine, runs: Sequence[Run]) -> str:
    """The end of a description, for a run whose name is in other experiments too, as seed1/monitor often is."""
    run, *others = runs
    if others or not engine.rows("FROM runs WHERE run = ? AND experiment <> ?", [run.run, run.experiment]):
        return ""
    return f" in the experiment {run.experiment}"


def _nothing_to_restore(asked: Sequence[Target], described: str) -> str:
    subject = f"{described} are not retracted on their own" if asked[1:] else f"{described} is not retracted on its own"
    if asked[0].kind == "run":
        return f"{subject}; a trial is restored by its step, and an episode or a rollout by its id or a query"
    return f"{subject}; a retracted run is restored as a whole"


def _were(count: int) -> str:
    return f"{count:,} {'was' if count == 1 else 'were'}"


def _notes(engine: Engine, targets: Sequence[Target], again: int) -> Iterator[str]:
    if again:
        yield f"{_were(again)} retracted already"
    chosen, runs = set(targets), _of_runs(targets)
    served = (Target(run_id, "rollout", key) for run_id, key in engine.rows(_SERVED, runs))
    if counted := _counted(item for item in served if item in chosen or Target(item.run_id, "run") in chosen):
        yield f"{counted} had already been served, so the trainer may have learned from them"
    if targets[0].kind == "run" and (rest := [run for (run,) in engine.rows(_REST_OF_SEEDS, runs)]):
        others = few_and_more(rest, 1)
        yield f"its seed still counts in reports through {others}; name the seed's folder to retract all of it"


def _notes_on_undo(targets: Sequence[Target], skipped: int, before: dict[Target, _State]) -> Iterator[str]:
    if skipped:
        yield f"{_were(skipped)} not retracted"
    restored = set(targets)
    rest = [target for target, state in before.items() if state.retracted and target not in restored]
    rest = [target for target in rest if not before[target].cache_only]
    if targets[0].kind == "run":
        if counted := _counted(target for target in rest if Target(target.run_id, "run") in restored):
            yield f"still retracted on their own: {counted}"
    elif any(target.kind == "run" for target in rest):
        yield "the whole run is still retracted; undo that too to bring them back"


def login() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return None
