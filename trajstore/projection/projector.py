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
_STEP_BYTES = 300  # What an env step takes once decoded, beside its values.
_MAX_CLASHES = 20


class Projector:
    """Not thread-safe: `Projection` serialises its use. `damaged` has the slot files known to fail their checksums."""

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
        """Publish everything that is in the log now, and what is added for as long as `more` waits for news."""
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
        """Read every slot in full. The next refresh replaces those that fail, whose names are returned."""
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
        """Take up the state on disk. Returns the names of the slots that do not follow from those before."""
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
                self._disconnect()  # Or the memory that DuckDB holds on to grows with every slot.

    def _frames(self, more: Callable[[], bool] | None) -> Iterator[Frame]:
        yield from self.reader.frames()
        while more and more():
            yield from self.reader.frames()

    def _next_batch(self, frames: Iterator[Frame]) -> tuple[list[Event], int]:
        events: list[Event] = []
        size = unpacked = 0
        segments = set()
        for frame in frames:
            news = frame.events()
            events += news
            unpacked += sum(item.size + _STEP_BYTES * item.count for item in news if type(item) is StepsRecorded)
            size += frame.header.raw_size
            segments.add(frame.segment)
            if size + unpacked >= _BATCH_BYTES or len(events) >= _BATCH_EVENTS:
                break
        # A writer may be between its write and its sync, and a segment that was copied in was never synced.
        # Publishing a frame that a power cut can still take from the log would leave the tables ahead of the truth.
        if segments:
            self._disk.sync_path(self._log)
        for name in segments:
            try:
                self._disk.sync_path(self._log / name)
            except FileNotFoundError:
                continue  # Compacted, and so synced.
        return events, size

    def _fill(self, draft: Draft, batch: tuple[list[Event], int], frames: Iterator[Frame]) -> None:
        from trajstore.projection.tables import project  # Loads PyArrow, which an up-to-date store does not need.

        while batch[0]:
            project(draft, batch[0])
            draft.byte_count += batch[1] // 2  # About what compression leaves.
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
    """DuckDB wraps the system's own words in several layers of its own, and names a draft that is gone."""
    text = reason(error)
    codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE)
    return next((cause for cause in map(os.strerror, codes) if cause in text), text)
