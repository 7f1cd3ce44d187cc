"""The state of one recorded run in this process, shared by every `Trajectory` opened on it through one store."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from trajstore import identity
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, StorageError, reason
from trajstore.events import Event, RunConfigured, RunOpened, TrialRecorded
from trajstore.log import clock
from trajstore.log.forks import on_fork
from trajstore.query.cache.stored_trials import Key, Trial
from trajstore.record import trial_values
from trajstore.record.components import Components

DIRECTIONS = ("maximize", "minimize")
_REMEMBERED_HITS = 100_000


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
    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name
        self.run_id = identity.named_run_id(name)
        self.scope = f"run:{self.run_id}"
        self.direction = DIRECTIONS[0]
        self._trials: list[Trial] = []
        self._unloaded_until = 0  # The trials up to this time were stored before `open`, and are not in that list yet.
        self.last_step = 0
        self.mirror: Mirror | None = None
        # The last cache hit for each key. `Trajectory.append` uses it to tell a cached repeat from a new sample.
        self.hits: dict[Key, Trial] = {}
        self._lock = threading.RLock()
        self._last_ns = 0
        self._opened_by: int | None = None
        self._unwritten: list[Event] = []
        on_fork(self)

    def forked(self) -> None:
        self._lock = threading.RLock()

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
        with self._lock:
            stored = self.engine.follower.settings(self.run_id)
            for what, given in (("scope", scope), ("direction", direction)):
                if stored is not None and given not in (None, getattr(stored, what)):
                    raise InvalidValueError(
                        f"the run {self.name!r} has the {what} {getattr(stored, what)!r}, not {given!r}; "
                        f"give the new {what} a run of its own"
                    )
            self.scope, self.direction = stored or (scope or self.scope, direction or self.direction)
            self.last_step, self._last_ns = self.engine.follower.end_of(self.run_id)
            self._trials, self._unloaded_until = [], self._last_ns
            self.mirror = mirror or self.mirror
            self._unwritten += [kind.registration() for kind in components.kinds]
            if objectives is not None:
                self._unwritten.append(RunConfigured(time_ns=time.time_ns(), run_id=self.run_id, objectives=objectives))
            self._opened_by = None
            try:
                self._write([])
            except StorageError:
                return  # A read-only store still answers lookups. The first append retries this write, or fails.
            self._update_mirror()

    @property
    def trials(self) -> list[Trial]:
        """The earlier trials are loaded only now, because a job that just looks up and appends does not need them."""
        with self._lock:
            if self._unloaded_until:
                stored = self.engine.follower.trials(self.run_id)
                self._trials[:0] = (trial for trial in stored if trial.order_ns <= self._unloaded_until)
                self._unloaded_until = 0
            return self._trials

    def check_writable(self) -> None:
        """Raise `StorageError` if the log cannot be written. Call this before running a costly job."""
        with self._lock:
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
        with self._lock:
            number = self.last_step + 1 if step is None else trial_values.step_number(step, self.last_step)
            if self.mirror is not None:
                self.mirror.check(has_env=trial["env_params"] is not None)
            event = TrialRecorded(
                time_ns=clock.after(self._last_ns),
                run_id=self.run_id,
                run=self.name,
                trial=int.from_bytes(os.urandom(8), signed=True),
                step=number,
                **{"scope": self.scope, **trial},
            )
            self._write([event])
            self._trials.append(event)
            self.last_step, self._last_ns = number, event.time_ns
            self._update_mirror()
            return event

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
        if self.mirror is not None:
            try:
                self.mirror.catch_up(self.trials)
            except (OSError, InvalidValueError) as error:
                # Raising would tell the caller that a stored trial was not stored.
                warnings.warn(
                    f"cannot write the mirror {self.mirror.path}: {reason(error)}. The store has every trial, "
                    "and the next append tries again",
                    stacklevel=4,
                )
