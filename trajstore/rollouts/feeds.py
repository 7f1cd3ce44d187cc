"""A buffer's inputs besides HTTP requests: batches that other processes requeue, and the rows of a database."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, StorageError, reason
from trajstore.events import BatchMarked, RolloutWritten
from trajstore.ingest.formats.safactory import database as safactory
from trajstore.ingest.formats.shared import sqlite
from trajstore.log.clock import Status, may_change_unseen, status_of, with_companions
from trajstore.log.frames import ZSTD
from trajstore.log.reader import LogReader

_REST_FACTOR = 9  # Pause for this many times the length of a scan, so that scans take a tenth of the time.
_BRIEF_SCAN_S = 0.1  # No pause follows a scan that is shorter than this.


class Requeues:
    """Follows the log for batches that other processes requeue. Their events wait in `pending` until handled."""

    def __init__(self, engine: Engine, run_id: str) -> None:
        self.pending: list[BatchMarked] = []
        self.own_writer = b""
        self._run_id = run_id
        self._log = engine.layout.log
        self._tail = LogReader(self._log, engine.projection.position())

    def read(self) -> None:
        try:
            for frame in self._tail.frames():
                if frame.header.writer != self.own_writer and not frame.header.flags & ZSTD:
                    self.pending += [
                        event
                        for event in frame.events()
                        if isinstance(event, BatchMarked) and (event.run_id, event.mark) == (self._run_id, "requeued")
                    ]
        except OSError as error:
            raise StorageError(f"cannot read the log in {self._log}: {reason(error)}") from error


class Database:
    """A SAfactory database, which need not exist yet. `warn` gets a topic and a message."""

    def __init__(self, engine: Engine, path: Path, run_id: str, warn: Callable[[str, str], None]) -> None:
        self._path = path
        self._warn = warn
        self._steps = safactory.StepReader(path, run_id, engine.sql)
        self._scanned: Status | None = None
        self._scan_at = 0.0

    def hurry(self) -> None:
        """Make the next `poll` scan the database without the usual pause."""
        self._scan_at = 0.0

    async def poll(self, store: Callable[[list[RolloutWritten]], Awaitable[None]]) -> None:
        """Give `store` the new and changed rows, a page at a time."""
        if (began := time.monotonic()) >= self._scan_at:
            await self._scan(store)
            spent = time.monotonic() - began
            self._scan_at = time.monotonic() + _REST_FACTOR * spent if spent > _BRIEF_SCAN_S else 0.0

    async def _scan(self, store: Callable[[list[RolloutWritten]], Awaitable[None]]) -> None:
        path, now = os.path.realpath(self._path), time.time_ns()
        try:
            if not os.path.exists(path):
                return
            status = with_companions(status_of(path), [sqlite.journal_of(Path(path))])
            if status == self._scanned:
                return
            with contextlib.closing(self._steps.changes()) as pages:
                while page := await asyncio.to_thread(next, pages, None):
                    for problem in filter(None, (event.problem for event in page)):
                        self._warn("row", f"{path}: {problem}")
                    await store(page)
        except (OSError, InvalidValueError) as error:
            self._warn("database", f"{path}: {error}")
        else:
            self._scanned = None if may_change_unseen(status, now) else status

    def close(self) -> None:
        self._steps.close()
