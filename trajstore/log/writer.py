"""Appending to the log. Each process has a segment of its own, so writers take no shared lock.

When `append` returns, the events are on disk. After any failure the writer abandons its segment, so nothing is ever
written after a partly written frame.
"""

from __future__ import annotations

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from trajstore.errors import StorageError, reason
from trajstore.events import Event
from trajstore.log import frames
from trajstore.log.disk import Disk
from trajstore.log.forks import on_fork

SUFFIX = ".seg"


class LogWriter:
    """Safe to share between threads. A forked child starts a segment of its own."""

    def __init__(self, folder: Path, disk: Disk) -> None:
        self._folder = folder
        self._disk = disk
        self._lock = threading.Lock()
        self._fd: int | None = None
        self._id = b""
        self._sequence = 0
        on_fork(self)

    def append(self, events: Sequence[Event] | Callable[[str], Sequence[Event]], *, compress: bool = False) -> None:
        """Write the events as one frame: after a crash, all of them are in the log or none.

        If the events must contain their own frame's address, `<writer>:<number>`, pass a function that takes the
        address and returns them.
        """
        with self._lock:
            try:
                fd = self._start() if self._fd is None else self._fd
                events = events(f"{self._id.hex()}:{self._sequence}") if callable(events) else events
                self._write(fd, events, frames.ZSTD if compress else 0)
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
        with self._lock:
            if self._fd is not None:
                try:
                    with contextlib.suppress(OSError):  # Every event is on disk already; the mark only saves work.
                        self._write(self._fd, [], frames.LAST)
                finally:
                    self._abandon()

    def _start(self) -> int:
        self._id = uuid.uuid4().bytes
        self._sequence = 0
        self._disk.make_folder(self._folder)
        self._fd = self._disk.create(self._folder / segment_name(self._id))
        self._disk.sync_path(self._folder)
        return self._fd

    def _write(self, fd: int, events: Sequence[Event], flags: int) -> None:
        self._disk.write(fd, frames.encode(events, self._id, self._sequence, flags))
        self._disk.sync(fd)
        self._sequence += 1

    def _abandon(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            with contextlib.suppress(OSError):
                self._disk.close(fd)

    def forked(self) -> None:
        self._lock = threading.Lock()
        self._abandon()


def segment_name(unique: bytes) -> str:
    """Names sort by age. That is a convenience for people; no result depends on the order."""
    return f"{time.time_ns() // 1_000_000:014d}-{unique.hex()}{SUFFIX}"
