"""Bringing a folder of slots up to date with the log. Any process may do it, and may die at any point."""

from __future__ import annotations

import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import duckdb

from trajstore.errors import StorageError, reason
from trajstore.events import Event, StepsRecorded
from trajstore.log.disk import Disk, remove_abandoned_drafts
from trajstore.log.frames import Frame
from trajstore.log.layout import Layout
from trajstore.log.position import Entry, Position
from trajstore.log.reader import LogReader
from trajstore.projection import database, slots
from trajstore.projection.lock import locked
from trajstore.projection.slots import ClashError, Draft, Listing, Slot

_BATCH_BYTES = 12 << 20
_BATCH_EVENTS = 61_440
_STEP_BYTES = 300  # The memory overhead of a decoded environment step, in addition to its values.
_MAX_CLASHES = 20


class Projector:
    """Not thread-safe: `Projection` serialises its use. `damaged` holds the slot files that fail their checksums."""

    def __init__(self, layout: Layout, folder: Path, disk: Disk, lock: Path | None = None) -> None:
        self.folder = folder
        self.damaged: set[tuple[str, object]] = set()
        self._layout = layout
        self._log = layout.log
        self._store_id = ""
        self._disk = disk
        self._lock = lock or folder / "lock"
        self._connection: database.Connection | None = None
        self._known: dict[tuple[str, object], tuple[Slot, list[Entry]] | None] = {}
        self._listing: Listing | None = None
        self._slots: list[Slot] = []
        self.reader = LogReader(self._log, Position())

    def refresh(self, wait_s: float, more: Callable[[], bool] | None = None) -> None:
        """Project and publish everything that is in the log now.

        If given, `more` is called whenever the end of the log is reached. It may wait for new events, and returns True
        to have the log read again.
        """
        try:
            for clashes in range(_MAX_CLASHES):
                try:
                    if self._is_behind():
                        self._disk.make_folder(self.folder)
                        with locked(self._lock, wait_s) as exclusive:
                            remove_abandoned_drafts(self.folder, self._disk, locked=exclusive)
                            self._catch_up(more)
                    return
                except ClashError:
                    self.close()
                    time.sleep(0.01 * clashes)
                except duckdb.Error as error:
                    if not (slots.suggests_damage(error) and self.find_damage()):
                        raise
            raise StorageError(f"other processes keep rewriting {self.folder}; does this filesystem honour locks?")
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | duckdb.Error):
                raise StorageError(
                    f"cannot update the tables in {self.folder}: {_cause(error)}. "
                    "The log is intact; fix the cause and run any command again"
                ) from error
            raise

    def close(self) -> None:
        """Drop all state that was not published."""
        self._listing, self._known, self._slots = None, {}, []
        self.reader = LogReader(self._log, Position())
        self._disconnect()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with contextlib.suppress(duckdb.Error):
                connection.close()

    def find_damage(self) -> list[str]:
        """Read every slot in full and return the names of the damaged ones. The next refresh replaces them."""
        listing = slots.list_slots(self.folder)
        found = [key for key in listing.items() if not slots.is_intact(self.folder / key[0])]
        if found:
            self.damaged.update(found)
            self.close()
        return [name for name, _ in found]

    @property
    def connection(self) -> database.Connection:
        if self._connection is None:
            self._connection = database.connect(
                threads=1, memory_limit="2GB", temp_directory="", write_buffer_row_group_count=1
            )
        return self._connection

    def load(self) -> list[str]:
        """Load the slots and their log position from disk.

        Returns the names of the unusable slots: the first that is unreadable, misnumbered or has the wrong predecessor,
        and all slots after it.
        """
        listing = slots.list_slots(self.folder)
        if listing != self._listing:
            self._store_id = self._layout.store_id()
            self._known = {key: self._known.get(key) or self._read_slot(key) for key in listing.items()}
            self._slots = []
            position = Position()
            for (name, _), content in self._known.items():
                previous = self._slots[-1].id if self._slots else self._store_id
                if name != slots.slot_name(len(self._slots)) or content is None or content[0].predecessor != previous:
                    break
                self._slots.append(content[0])
                position.restore(content[1])
            self.reader = LogReader(self._log, position)
            self._listing = listing
        return list(listing)[len(self._slots) :]

    def _read_slot(self, key: tuple[str, object]) -> tuple[Slot, list[Entry]] | None:
        return None if key in self.damaged else slots.read_slot(self.connection, self.folder / key[0])

    def _is_behind(self) -> bool:
        return bool(self.load() or not self._slots or self.reader.pending())

    def _catch_up(self, more: Callable[[], bool] | None) -> None:
        for name in reversed(self.load()):
            self._disk.remove(self.folder / name)
        if self.load():
            raise ClashError
        frames = self._frames(more)
        while True:
            batch = self._next_batch(frames)
            if self._slots and not self.reader.position.moved:
                return
            draft = Draft.open(self.connection, self._disk, self.folder, self._slots, self._store_id)
            try:
                self._fill(draft, batch, frames)
                self._publish(draft)
            except (OSError, duckdb.Error) as error:
                if slots.list_slots(self.folder) != self._listing:
                    raise ClashError from error
                raise
            finally:
                draft.discard()
            if self._slots[-1].sealed:
                self._disconnect()  # Otherwise DuckDB's memory use grows with every slot.

    def _frames(self, more: Callable[[], bool] | None) -> Iterator[Frame]:
        yield from self.reader.frames()
        while more and more():
            yield from self.reader.frames()

    def _next_batch(self, frames: Iterator[Frame]) -> tuple[list[Event], int]:
        events: list[Event] = []
        size = unpacked = 0
        segments = set()
        for frame in frames:
            new_events = frame.events()
            events += new_events
            unpacked += sum(item.size + _STEP_BYTES * item.count for item in new_events if type(item) is StepsRecorded)
            size += frame.header.raw_size
            segments.add(frame.segment)
            if size + unpacked >= _BATCH_BYTES or len(events) >= _BATCH_EVENTS:
                break
        # Sync the segments first: a writer may be between its write and its sync, and a segment that was copied in was
        # never synced. Otherwise a power cut could remove a frame from the log that the tables already contain.
        if segments:
            self._disk.sync_path(self._log)
        for name in segments:
            try:
                self._disk.sync_path(self._log / name)
            except FileNotFoundError:
                continue  # A compaction has moved its frames to a synced pack.
        return events, size

    def _fill(self, draft: Draft, batch: tuple[list[Event], int], frames: Iterator[Frame]) -> None:
        from trajstore.projection.tables import project  # Loads PyArrow, which an up-to-date store does not need.

        while batch[0]:
            project(draft, batch[0])
            draft.byte_count += batch[1] // 2  # An estimate of the compressed size.
            if draft.full:
                return
            batch = self._next_batch(frames)

    def _publish(self, draft: Draft) -> None:
        changes = self.reader.position.take_changes()
        slot = draft.finish(changes)
        self._disk.sync_path(draft.path)
        written = slots.signature(draft.path)
        if self._listing is None or slots.list_slots(self.folder) != self._listing:
            raise ClashError
        self._disk.rename(draft.path, draft.target)
        self._disk.sync_path(self.folder)
        self._slots[int(draft.target.stem) :] = [slot]
        self._listing[draft.target.name] = written
        if slots.list_slots(self.folder) != self._listing:
            raise ClashError


def _cause(error: BaseException) -> str:
    """The operating system's message for a full disk or a similar limit, or else the error's whole text.

    DuckDB wraps that message in several layers of its own, and names a draft file that no longer exists.
    """
    text = reason(error)
    codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE)
    return next((cause for cause in map(os.strerror, codes) if cause in text), text)
