"""A buffer's inputs besides HTTP requests: what other processes write to its run, and the rows of a database."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path

from msgspec.structs import replace

from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, StorageError, reason
from trajstore.events import BatchMarked, Event, ItemRetracted, Retracted, RolloutWritten
from trajstore.ingest.formats.safactory import database as safactory
from trajstore.ingest.formats.safactory.rows import Verdict
from trajstore.ingest.formats.shared import sqlite
from trajstore.log.clock import Status, may_change_unseen, status_of, with_companions
from trajstore.log.frames import ZSTD
from trajstore.log.reader import LogReader
from trajstore.text.phrases import plural

_REST_FACTOR = 9  # Pause for this many times the length of a scan, so that scans take a tenth of the time.
_BRIEF_SCAN_S = 0.1  # No pause follows a scan that is shorter than this.


class Tail:
    """Follows the log for what other processes do to a run. The events wait here until they are handled."""

    def __init__(self, engine: Engine, run_id: str, own_writer: Callable[[], bytes]) -> None:
        self.requeues: list[BatchMarked] = []
        self.retractions: list[ItemRetracted | Retracted] = []
        self.added: dict[str, int] = {}  # By key, the time of each item that was recorded or merged in.
        self._own_writer = own_writer
        self._run_id = run_id
        self._log = engine.layout.log
        self._reader = LogReader(self._log, engine.projection.position())
        self._reading = asyncio.Lock()
        self._found: list[Event] = []  # Kept apart, because another thread fills it.

    async def read(self, *, in_thread: bool) -> None:
        """Read to the end of the log. Without `in_thread`, no other task runs between that and the return."""
        async with self._reading:
            if in_thread:
                await asyncio.to_thread(self._read)
            else:
                self._read()
            found, self._found = self._found, []
        for event in found:
            if isinstance(event, ItemRetracted | Retracted):
                self.retractions.append(event)
            elif isinstance(event, BatchMarked) and event.mark == "requeued":
                self.requeues.append(event)
            elif isinstance(event, RolloutWritten) and event.digest is None:  # The server reads its database itself.
                self.added[event.key] = max(event.time_ns, self.added.get(event.key, 0))

    def _read(self) -> None:
        try:
            for frame in self._reader.frames():
                # Only ingests compress their frames. Decoding one would load PyArrow.
                if frame.header.writer != self._own_writer() and not frame.header.flags & ZSTD:
                    self._found += [
                        replace(event, item="", readable=None) if isinstance(event, RolloutWritten) else event
                        for event in frame.events()
                        if getattr(event, "run_id", None) == self._run_id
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

    def why_unservable(self, job: str | None, *, sessions: bool) -> str | None:
        """Why none of the rows could be served at the last scan. None if there are no rows, or one of them could."""
        causes: Counter[str] = Counter()
        for (row_job, verdict), count in self._steps.verdicts.items():
            if job not in (None, row_job):
                causes[f"of another job than {job!r:.80}"] += count
            elif verdict is Verdict.COMPLETES or (verdict is Verdict.STEP and not sessions):
                return None
            else:
                causes[verdict.value] += count
        listed = ", ".join(f"{count:,} {cause}" for cause, count in causes.most_common())
        return f"{self._path} has {plural(causes.total(), 'row')}, but none can be served: {listed}" if causes else None

    def close(self) -> None:
        self._steps.close()
