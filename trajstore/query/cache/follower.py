"""The current state of runs and of the cache, from SQL over the projection plus the log's tail.

The tail is the part of the log after the projected position. Only recorded trials and newly opened runs are applied
from it. Any other event that affects lookups, such as a retraction or an ingest, discards the state in memory and
reloads it with SQL, so the rules for those events exist only in SQL. While the log is small and has no such event, it
is read entirely as the tail and DuckDB is never loaded.
"""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
from bisect import insort
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from trajstore import events, identity
from trajstore.errors import StorageError, reason
from trajstore.log.forks import on_fork
from trajstore.log.frames import ZSTD, Frame
from trajstore.log.position import Position
from trajstore.log.reader import LogReader, list_segments
from trajstore.log.signals import is_held
from trajstore.query.cache.stored_trials import (
    JOBS,
    Key,
    ScopeMemo,
    Trial,
    key_of_job,
    run_trials,
    spelled,
    trial_order,
)
from trajstore.query.database import Database
from trajstore.upgrades import upgraded

_SMALL_LOG_BYTES = 4 << 20
_SMALL_LOG_SEGMENTS = 500
_LONGEST_TAIL = 100_000
# For this long after the log was last checked, a hit may be served from memory without another check. A retraction
# waits this long before it returns, so that no process serves the retracted trial afterwards.
LEASE_NS = 10_000_000
# The store is checked to be still there when the log's folder has changed, and otherwise after this long.
_ANCHOR_NS = 1_000_000_000


class RunSettings(NamedTuple):
    scope: str
    direction: str


class RunEnd(NamedTuple):
    """The highest step of a run and the time of its last trial; zeros if it has none."""

    step: int = 0
    time_ns: int = 0


class Follower:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._lock = threading.RLock()
        self._reader: LogReader | None = None
        self._reset()
        on_fork(self)

    def _reset(self) -> None:
        self._stale = False
        self._lease_end = self._anchored_until = 0
        self._tail_length = 0
        self._runs: dict[str, RunSettings] = {}
        self._projected_runs: set[str] = set()
        self._is_projected = False  # Whether a part of the log is not in the tail.
        # The time up to which the trials of a run, or one trial, may not be reused. They may not have arrived yet.
        self._retracted: dict[tuple[str, int | None], float] = {}
        self._memos: dict[str, ScopeMemo] = {}
        self._projected_ends: dict[str, list[tuple[int, int]]] = {}
        self._highest_steps: dict[str, int] = {}  # Of each run, in the tail.
        self._tail_by_run: dict[str, list[Trial]] = {}
        self._tail_by_key: dict[tuple[str, Key], list[Trial]] = {}

    def forked(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:  # Another thread was in the middle of an update.
            self._lock, self._reader = threading.RLock(), None
            self._reset()

    def is_in_use_by_this_thread(self) -> bool:
        return is_held(self._lock)

    def settings(self, run_id: str) -> RunSettings | None:
        with self._lock:
            self._poll()
            return self._runs.get(run_id)

    def trials(self, run_id: str) -> list[Trial]:
        """A recorded run's trials, in order."""
        with self._lock:
            self._poll()
            stored = run_trials(self.database, run_id) if run_id in self._projected_runs else []
            return _merged(stored, self._tail_by_run.get(run_id, []))

    def end_of(self, run_id: str) -> RunEnd:
        """How far all processes have got in a run. Only the first call may need a query."""
        with self._lock:
            self._poll()
            if run_id in self._projected_runs and run_id not in self._projected_ends:
                chosen = f"run_id = {spelled(run_id)}"
                query = f"SELECT max(step), max(time_ns) FROM internal.recordings WHERE {chosen}"
                self._projected_ends[run_id] = [end for end in self.database.projected(query) if end[0] is not None]
            recent = [(self._highest_steps[run_id], last.order_ns) for last in self._tail_by_run.get(run_id, [])[-1:]]
            return RunEnd(*map(max, zip(*self._projected_ends.get(run_id, []), *recent, strict=True)))

    def hit(self, scope: str, key: Key, choose: Callable[[list[Trial]], Trial | None]) -> Trial | None:
        """The trial that `choose` picks from the reusable trials with this key, or None.

        The log is always checked for new events before a miss is reported. Before a hit, it is checked only if the
        lease (`LEASE_NS`) has expired.
        """
        with self._lock:
            if time.monotonic_ns() < self._lease_end and not self._stale:
                found = choose(self._remembered(scope, key))
                if found is not None:
                    return found
            self._catch_up()
            return choose(self._remembered(scope, key))

    def samples_of_many(self, scope: str, keys: Iterable[Key]) -> list[list[Trial]]:
        """The reusable trials of each identity, earliest first."""
        with self._lock:
            self._catch_up()
            return [list(self._remembered(scope, key)) for key in keys]

    def _remembered(self, scope: str, key: Key) -> list[Trial]:
        recent = self._tail_by_key.get((scope, key), [])
        memo = self._memos.get(scope)
        if memo is None:
            if not self._is_projected:
                return recent
            memo = self._memos[scope] = ScopeMemo(self.database, scope)
        return _merged(memo.get(key), recent) if recent else memo.get(key)

    def _catch_up(self) -> None:
        """Only lookups skip quiet segments. A step number is taken even by an append that never returned."""
        self._poll(skip_quiet=True)
        if self._stale:
            self._reload()
            # If this makes the state stale again, the event came after the lookup began, so it can wait for the next
            # lookup.
            self._poll()

    def _poll(self, *, skip_quiet: bool = False) -> None:
        started = time.monotonic_ns()
        try:
            if self._reader is None and self._log_is_small():
                self._reader = LogReader(self.database.layout.log, Position())
            if self._reader is None or not self._read_tail(self._reader.frames(skip_quiet=skip_quiet)):
                self._reload()
                self._poll()
            elif self._reader.folder_changed or started > self._anchored_until:
                self.database.anchor.check()
                self._reader.folder_changed, self._anchored_until = False, started + _ANCHOR_NS
        except BaseException as error:
            self._reader = None  # The position may be past a frame whose events were not applied.
            self._reset()
            if isinstance(error, OSError):
                raise StorageError(f"cannot read the log in {self.database.layout.log}: {reason(error)}") from error
            raise
        self._lease_end = started + LEASE_NS

    def _log_is_small(self) -> bool:
        folder = self.database.layout.log
        names = list_segments(folder)
        with contextlib.suppress(FileNotFoundError):
            return (
                len(names) <= _SMALL_LOG_SEGMENTS
                and sum(os.stat(folder / name).st_size for name in names) <= _SMALL_LOG_BYTES
            )
        return False

    def _read_tail(self, frames: Iterable[Frame]) -> bool:
        """Apply the new events in the log. Returns False if the tail has grown too long to keep in memory."""
        for frame in frames:
            if frame.header.flags & ZSTD:  # Only ingests compress their frames. Decoding one would load PyArrow.
                self._stale = True
                continue
            for event in frame.events():
                if isinstance(event, events.TrialRecorded):
                    self._add_trial(upgraded(event))
                elif isinstance(event, events.RunOpened) and event.kind != "curve":
                    self._runs.setdefault(event.run_id, RunSettings(event.scope, event.direction))
                elif event.changes_lookups:
                    self._stale = True
            if self._tail_length > _LONGEST_TAIL:
                return False
        return True

    def _add_trial(self, event: Any) -> None:
        self._tail_length += 1
        self._highest_steps[event.run_id] = max(event.step, self._highest_steps.get(event.run_id, 0))
        insort(self._tail_by_run.setdefault(event.run_id, []), event, key=trial_order)
        retracted = any(
            event.time_ns <= self._retracted.get((event.run_id, trial), -1) for trial in (None, event.trial)
        )
        if event.status == "ok" and event.settled and not event.cached and not retracted:
            key = identity.key(event.action_digest, event.env_digest, event.components_digest)
            insort(self._tail_by_key.setdefault((event.scope, key), []), event, key=trial_order)
            if event.job_key is not None:
                insort(self._tail_by_key.setdefault((JOBS, key_of_job(event.job_key)), []), event, key=trial_order)

    def _reload(self) -> None:
        """Discard the state in memory and load it again from the projection.

        The log position is taken before the queries run, so their results include at least everything up to it.
        """
        self._reader = None
        self._reset()
        position = self.database.projection.refreshed_position()
        self._is_projected = True
        for run_id, *settings in self.database.projected("SELECT run_id, scope, direction FROM internal.recorded_runs"):
            self._runs[run_id] = RunSettings(*settings)
            self._projected_runs.add(run_id)
        self._retracted = {
            (run_id, trial): made_ns if cache_only and trial is None else math.inf
            for run_id, trial, cache_only, made_ns in self.database.projected(
                "SELECT run_id, trial, cache_only, made_ns FROM internal.retracted"
            )
        }
        self._reader = LogReader(self.database.layout.log, position)


def _merged(stored: list[Trial], recent: list[Trial]) -> list[Trial]:
    """Merge the lists in trial order, without duplicates. The projection may already include part of the tail."""
    if not stored or not recent:
        return stored or recent
    known = {trial.trial for trial in stored}
    return sorted([*stored, *(trial for trial in recent if trial.trial not in known)], key=trial_order)
