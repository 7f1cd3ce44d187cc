"""The watcher's loop: look, load what changed, publish. All that it must remember is in the log."""

from __future__ import annotations

import queue
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from trajstore.errors import NewerFormatError, TrajstoreError, reason
from trajstore.ingest import sources
from trajstore.ingest.cloudai.config import read_options
from trajstore.ingest.session import IngestSession
from trajstore.ingest.summary import IngestSummary
from trajstore.ingest.text import printable
from trajstore.query.engine import Engine
from trajstore.watch.notifier import Notifier
from trajstore.watch.scanner import Scanner

_SCAN_SHARE = 0.012  # Of one core, for the items that are not active.
_LEAST_SCAN_S = 0.01
_PUBLISH_EVERY_S = 0.25
_SETTLE_S = 0.03
_PATIENCE_S = 2.0  # A file that cannot be read is usually just half-written.
_RETRY_S = 30.0
_FILES_PER_TURN = 500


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
        self,
        engine: Engine,
        roots: Sequence[Path],
        display: Display,
        *,
        interval: float,
        notifications: bool,
        config: Path | None = None,
        system: str | None = None,
    ) -> None:
        self._engine = engine
        self._display = display
        self._interval = interval
        self._options = (config, system)
        self._config = read_options(config, system)
        self._hints: queue.SimpleQueue[set[str]] = queue.SimpleQueue()
        self._scanner = Scanner(roots, engine.layout.root, self._scan_failed)
        self._notifier = Notifier(self._hints, engine.layout.root, display.warn) if notifications else None
        self._session: IngestSession | None = None
        self._due: dict[Path, float] = {}
        self._troubled_since: dict[Path, float] = {}
        self._said: dict[object, str] = {}
        self._configured: set[tuple[str, bool]] = set()
        self._store_retry_at = 0.0
        self._stopping = False
        self.status = Status()

    def stop(self) -> None:
        """Safe in a signal handler. What is being loaded is finished first."""
        self._stopping = True
        self._hints.put(set())

    def run(self) -> None:
        next_look = 0.0
        try:
            while not self._stopping:
                if time.monotonic() >= next_look:
                    next_look = time.monotonic() + self._interval
                    self._look()
                self._turn()
                soon = self._scanner.is_due or any(at <= time.monotonic() for at in self._due.values())
                self._wait(min(_SETTLE_S if soon else _PUBLISH_EVERY_S, next_look - time.monotonic()))
            self._scanner.look(_LEAST_SCAN_S)
            self._turn()
        finally:
            if self._notifier is not None:
                self._notifier.close()
            if self._session is not None:
                self._session.close()

    def _look(self) -> None:
        self._scanner.look(max(_SCAN_SHARE * self._interval, _LEAST_SCAN_S * min(self._interval, 1)))
        roots = self._scanner.existing_roots()
        for root in roots:
            if self._said.get(Path(root), "").startswith("waiting"):
                del self._said[Path(root)]
                self._display.info(f"{printable(Path(root))} is there now")
        if self._notifier is not None:
            self._notifier.follow(roots)
            self.status.notifications = self._notifier.working
        self.status.folders, self.status.files = self._scanner.folder_count, self._scanner.source_count

    def _wait(self, seconds: float) -> None:
        paths: set[str] = set()
        try:
            paths |= self._hints.get(timeout=max(seconds, 0))
            while True:
                paths |= self._hints.get_nowait()
        except queue.Empty:
            self._scanner.hint(paths)

    def _turn(self) -> None:
        now = time.monotonic()
        self._due |= dict.fromkeys(self._scanner.take_changed(), now)
        if now >= self._store_retry_at:
            paths = [path for path, at in self._due.items() if at <= now][:_FILES_PER_TURN]
            try:
                if paths:
                    self._load(paths)
                self._engine.projection.publish(wait_s=2)
            except NewerFormatError:
                raise
            except TrajstoreError as error:  # A full disk, say. The files stay due, and the cursors are read anew.
                self._say("store", str(error))
                self._store_retry_at = time.monotonic() + _PATIENCE_S
                self._due |= dict.fromkeys(paths, now)
                if paths and self._session is not None:
                    self._session.close()
                    self._session = None
            else:
                if self._said.pop("store", None):
                    self._display.info("the store can be written again")
        self.status.unreadable = sum(path in self._said for path in self._troubled_since)
        self._display.update(self.status)

    def _load(self, paths: list[Path]) -> None:
        session = self._session = self._session or IngestSession(self._engine, hold_tail=True)
        found = [sources.identify(path) for path in paths]
        session.expect(found)
        summaries = []
        for source in found:
            summaries.append(IngestSummary())
            session.load(source, summaries[-1])
        self._configure(session, found)
        session.flush()
        for source, summary in zip(found, summaries, strict=True):
            self._report(source, summary)

    def _configure(self, session: IngestSession, found: list[sources.Source]) -> None:
        keys = {(source.run_id, session.has_lines(source)) for source in found} - self._configured
        if keys and self._config is not None:
            try:
                self._config = read_options(*self._options)  # A new run may come with a new scenario file.
            except TrajstoreError as error:
                self._say("config", f"{error}; the configuration as last read is used")
            summary = IngestSummary()
            session.configure(self._config, {run_id for run_id, _ in keys}, summary)
            session.flush()
            self._configured |= keys
            for notice in summary.warnings:
                self._say(("config", notice.path), str(notice))

    def _report(self, source: sources.Source, summary: IngestSummary) -> None:
        path, now = source.path, time.monotonic()
        del self._due[path]
        if summary.new_rows:
            self.status.new_rows += summary.new_rows
            self.status.last_row_at = time.time()
            self._display.info(f"{source.run}: {summary.new_rows:,} new row{'s' * (summary.new_rows > 1)}")
        self.status.bad_lines += summary.bad_lines
        for notice in summary.first_bad_lines:
            self._display.warn(str(notice))
        trouble = "; ".join(map(str, summary.problems + summary.warnings))
        if not trouble or not path.exists():
            self._troubled_since.pop(path, None)
            self._said.pop(path, None)
        elif now - self._troubled_since.setdefault(path, now) < _PATIENCE_S:
            self._due[path] = now + _PATIENCE_S
        else:
            self._say(path, trouble)
            if summary.problems:
                self._due[path] = now + _RETRY_S

    def _scan_failed(self, path: Path, error: OSError) -> None:
        missing = isinstance(error, FileNotFoundError)
        self._say(
            path,
            f"waiting for {printable(path)}, which is not there"
            if missing
            else f"cannot read {printable(path)}: {reason(error)}",
        )

    def _say(self, subject: object, message: str) -> None:
        """Warn once for as long as the trouble stays the same."""
        if self._said.get(subject) != message:
            self._said[subject] = message
            self._display.warn(message)
