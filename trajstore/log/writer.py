"""Appending to the log. Each process has a segment of its own, so writers take no shared lock.

When `append` returns, the events are on disk. After any failure the writer abandons its segment, so nothing is ever
written after a partly written frame. It also leaves a segment that others may have taken for dead; see `silence`.
"""

from __future__ import annotations

import contextlib
import errno
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from trajstore.errors import StorageError, reason
from trajstore.events import Event
from trajstore.log import frames, silence
from trajstore.log.disk import Disk
from trajstore.log.forks import on_fork
from trajstore.log.segment import fresh_status

SUFFIX = ".seg"
_MOST_COPIES = 10


class _Segment(NamedTuple):
    fd: int
    path: Path
    trust: silence.Trust


class LogWriter:
    """Safe to share between threads and with signal handlers. A forked child starts a segment of its own.

    `check` is called before a segment is made, and raises if the folder no longer belongs to this writer's store.
    Callers hold `lock` to keep their own state in step with the log, and then wait for nothing else; see `signals`.
    """

    def __init__(self, folder: Path, disk: Disk, check: Callable[[], None] = lambda: None) -> None:
        self._folder = folder
        self._disk = disk
        self._check = check
        self._segment: _Segment | None = None
        self.lock, self._is_writing = threading.RLock(), False
        self._id = b""
        self._sequence = 0
        on_fork(self)

    def append(self, events: Sequence[Event] | Callable[[str], Sequence[Event]], *, compress: bool = False) -> None:
        """Write the events as one frame: after a crash, all of them are in the log or none.

        If the events must contain their own frame's address, `<writer>:<number>`, pass a function that takes the
        address and returns them.
        """
        with self.lock:
            if self._is_writing:  # This is a signal handler, and the segment may end in half a frame.
                with contextlib.closing(LogWriter(self._folder, self._disk, self._check)) as other:
                    other.append(events, compress=compress)
                return
            try:
                self._is_writing = True
                self._append(events, compress)
            finally:
                self._is_writing = False

    def _append(self, events: Sequence[Event] | Callable[[str], Sequence[Event]], compress: bool) -> None:
        if self._segment is None:
            self._id, self._sequence = uuid.uuid4().bytes, 0
        events = events(f"{self._id.hex()}:{self._sequence}") if callable(events) else events
        frame = frames.encode(events, self._id, self._sequence, frames.ZSTD if compress else 0)
        try:
            if self._segment is not None and self._segment.trust.lapsed():
                self._finish(uuid.uuid4().bytes, 0)  # Under an id of its own, since this writer goes on.
            self._store(frame)
            self._sequence += 1
        except BaseException as error:
            self._abandon()
            if isinstance(error, OSError):
                raise StorageError(
                    f"cannot write to the log in {self._folder}: {reason(error)}. "
                    "What was stored before is intact; fix the cause and try again"
                ) from error
            raise

    def announce(self, events: Sequence[Event]) -> None:
        """Write the events as a new, finished segment that appears atomically.

        Unlike an append, this changes the modification time of the log's folder.
        """
        self._check()
        writer = uuid.uuid4().bytes
        try:
            self._disk.replace_content(
                self._folder / segment_name(writer),
                frames.encode(events, writer, 0) + frames.encode([], writer, 1, frames.LAST),
            )
        except OSError as error:
            raise StorageError(f"cannot write to the log in {self._folder}: {reason(error)}") from error

    def close(self) -> None:
        """Mark the segment finished, so that readers stop looking at it. A later append starts a new one."""
        with self.lock:
            if not self._is_writing:  # Otherwise this is a signal handler, and the interrupted write may go on.
                try:
                    self._is_writing = True
                    self._finish(self._id, self._sequence)
                finally:
                    self._is_writing = False

    def _store(self, frame: bytes) -> None:
        """Write the frame until a copy can be trusted. Readers count the copies as one, by writer and number."""
        for attempt in range(_MOST_COPIES):
            try:
                if self._start(frame, attempt) if self._segment is None else self._write(self._segment, frame):
                    return
            except OSError as error:
                if error.errno != errno.ESTALE:  # That is how NFS says that a compaction has removed the segment.
                    raise
            self._abandon()
        raise OSError(errno.ETIMEDOUT, f"{_MOST_COPIES} writes in a row took minutes or lost their file")

    def _start(self, frame: bytes, attempt: int) -> bool:
        self._check()
        self._disk.make_folder(self._folder)
        # A name never comes back, even within one millisecond, because readers remember offsets by name.
        part = f"-{self._sequence}-{attempt}" if self._sequence or attempt else ""
        path = self._folder / segment_name(self._id, part + silence.GUARDED_SUFFIX)
        trust = silence.Trust(path, self._disk)
        try:
            self._segment = _Segment(self._disk.create(path), path, trust)
            trust.created(self._segment.fd)
            self._disk.sync_path(self._folder)
            return self._write(self._segment, frame)
        except BaseException:
            self._abandon()
            with contextlib.suppress(OSError):
                if fresh_status(str(path)).st_size < len(frame):  # A whole frame stays: it may have been read.
                    self._disk.remove(path)
            raise

    def _write(self, segment: _Segment, frame: bytes) -> bool:
        started = silence.stopwatch()
        self._disk.write(segment.fd, frame)
        self._disk.sync(segment.fd)
        return segment.trust.renew(started)

    def _finish(self, writer: bytes, sequence: int) -> None:
        segment, self._segment = self._segment, None  # First, so that nothing is written behind the mark after Ctrl-C.
        if segment is not None:
            # Every event is on disk already; the mark only saves work.
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                stack.callback(self._disk.close, segment.fd)
                if segment.path.exists():
                    self._disk.write(segment.fd, frames.encode([], writer, sequence, frames.LAST))
                    self._disk.sync(segment.fd)

    def _abandon(self) -> None:
        segment, self._segment = self._segment, None
        if segment is not None:
            with contextlib.suppress(OSError):
                self._disk.close(segment.fd)

    def forked(self) -> None:
        self.lock, self._is_writing = threading.RLock(), False
        self._abandon()


def segment_name(unique: bytes, suffix: str = SUFFIX) -> str:
    """Names sort by age. That is a convenience for people; no result depends on the order."""
    return f"{time.time_ns() // 1_000_000:014d}-{unique.hex()}{suffix}"
