"""The state of one recorded run in this process, shared by every `Trajectory` opened on it through one store.

It changes under the writer's lock. The store is only read outside that lock; `log.signals` says why.
"""

from __future__ import annotations

import contextlib
import os
import time
import warnings
from bisect import insort
from collections.abc import Sequence
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any, Protocol

from trajstore import identity
from trajstore.engine import Engine
from trajstore.errors import (
    InvalidTypeError,
    InvalidValueError,
    StorageError,
    StoreRemovedError,
    TrajstoreError,
    reason,
)
from trajstore.events import Event, RunConfigured, RunOpened, TrialRecorded
from trajstore.log import copies
from trajstore.log.forks import on_fork
from trajstore.objectives import DIRECTIONS
from trajstore.query.cache.follower import RunEnd, RunSettings
from trajstore.query.cache.stored_trials import Key, Trial
from trajstore.record import trial_values
from trajstore.record.claims import turn_to_number
from trajstore.record.components import Components

_REMEMBERED_HITS = 100_000
_order = attrgetter("order_ns")


class Mirror(Protocol):
    """A file to which the run's trials are also written."""

    @property
    def path(self) -> Path: ...

    @property
    def run_id(self) -> str:
        """The id that the file would have as a run if it were ingested."""

    def check(self, *, has_env: bool) -> None:
        """Raise if the file cannot take such a trial."""

    def catch_up(self, trials: Sequence[Trial]) -> None:
        """Write those of the run's trials that the file lacks."""


class Run:
    """A `shared` run takes turns with other processes to number its steps, and has their trials too."""

    def __init__(self, engine: Engine, name: str, *, shared: bool = False) -> None:
        self.engine = engine
        self.name = name
        self.run_id = identity.named_run_id(name)
        self.scope = f"run:{self.run_id}"
        self.direction = DIRECTIONS[0]
        self.mirror: Mirror | None = None
        # The last cache hit for each key. `Trajectory.append` uses it to tell a cached repeat from a new sample.
        self.hits: dict[Key, Trial] = {}
        self._shared = shared
        self._trials: list[Trial] = []
        self._unloaded_until = 0  # The trials up to this time are in the store, and are not in that list yet.
        self._end = RunEnd()
        # Each append that was interrupted, with the run's end before and after it. Only the log tells if it was stored.
        self._doubtful: list[tuple[TrialRecorded, RunEnd, RunEnd]] = []
        self._opened_by: int | None = None
        self._unwritten: list[Event] = []
        on_fork(self)
        self.forked()

    def forked(self) -> None:
        self._writes = 0  # More than one is under way if a signal handler has interrupted the first.

    def __reduce__(self) -> tuple[Any, ...]:
        if self.mirror is not None:
            raise InvalidTypeError(
                f"the run {self.name!r} cannot be pickled, because only one process may write its mirror "
                f"{self.mirror.path}; open it without iteration_dir, or append the workers' results in this process"
            )
        self._shared = True
        token = self.engine.token, self.run_id
        return copies.reduced(self, token, _copy, self.engine, self.name, self.scope, self.direction)

    def __deepcopy__(self, memo: object) -> Run:
        return self

    def open(
        self,
        scope: str | None,
        direction: str | None,
        components: Components,
        mirror: Mirror | None,
        objectives: str | None = None,
    ) -> None:
        """Start the run, or resume it with what the store has of it. `objectives` is as in `RunConfigured`."""
        if direction not in (None, *DIRECTIONS):
            raise InvalidValueError(f"direction must be maximize or minimize, got {direction!r}")
        follower = self.engine.follower
        stored, end = follower.settings(self.run_id), follower.end_of(self.run_id)
        with self.engine.writer.lock:
            if stored is None and self._opened_by is not None:  # Another thread has just started it.
                stored = RunSettings(self.scope, self.direction)
            for what, given in (("scope", scope), ("direction", direction)):
                if stored is not None and given not in (None, getattr(stored, what)):
                    raise InvalidValueError(
                        f"the run {self.name!r} has the {what} {getattr(stored, what)!r}, not {given!r}; "
                        f"give the new {what} a run of its own"
                    )
            self.scope, self.direction = stored or (scope or self.scope, direction or self.direction)
            self._reach(end)
            self.mirror = mirror or self.mirror
            self._unwritten += [kind.registration() for kind in components.kinds]
            if objectives is not None:
                self._unwritten.append(RunConfigured(time_ns=time.time_ns(), run_id=self.run_id, objectives=objectives))
            self._opened_by = None
            try:
                self._write([])
            except StorageError:
                return  # A read-only store still answers lookups. The first append retries this write, or fails.
        if self.mirror is not None:
            self._load()
            with self.engine.writer.lock:
                self._update_mirror()

    def _reach(self, end: RunEnd) -> None:
        """Go on from what the store has. Its trials are loaded when they are needed."""
        with self.engine.writer.lock:
            self._unloaded_until = max(self._unloaded_until, end.time_ns)
            while not self._move_end(own := self._end, RunEnd(*map(max, own, end))):
                pass

    def _move_end(self, before: RunEnd, after: RunEnd) -> bool:
        """False, with nothing changed, if the end is no longer `before`: a signal handler has appended meanwhile."""
        self._end = after if (is_unchanged := self._end is before) else self._end
        return is_unchanged

    def _catch_up(self) -> None:
        """Take in the appends of other processes that share the run, and those that were interrupted here."""
        if self._shared:
            end = self.engine.follower.end_of(self.run_id)
            if end.step > self._end.step or end.time_ns > self._end.time_ns:
                self._reach(end)
        for doubt in self._doubtful[::-1]:
            event, before, after = doubt
            is_stored = any(trial.trial == event.trial for trial in self.engine.follower.trials(self.run_id))
            with self.engine.writer.lock:
                if not is_stored:
                    self._move_end(after, before)
                elif all(trial.trial != event.trial for trial in self._trials):
                    insort(self._trials, event, key=_order)
                with contextlib.suppress(ValueError):  # Another thread was first.
                    self._doubtful.remove(doubt)

    def _load(self) -> None:
        if until := self._unloaded_until:
            stored = [trial for trial in self.engine.follower.trials(self.run_id) if trial.order_ns <= until]
            with self.engine.writer.lock:
                count = len(self._trials)
                trials = stored + [trial for trial in self._trials[:count] if trial.order_ns > until]
                if self._unloaded_until == until:
                    self._trials[:count], self._unloaded_until = trials, 0
            self._load()

    @property
    def trials(self) -> list[Trial]:
        """The earlier trials are loaded only now, because a job that just looks up and appends does not need them."""
        self._catch_up()
        self._load()
        return self._trials

    @property
    def last_step(self) -> int:
        self._catch_up()
        return self._end.step

    def check_writable(self) -> None:
        """Raise `StorageError` if the log cannot be written. Call this before running a costly job."""
        with self.engine.writer.lock:
            self._write([])

    def note_lookup(self, key: Key, hit: Trial | None) -> None:
        if hit is None:
            self.hits.pop(key, None)
            return
        if len(self.hits) >= _REMEMBERED_HITS:
            self.hits = dict(islice(self.hits.copy().items(), _REMEMBERED_HITS // 2, None))
        self.hits[key] = hit

    def append(self, step: object, trial: dict[str, Any]) -> TrialRecorded:
        """Record a trial. `trial` holds fields of `TrialRecorded`, and may override the run's `scope`."""
        if not self._shared:
            self._catch_up_or_warn()
            return self._append(step, trial)
        with contextlib.suppress(TrajstoreError):
            self._catch_up()  # Before taking the turn, so that it is held only briefly.
        self.engine.anchor.check()
        with turn_to_number(self.engine, self.run_id):
            self._catch_up_or_warn()
            return self._append(step, trial, in_any_order=step is not None and self._is_free(step))

    def _catch_up_or_warn(self) -> None:
        """The caller has a result to store, even if the log cannot be read."""
        try:
            self._catch_up()
        except StoreRemovedError:
            raise
        except TrajstoreError as problem:
            warnings.warn(f"a step number may repeat: {problem}", stacklevel=4)

    def _is_free(self, step: object) -> bool:
        number = trial_values.step_number(step, 0)
        if number <= self._end.step and any(trial.step == number for trial in self.trials):
            raise InvalidValueError(f"the run {self.name!r} already has step {number}; without `step`, it is the next")
        return True

    def _append(self, step: object, trial: dict[str, Any], *, in_any_order: bool = False) -> TrialRecorded:
        if self.mirror is not None:
            self._load()
            self.mirror.check(has_env=trial["env_params"] is not None)
        with self.engine.writer.lock:
            writes, attempt = self._writes, None
            try:
                self._writes = writes + 1
                while True:
                    before = self._end
                    event = self._event(step, trial, RunEnd(0, before.time_ns) if in_any_order else before)
                    after = RunEnd(max(event.step, before.step), event.time_ns)
                    attempt = event, before, after
                    # The number is taken before the write, so that it stays taken wherever that is interrupted.
                    if self._move_end(before, after):
                        break
                self._write([event])
                insort(self._trials, event, key=_order)
                if not writes:
                    self._update_mirror()
                return event
            except BaseException as error:
                if attempt is not None and isinstance(error, StorageError):
                    self._move_end(after, before)
                elif attempt is not None:
                    self._doubtful.append(attempt)
                raise
            finally:
                self._writes = writes

    def _event(self, step: object, trial: dict[str, Any], last: RunEnd) -> TrialRecorded:
        now = time.time_ns()
        return TrialRecorded(
            time_ns=max(now, last.time_ns + 1),
            measured_ns=None if now > last.time_ns else now,
            run_id=self.run_id,
            run=self.name,
            trial=int.from_bytes(os.urandom(8), signed=True),
            step=last.step + 1 if step is None else trial_values.step_number(step, last.step),
            **{"scope": self.scope, **trial},
        )

    def _write(self, events: list[Event]) -> None:
        """Append events to the log, preceded by `RunOpened` if this writer has not opened the run yet.

        A forked child, or a store that was closed in the meantime, counts as a new writer.
        """
        opening: list[Event] = []
        writer = self.engine.presence.id
        if writer is None or writer != self._opened_by:
            heartbeat = self.engine.presence.begin()
            writer = heartbeat.writer
            opened = RunOpened(
                time_ns=time.time_ns(),
                run_id=self.run_id,
                run=self.name,
                scope=self.scope,
                direction=self.direction,
                mirror=self.mirror.run_id if self.mirror else None,
                writer=writer,
            )
            opening = [heartbeat, opened]
        self.engine.writer.append([*opening, *self._unwritten, *events])
        self._unwritten, self._opened_by = [], writer

    def _update_mirror(self) -> None:
        if self.mirror is not None and not self._unloaded_until:
            try:
                self.mirror.catch_up(self._trials[:])  # A copy, since a signal handler may append meanwhile.
            except (OSError, InvalidValueError) as error:
                # Raising would tell the caller that a stored trial was not stored.
                warnings.warn(
                    f"cannot write the mirror {self.mirror.path}: {reason(error)}. The store has every trial, "
                    "and the next append tries again",
                    stacklevel=5,
                )


def _copy(engine: Engine, name: str, scope: str, direction: str) -> Run:
    run = Run(engine, name, shared=True)
    run.scope, run.direction = scope, direction
    return run
