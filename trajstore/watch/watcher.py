"""The watcher's loop: look, load what changed, publish. All that it must remember is in the log."""

from __future__ import annotations

import queue
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from trajstore.engine import Engine
from trajstore.errors import NewerFormatError, TrajstoreError
from trajstore.ingest import sources
from trajstore.ingest.discovery import as_requested
from trajstore.ingest.formats import registry
from trajstore.ingest.formats.cloudai.config import read_request
from trajstore.ingest.loader import Loaded, Loader
from trajstore.ingest.options import Request
from trajstore.ingest.summary import IngestSummary
from trajstore.text.lines import printable
from trajstore.text.phrases import plural
from trajstore.watch.backlog import Backlog
from trajstore.watch.notifier import Notifier
from trajstore.watch.scanner import Scanner

_SCAN_SHARE = 0.012  # Of one core, for the items that are not active.
_PUBLISH_EVERY_S = 0.25
_SETTLE_S = 0.03
_TURN_S = 0.5  # No further file is begun after this long, so that a backlog holds up neither publishing nor a stop.
_LONG_FILE_S = 3.0  # After so long, the rest of a file waits for its next turn.
_FILES_PER_TURN = 500
_LAST_LOOK_S = 5.0
_LAST_TURN_S = 15.0  # From the request to stop.
_LONGEST_STORE_PAUSE_S = 60.0
_REMEMBERED = 10_000
_WARNINGS_PER_FILE = 5
_RUNS_PER_FILE = 20


@dataclass
class Status:
    folders: int = 0
    files: int = 0
    new_rows: int = 0
    bad_lines: int = 0
    unreadable: int = 0
    notifications: bool = False
    last_row_at: float | None = None


class Display(Protocol):
    def update(self, status: Status) -> None: ...

    def info(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...


class Watcher:
    def __init__(
        self, engine: Engine, request: Request, display: Display, *, interval: float, notifications: bool
    ) -> None:
        self._engine = engine
        self._request = request
        self._display = display
        self._interval = interval
        self._scored: dict[object, None] = {}
        self._config = read_request(request)
        self._hints: queue.SimpleQueue[set[str]] = queue.SimpleQueue()
        self._scanner = Scanner(
            request.paths, engine.layout.root, display.warn, display.info, request.encoding, request.options
        )
        self._notifier = Notifier(self._hints, engine.layout.root) if notifications else None
        self._backlog = Backlog()
        self._loader: Loader | None = None
        self._configured: dict[object, None] = {}
        self._warned: dict[object, None] = {}
        self._overhead_s = 0.0  # What the last turn took besides loading. A turn loads for at least as long.
        self._store_failures = 0
        self._store_retry_at = 0.0
        self._stopped_at: float | None = None
        self.status = Status(notifications=notifications)

    def stop(self) -> None:
        """Safe in a signal handler. What has been written by now is still loaded, if that does not take too long."""
        self._stopped_at = self._stopped_at or time.monotonic()
        self._hints.put(set())

    def run(self) -> None:
        next_look = 0.0
        try:
            while self._stopped_at is None:
                if time.monotonic() >= next_look:
                    next_look = time.monotonic() + self._interval
                    self._look()
                self._turn()
                self._wait(min(self._pause(), next_look - time.monotonic()))
            self._finish(self._stopped_at + _LAST_TURN_S)
        finally:
            if self._notifier is not None:
                self._notifier.close()
            if self._loader is not None:
                self._loader.close()

    def _finish(self, deadline: float) -> None:
        """There is only one more look, so files that keep growing do not put off the end."""
        saw_all = self._scanner.sweep(time.monotonic() + _LAST_LOOK_S)
        self._count()
        self._store_retry_at = 0.0
        self._turn(deadline)
        while self._backlog and not self._store_failures and time.monotonic() < deadline:
            self._turn(deadline)
        if not saw_all:
            self._display.warn("there was no time to check all quiet files; the next watch or ingest does")
        if self._backlog:
            self._display.warn(f"the next watch or ingest has {plural(len(self._backlog), 'file')} left to load")

    def _look(self) -> None:
        self._scanner.look(_SCAN_SHARE * self._interval)
        self._count()
        if self._notifier is not None and self.status.notifications:
            self._notifier.follow(self._scanner.existing_roots())
            if self._notifier.refusal is not None:
                self.status.notifications = False
                self._display.warn(
                    f"notifications are off ({self._notifier.refusal}); changes are found by checking alone. "
                    "To have them, raise fs.inotify.max_user_watches or max_user_instances and start again"
                )

    def _count(self) -> None:
        self.status.folders, self.status.files = self._scanner.folder_count, self._scanner.source_count

    def _pause(self) -> float:
        if self._backlog and not self._store_failures:
            return 0
        return _SETTLE_S if self._scanner.is_due else _PUBLISH_EVERY_S

    def _wait(self, seconds: float) -> None:
        paths: set[str] = set()
        try:
            paths |= self._hints.get(timeout=max(seconds, 0))
            while True:
                paths |= self._hints.get_nowait()
        except queue.Empty:
            self._scanner.hint(paths)

    def _turn(self, deadline: float | None = None) -> None:
        changed = self._scanner.take_changed()
        self._backlog.add(changed)
        if time.monotonic() >= self._store_retry_at:
            try:
                self._load(deadline)
                self._engine.projection.publish(wait_s=2)
            except NewerFormatError:
                raise
            except TrajstoreError as error:
                self._store_failed(error)
            else:
                if self._store_failures > 1:
                    self._display.info("the store can be written again")
                self._store_failures = 0
        self._warn_once(registry.plug_in_failures())
        self.status.unreadable = self._backlog.unreadable
        self._display.update(self.status)

    def _store_failed(self, error: TrajstoreError) -> None:
        """Report a lasting failure, such as a full disk. A single one may only mean that the lock was held long."""
        self._store_failures += 1
        if self._store_failures == 2 or self._stopped_at is not None:
            self._display.warn(str(error))
        self._store_retry_at = time.monotonic() + min(self._store_failures / 2, _LONGEST_STORE_PAUSE_S)

    def _load(self, deadline: float | None) -> None:
        """Files stay in the backlog until their events are on disk. Before a stop, they share one turn if they can."""
        paths, turn_began = [], time.monotonic()
        for path in self._backlog.all()[:_FILES_PER_TURN] if deadline else self._backlog.first(_FILES_PER_TURN):
            if self._scanner.holds(path):
                paths.append(path)
            else:
                self._backlog.drop(path)
        if not paths:
            return
        found = [as_requested(sources.identify(Path(path)), self._request) for path in paths]
        loader = self._loader = self._loader or Loader(self._engine, hold_tail=True)
        outcomes: dict[sources.Source, tuple[IngestSummary, Loaded, float]] = {}
        try:
            loader.expect(found, only=True)
            deadline = deadline or time.monotonic() + max(_TURN_S, self._overhead_s)
            for source in found:
                summary, began = IngestSummary(), time.monotonic()
                loaded = loader.load(source, summary, pause_after_s=_LONG_FILE_S)
                outcomes[source] = summary, loaded, time.monotonic() - began
                if time.monotonic() > deadline:
                    break
            loader.flush()
            self._configure(loader, list(outcomes))
            loader.complete_recorded_trials()
            self._assign_roles(loader, list(outcomes))
            loader.flush()
        except TrajstoreError:
            self._loader = None
            loader.close()
            raise
        self._overhead_s = min(
            time.monotonic() - turn_began - sum(took for *_, took in outcomes.values()), _LONG_FILE_S
        )
        for source, outcome in outcomes.items():
            self._report(source, *outcome)

    def _configure(self, loader: Loader, found: list[sources.Source]) -> None:
        keys = {(source.run_id, loader.has_lines(source)) for source in found}
        keys = {key for key in keys if key not in self._configured}
        if not keys or self._config is None:
            return
        warnings = []
        try:
            # A new run may come with a new scenario file.
            self._config = read_request(self._request) or self._config
        except TrajstoreError as error:
            warnings.append(f"{error}; the configuration as last read is used")
        summary = IngestSummary()
        loader.configure(self._config, {run_id for run_id, _ in keys}, summary)
        loader.flush()
        for key in keys:
            _remember(self._configured, key)
        self._warn_once([*warnings, *summary.warnings])

    def _warn_once(self, warnings: Iterable[object]) -> None:
        for message in map(str, warnings):
            if _remember(self._warned, message):
                self._display.warn(message)

    def _assign_roles(self, loader: Loader, found: list[sources.Source]) -> None:
        new = {source.id for source in found if source.id not in self._scored and loader.has_lines(source)}
        if new and self._request.roles is not None:
            summary = IngestSummary()
            loader.assign_roles(self._request.roles, new, summary)
            for source in new:
                _remember(self._scored, source)
            for notice in summary.warnings:
                self._display.warn(str(notice))

    def _report(self, source: sources.Source, summary: IngestSummary, loaded: Loaded, seconds: float) -> None:
        path = printable(source.path)
        if summary.new_rows:
            self.status.new_rows += summary.new_rows
            self.status.last_row_at = time.time()
            runs, what = list((+loaded.new_rows).items()), "new rollout" if summary.new_rollouts else "new row"
            if not 0 < len(runs) <= _RUNS_PER_FILE:
                runs = [(f"{plural(len(runs), 'run')} of {path}" if runs else path, summary.new_rows)]
            for run, count in runs:
                self._display.info(f"{run}: {plural(count, what)}")
        if count := summary.corrected_rows:
            self._display.info(f"{path}: {plural(count, 'row')} corrected")
        if count := summary.new_components:
            self._display.info(f"{summary.manifests[0]}: {plural(count, 'new component')}")
        self.status.bad_lines += summary.bad_lines
        troubles = self._backlog.done(str(source.path), summary, seconds)
        if loaded.paused:
            self._backlog.add({str(source.path): 0})
        # A warning that applies to many files is given for the first.
        troubles = [one for one in troubles if one in summary.problems or _remember(self._warned, one.message)]
        for notice in summary.first_bad_lines + troubles[:_WARNINGS_PER_FILE]:
            self._display.warn(str(notice))
        if len(troubles) > _WARNINGS_PER_FILE:
            self._display.warn(f"{path}: {len(troubles) - _WARNINGS_PER_FILE:,} more cannot be read")


def _remember(recent: dict[object, None], key: object) -> bool:
    """Whether the key is new. The one that came up least recently makes room."""
    is_new = key not in recent
    recent.pop(key, None)
    recent[key] = None
    if len(recent) > _REMEMBERED:
        del recent[next(iter(recent))]
    return is_new
