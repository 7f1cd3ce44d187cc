"""Writing an ingest's events in large frames, and having them published now and then.

A batch spans files, because a sync per file would cost more than reading it.
"""

from __future__ import annotations

import time
from array import array
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from trajstore.events import Event, LinesRead, RolloutWritten, Rows
from trajstore.log.writer import LogWriter
from trajstore.projection.handover import Handover
from trajstore.projection.publisher import Publisher

_FRAME_BYTES = 4 << 20
_FRAME_SECONDS = 1.0
_SMALL_EVENT_BYTES = 300


class Batches:
    """`publisher` is None for workers that leave publishing to their parent."""

    def __init__(self, writer: LogWriter, publisher: Publisher | None) -> None:
        self._writer = writer
        self._publisher = publisher
        self._thread = ThreadPoolExecutor(1, "trajstore-ingest")
        self._events: list[Event] = []
        self._bytes = 0
        self._written_at = time.monotonic()
        self._handover: Handover | None = None
        self._writing: Future[None] | None = None

    def add(self, event: Event) -> None:
        self._bytes += _SMALL_EVENT_BYTES
        if isinstance(event, LinesRead):
            rows = compact(event.rows)
            event = replace(event, lines=array("q", event.lines), rows=rows)
            self._bytes += sum(map(len, (rows.action, rows.observation, rows.env_params, rows.extra)))
            self._bytes += 50 * len(event.lines) + sum(len(text) for _, text in rows.bad.values())
        elif isinstance(event, RolloutWritten):
            self._bytes += len(event.item)
        self._events.append(event)
        if self._bytes >= _FRAME_BYTES or time.monotonic() - self._written_at > _FRAME_SECONDS:
            self._write()
            if self._publisher is not None:
                self._publisher.publish_if_due()  # A lasting failure shows in the ingest's final publish.

    def _write(self) -> None:
        self._wait_for_write()
        events, size = self._events, self._bytes
        self._events, self._bytes, self._written_at = [], 0, time.monotonic()
        if self._publisher is not None:
            self._publisher.note(size)
            if size >= _FRAME_BYTES:
                self._handover = self._publisher.handover()
        if events:
            frame = partial(self._handover.offer, events, size) if self._handover else events
            self._writing = self._thread.submit(self._writer.append, frame, compress=True)

    def _wait_for_write(self) -> None:
        """A failure is raised again on every call: a later frame's cursors would vouch for the lost one."""
        if self._writing is not None:
            self._writing.result()

    def flush(self) -> None:
        """Put every event so far on disk."""
        self._write()
        self._wait_for_write()
        if self._publisher is not None:
            self._publisher.stop()

    def close(self) -> None:
        self._thread.shutdown()
        self._writer.close()
        if self._publisher is not None:
            self._publisher.close()
        if self._handover is not None:
            self._handover.clear()  # Another process may have projected those frames.


def compact(rows: Rows) -> Rows:
    """With the numbers in arrays. Keeping objects for each row until it is projected would slow every allocation."""
    with suppress(TypeError):  # A row lacks a number.
        rows = replace(rows, step=array("q", rows.step))
        rows = replace(rows, reward=array("d", rows.reward))
    return rows
