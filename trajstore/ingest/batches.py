"""Writing an ingest's events in large frames, and projecting them on a second thread meanwhile.

A batch spans files, because a sync per file would cost more than reading it. Each publication copies the last slot
and rewrites its last row group, so one that has begun goes on taking frames for a while if they come quickly.
"""

from __future__ import annotations

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Empty, SimpleQueue

from trajstore.events import Event, LinesRead
from trajstore.log.writer import LogWriter
from trajstore.projection.projection import Projection

_FRAME_BYTES = 4 << 20
_FRAME_SECONDS = 1.0
_PUBLISH_BYTES = 12 << 20
_FOLLOW_SECONDS, _FOLLOW_GAP_SECONDS = 2.5, 0.3  # The lock is held meanwhile, and readers wait for it.
_PUBLISH_SECONDS = 10.0
_SMALL_EVENT_BYTES = 300


class Batches:
    """`projection` is None for workers that leave publishing to their parent."""

    def __init__(self, writer: LogWriter, projection: Projection | None) -> None:
        self._writer = writer
        self._projection = projection
        self._threads = ThreadPoolExecutor(2, "trajstore-ingest")
        self._events: list[Event] = []
        self._bytes = self._unpublished = 0
        self._written_at = time.monotonic()
        self._published_at = -math.inf
        self._writing: Future[None] | None = None
        self._publishing: Future[None] | None = None
        self._news: SimpleQueue[bool] = SimpleQueue()  # For the publication: a frame was written, or none will follow.

    def add(self, event: Event) -> None:
        self._events.append(event)
        self._bytes += _SMALL_EVENT_BYTES
        if isinstance(event, LinesRead):
            rows = event.rows
            self._bytes += sum(map(len, (rows.action, rows.observation, rows.env_params, rows.extra)))
            self._bytes += 50 * len(event.lines) + sum(len(text) for _, text in rows.bad.values())
        if self._bytes >= _FRAME_BYTES or time.monotonic() - self._written_at > _FRAME_SECONDS:
            self._write()
            self._publish_if_due()

    def _write(self) -> None:
        self._wait_for_write()
        events, self._events = self._events, []
        self._unpublished += self._bytes
        self._bytes, self._written_at = 0, time.monotonic()
        if events:
            self._writing = self._threads.submit(self._append, events)

    def _append(self, events: list[Event]) -> None:
        self._writer.append(events, compress=True)
        self._news.put(True)

    def _wait_for_write(self) -> None:
        """A failure is raised again on every call: a later frame's cursors would vouch for the lost one."""
        if self._writing is not None:
            self._writing.result()

    def _publish_if_due(self) -> None:
        if self._publishing is not None and not self._publishing.done():
            return
        if self._unpublished >= _PUBLISH_BYTES or time.monotonic() - self._published_at > _PUBLISH_SECONDS:
            self._unpublished, self._published_at = 0, time.monotonic()
            self._start_publishing()

    def _start_publishing(self) -> None:
        """A lasting failure shows in the caller's final publish."""
        news = self._news = SimpleQueue()
        deadline = time.monotonic() + _FOLLOW_SECONDS

        def more() -> bool:
            try:
                return time.monotonic() < deadline and news.get(timeout=_FOLLOW_GAP_SECONDS)
            except Empty:
                return False

        if self._projection is not None:
            self._publishing = self._threads.submit(self._projection.publish, more=more)

    def flush(self) -> None:
        """Put every event so far on disk."""
        self._write()
        self._wait_for_write()
        self._news.put(False)

    def close(self) -> None:
        self._news.put(False)
        self._threads.shutdown()
