"""The unread events of the log, in batches that fit in memory and are safe to publish."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from trajstore.events import Event, LinesRead, StepsRecorded, ValuesLogged
from trajstore.log.disk import Disk
from trajstore.log.frames import Frame
from trajstore.log.reader import LogReader
from trajstore.projection.handover import Handover

_BATCH_BYTES = 20 << 20
_SMALL_START = 12  # A small first batch has about one frame of an ingest.
_BATCH_EVENTS = 61_440
_LOGGED_GROWTH = 8  # How much larger logged values are as rows than as MessagePack.
_STEP_BYTES = 300  # The memory overhead of a decoded environment step, in addition to its values.


def batches(
    reader: LogReader,
    disk: Disk,
    handover: Handover,
    more: Callable[[], bool] | None,
    on_progress: Callable[[int, int], None] | None,
    *,
    start_small: bool,
) -> Iterator[list[Event]]:
    """For `more` and `on_progress`, see `Projector`."""
    frames = _frames(reader, more, on_progress)
    most_bytes = _BATCH_BYTES // (_SMALL_START if start_small else 1)
    while batch := _next_batch(frames, reader, disk, handover, most_bytes):
        yield batch
        most_bytes = _BATCH_BYTES


def _frames(
    reader: LogReader, more: Callable[[], bool] | None, on_progress: Callable[[int, int], None] | None
) -> Iterator[Frame]:
    done = total = 0
    for name in reader.pending() if on_progress else ():
        with contextlib.suppress(FileNotFoundError):
            total += (reader.folder / name).stat().st_size - reader.position.offsets.get(name, 0)
    for frame in reader.frames():
        if on_progress:
            on_progress(min(done := done + frame.header.size, total - 1), total)
        yield frame
    while more and more():
        yield from reader.frames()


def _next_batch(
    frames: Iterator[Frame], reader: LogReader, disk: Disk, handover: Handover, most_bytes: int
) -> list[Event]:
    events: list[Event] = []
    size = 0
    segments = set()
    for frame in frames:
        new_events = handover.events(frame)
        events += new_events
        # Ingested lines are stored by column, so they take little memory, and each batch costs a plan of the rules.
        size += frame.header.raw_size // (2 if any(type(item) is LinesRead for item in new_events) else 1)
        size += sum(item.size + _STEP_BYTES * item.count for item in new_events if type(item) is StepsRecorded)
        size += sum(_LOGGED_GROWTH * item.size for item in new_events if type(item) is ValuesLogged)
        segments.add(frame.segment)
        if size >= most_bytes or len(events) >= _BATCH_EVENTS:
            break
    # Sync the segments first: a writer may be between its write and its sync, and a segment that was copied in was
    # never synced. Otherwise a power cut could remove a frame from the log that the tables already contain.
    if segments:
        disk.sync_path(reader.folder)
    for name in segments:
        with contextlib.suppress(FileNotFoundError):  # A compaction has moved its frames to a synced pack.
            disk.sync_path(reader.folder / name)
    return events
