"""The projection of one store, as one process sees it.

Queries must work without write access. When the store is read-only, its disk is full or its lock is stuck, the rest of
the log is projected into a private temporary folder, on top of the published slots.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import duckdb

from trajstore.errors import QueryError, StorageError, StoreRemovedError, reason
from trajstore.log.disk import Disk, remove_abandoned_drafts
from trajstore.log.layout import Layout
from trajstore.log.position import Position
from trajstore.log.reader import LogReader
from trajstore.log.segment import Damage
from trajstore.log.signals import is_held
from trajstore.projection import catalog_file, slots
from trajstore.projection.lock import locked
from trajstore.projection.projector import Projector
from trajstore.projection.versions import ClashError, Version, Versions

_READER_WAIT_S = 5
_WRITER_WAIT_S = 120
_CLOSE_WAIT_S = 5
_KEPT = "tables.before-rebuild-"
_T = TypeVar("_T")


class Tables(NamedTuple):
    """The folder of the tables, and the version in it to query. A later refresh has a later `time_ns`."""

    versions: Versions
    version: Version
    time_ns: int


class Projection:
    def __init__(self, layout: Layout, disk: Disk, on_progress: Callable[[int, int], None] | None = None) -> None:
        self._layout = layout
        self._disk = disk
        self._mutex = threading.RLock()
        self._lock_file = layout.root / "projector.lock"
        self._shared = Projector(layout, layout.tables, disk, self._lock_file)
        self._shared.on_progress = on_progress
        self.handover = self._shared.handover
        self._private: Projector | None = None
        self._remove_private: Callable[[], None] = lambda: None
        self._current = self._shared
        self._reader_wait_s = _READER_WAIT_S
        self._refreshed: Tables | None = None

    def be_patient(self) -> None:
        """Make queries wait for the lock as long as writers do, instead of repeating the holder's work privately."""
        self._reader_wait_s = _WRITER_WAIT_S

    def never_wait(self) -> None:
        """Make queries do their work privately at once if the lock is taken."""
        self._reader_wait_s = 0

    def is_in_use_by_this_thread(self) -> bool:
        return is_held(self._mutex)

    def publish(self, wait_s: float = _WRITER_WAIT_S, more: Callable[[], bool] | None = None) -> None:
        """Bring the store's own slots and catalog up to date, or raise `StorageError`. See `Projector.refresh`."""
        with self._mutex:
            if not self._layout.exists():  # Publishing would make a part of its folder again.
                raise StoreRemovedError(f"there is no store at {self._layout.root}; it may have been removed or moved")
            self._shared.refresh(wait_s, more)
            self._current = self._shared
            try:
                if not catalog_file.is_current(self._layout):
                    with locked(self._lock_file, wait_s) as exclusive:
                        remove_abandoned_drafts(self._layout.tables, self._disk, locked=exclusive)
                        catalog_file.write(self._layout, self._disk)
            except (OSError, duckdb.Error) as error:
                raise StorageError(f"cannot write {self._layout.catalog}: {reason(error)}") from error

    def catalog_is_current(self) -> bool:
        return catalog_file.is_current(self._layout)

    def refresh(self) -> Tables:
        """Catch up with the log."""
        with self._mutex:
            try:
                self.publish(self._reader_wait_s if self._current is self._shared else 0)
            except StoreRemovedError:
                raise
            except StorageError:
                try:
                    self._shared.refresh(0)  # It may be only the catalog that cannot be written.
                    self._current = self._shared
                except StorageError:
                    self._refresh_private()
            self._refreshed = Tables(self._current.versions, self._current.version, time.monotonic_ns())
            return self._refreshed

    def _refresh_private(self) -> None:
        try:
            if self._private is None:
                folder = Path(tempfile.mkdtemp(prefix="trajstore-"))
                self._remove_private = weakref.finalize(self, _remove_own, folder, os.getpid())
                self._private = Projector(self._layout, folder, Disk())
                self._private.damaged = self._shared.damaged
            self._private.on_progress = self._shared.on_progress
            # The published slots that it uses are removed some time after they are replaced.
            if not self._private.versions.is_whole(self._private.version):
                self._shared.load()
                self._private.adopt(self._shared)
        except (OSError, duckdb.Error, ClashError) as error:
            raise StorageError(f"cannot write to the store or to a temporary folder: {reason(error)}") from error
        self._private.refresh(_READER_WAIT_S)
        self._current = self._private

    def healing(self, query: Callable[[Tables], _T], *, catch_up: bool = True) -> _T:
        """Catch up and run `query`. If it fails on a slot that is damaged or was removed meanwhile, do both again."""
        try:
            return query(self.refresh() if catch_up or self._refreshed is None else self._refreshed)
        except QueryError as error:
            if slots.suggests_removal(error):
                with self._mutex:
                    self._current.close()
            elif not (slots.suggests_damage(error) and self.find_damaged_slots()):
                raise
        return query(self.refresh())

    def find_damaged_slots(self) -> list[str]:
        """Read every slot in full and return the files of the damaged ones. The next refresh replaces the tables."""
        with self._mutex:
            try:
                return self._current.find_damage()
            except (OSError, duckdb.Error) as error:
                raise StorageError(f"cannot read {self._current.versions.tables}: {reason(error)}") from error

    def refreshed_position(self) -> Position:
        """Catch up with the log, and return the position of exactly the tables that this gave."""
        with self._mutex:
            self.refresh()
            return self.position()

    def position(self) -> Position:
        """A copy of the log position that the tables have reached."""
        with self._mutex:
            return self._current.reader.position.copy()

    def published_position(self) -> Position:
        """The log position of the slots on disk, without changing them."""
        with self._mutex:
            try:
                self._shared.load()
            except (OSError, duckdb.Error) as error:
                raise StorageError(f"cannot read {self._layout.tables}: {reason(error)}") from error
            return self._shared.reader.position.copy()

    def damage(self) -> list[Damage]:
        with self._mutex:
            return self._current.reader.damage()

    def damage_noticed_at(self) -> int:
        """When the log was last found to have lost events; 0 if never."""
        with self._mutex:
            reader = self._current.reader
            if reader.damaged_tails:
                return time.time_ns()  # Damage at the end of a segment is not stored, so it has no recorded time.
            kept = [path.name.removeprefix(_KEPT) for path in self._layout.root.glob(f"{_KEPT}*")]
            return max([*reader.position.damage.values(), *map(int, filter(str.isdecimal, kept))], default=0)

    def rebuild(self) -> Path | None:
        """Project the whole log afresh and swap the result in.

        If the old tables hold frames that the log has lost, they are the only remaining copy of that data. In that case
        they are kept, and the folder that they were copied to is returned.
        """
        kept = self._layout.tables.with_name(f"{_KEPT}{time.time_ns()}")
        with self._mutex:
            before = self.published_position()
            try:
                log = LogReader(self._layout.log, Position())
                deque(log.frames(), maxlen=0)
                if is_lost := bool(log.position.lacks(before)):
                    kept.mkdir()
                    for index, slot in enumerate(self._shared.version.slots):
                        copy = kept / f"{slot.kind}-{index:06d}.duckdb"
                        shutil.copyfile(self._shared.versions.folder / slot.file, copy)
            except OSError as error:
                raise StorageError(f"cannot rebuild {self._layout.tables}: {reason(error)}") from error
            self._shared.rebuild(_WRITER_WAIT_S)
            self.publish()
            return kept if is_lost else None

    def merge_slots(self) -> None:
        """Merge small slots into larger ones, which makes every query faster."""
        with self._mutex:
            self._shared.merge_slots(_WRITER_WAIT_S)

    def close(self) -> None:
        """Another thread's long refresh is not waited for, since the caller may be a signal handler."""
        if not self._mutex.acquire(timeout=_CLOSE_WAIT_S):
            return  # What is open is closed when that thread lets go of this object.
        try:
            self._shared.close()
            self._current = self._shared
            if self._private is not None:
                self._private.close()
                self._remove_private()
                self._private = None
        finally:
            self._mutex.release()


def _remove_own(folder: Path, owner: int) -> None:
    """Remove the folder only in the process that created it: a forked child also runs its parent's finalizers."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
