"""The projection of one store, as one process sees it.

Queries must work without write access. When the store is read-only, its disk is full or its lock is stuck, the rest of
the log is projected into a private temporary folder, which also holds symbolic links to the published slots.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import duckdb

from trajstore.errors import QueryError, StorageError, reason
from trajstore.log.disk import Disk, remove_abandoned_drafts
from trajstore.log.layout import Layout
from trajstore.log.position import Position
from trajstore.log.segment import Damage
from trajstore.projection import catalog_file, slots
from trajstore.projection.lock import locked
from trajstore.projection.projector import Projector

_READER_WAIT_S = 5
_WRITER_WAIT_S = 120
_KEPT = "tables.before-rebuild-"
_T = TypeVar("_T")


class Projection:
    def __init__(self, layout: Layout, disk: Disk) -> None:
        self._layout = layout
        self._disk = disk
        self._mutex = threading.RLock()
        self._lock_file = layout.root / "projector.lock"
        self._shared = Projector(layout, layout.tables, disk, self._lock_file)
        self._private: Projector | None = None
        self._remove_private: Callable[[], None] = lambda: None
        self._current = self._shared
        self._reader_wait_s = _READER_WAIT_S

    def be_patient(self) -> None:
        """Make queries wait for the lock as long as writers do, instead of repeating the holder's work privately."""
        self._reader_wait_s = _WRITER_WAIT_S

    def publish(self, wait_s: float = _WRITER_WAIT_S, more: Callable[[], bool] | None = None) -> None:
        """Bring the store's own slots and catalog up to date, or raise `StorageError`. See `Projector.refresh`."""
        with self._mutex:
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

    def refresh(self) -> Path:
        """Catch up with the log. Returns the folder whose slots to query."""
        with self._mutex:
            try:
                self.publish(self._reader_wait_s if self._current is self._shared else 0)
            except StorageError:
                try:
                    self._shared.refresh(0)  # It may be only the catalog that cannot be written.
                    self._current = self._shared
                except StorageError:
                    self._refresh_private()
            return self._current.folder

    def _refresh_private(self) -> None:
        if self._private is None:
            try:
                folder = Path(tempfile.mkdtemp(prefix="trajstore-"))
                self._remove_private = weakref.finalize(self, _remove_own, folder, os.getpid())
                for name in slots.list_slots(self._layout.tables):
                    (folder / name).symlink_to(self._layout.tables / name)
            except OSError as error:
                raise StorageError(f"cannot write to the store or to a temporary folder: {reason(error)}") from error
            self._private = Projector(self._layout, folder, Disk())
            self._private.damaged = self._shared.damaged  # The private folder links to the same slot files.
        self._private.refresh(_READER_WAIT_S)
        self._current = self._private

    def healing(self, query: Callable[[], _T]) -> _T:
        """Run `query`. If it fails on a damaged slot, project that slot again and retry the query once."""
        try:
            return query()
        except QueryError as error:
            if not (slots.suggests_damage(error) and self.find_damaged_slots()):
                raise
        self.refresh()
        return query()

    def find_damaged_slots(self) -> list[str]:
        """Read every slot in full and return the names of the damaged ones. The next refresh replaces them."""
        with self._mutex:
            try:
                return self._current.find_damage()
            except (OSError, duckdb.Error) as error:
                raise StorageError(f"cannot read {self._current.folder}: {reason(error)}") from error

    def position(self) -> Position:
        """A copy of the log position that the last refresh reached."""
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
        they are kept, and the folder that they were moved to is returned.
        """
        tables = self._layout.tables
        new, old = tables.with_name("tables.rebuilding"), tables.with_name(f"{_KEPT}{time.time_ns()}")
        with self._mutex:
            try:
                with locked(self._lock_file, _WRITER_WAIT_S):
                    before = self.published_position()
                    shutil.rmtree(new, ignore_errors=True)
                    with contextlib.closing(Projector(self._layout, new, self._disk)) as projector:
                        projector.refresh(0)
                        lost = projector.reader.position.lacks(before)
                    self._disk.remove(new / "lock")
                    with contextlib.suppress(FileNotFoundError):
                        self._disk.rename(tables, old)
                    self._disk.rename(new, tables)
                    self._disk.sync_path(self._layout.root)
            except OSError as error:
                raise StorageError(f"cannot rebuild {tables}: {reason(error)}") from error
            finally:
                shutil.rmtree(new, ignore_errors=True)
            if not lost:
                shutil.rmtree(old, ignore_errors=True)
            self.publish()
            return old if lost else None

    def close(self) -> None:
        with self._mutex:
            self._shared.close()
            self._current = self._shared
            if self._private is not None:
                self._private.close()
                self._remove_private()
                self._private = None


def _remove_own(folder: Path, owner: int) -> None:
    """Remove the folder only in the process that created it: a forked child also runs its parent's finalizers."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
