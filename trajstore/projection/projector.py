"""Bringing the tables up to date with the log. Any process may do it, and may die at any point."""

from __future__ import annotations

import contextlib
import errno
import os
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import duckdb
from msgspec import Raw
from msgspec.structs import replace

from trajstore.errors import StorageError, reason
from trajstore.host import cores
from trajstore.log.disk import Disk
from trajstore.log.layout import Layout
from trajstore.log.position import Entry, Position
from trajstore.log.reader import LogReader
from trajstore.log.signals import import_whole
from trajstore.projection import database, slots, versions
from trajstore.projection.draft import Draft
from trajstore.projection.feed import batches
from trajstore.projection.handover import Handover
from trajstore.projection.lock import locked, right_of_way
from trajstore.projection.merging import merge_small_slots
from trajstore.projection.resolve import rules
from trajstore.projection.versions import ClashError, Version, Versions

if TYPE_CHECKING:
    from trajstore.projection.resolve.fields import Fields

_MAX_CLASHES = 20
_PATIENCE = 2  # How often a refresh lets other hosts overtake it before it asks them to wait.
_TIDY_S = 1.0


class _Progress(NamedTuple):
    name: str
    state: bytes


class Projector:
    """Not thread-safe: `Projection` serialises its use. `damaged` holds the names of slots that fail their checksums.

    `version` is the one that was last loaded or published. It has no slots if there was none, or none that is usable.
    """

    def __init__(self, layout: Layout, folder: Path, disk: Disk, lock: Path | None = None) -> None:
        self.versions = Versions(folder, disk)
        self.handover = Handover()
        self.damaged: set[str] = set()
        self.on_progress: Callable[[int, int], None] | None = None  # It is told the log's bytes done, and in all.
        self._layout = layout
        self._log = layout.log
        self._disk = disk
        self._lock = lock or folder / "lock"
        self._fields: Fields | None = None
        self._open: tuple[database.Connection, slots.Attached] | None = None
        self.close()

    def refresh(self, wait_s: float, more: Callable[[], bool] | None = None) -> None:
        """Project and publish everything that is in the log now.

        If given, `more` is called whenever the end of the log is reached. It may wait for new events, and returns True
        to have the log read again.
        """
        self._attempt(wait_s, self._is_behind, lambda: self._catch_up(more), patience=_PATIENCE)

    def rebuild(self, wait_s: float) -> None:
        """Publish a version that is projected from the whole log."""

        def from_nothing() -> None:
            self._start_over()
            self._catch_up(None)

        self._attempt(wait_s, lambda: True, from_nothing, patience=0)

    def merge_slots(self, wait_s: float) -> None:
        def merge() -> None:
            self._catch_up(None)
            with self._drafting() as draft:
                merge_small_slots(draft)
                if draft.slots != self.version.slots:
                    self._publish(draft, bytes(self.version.fields))

        self._attempt(wait_s, lambda: True, merge, patience=0)

    def _attempt(self, wait_s: float, is_needed: Callable[[], bool], work: Callable[[], None], patience: int) -> None:
        """Do the work again if another projector was first. After `patience` such clashes, take the right of way."""
        held = contextlib.ExitStack()
        try:
            for clashes in range(_MAX_CLASHES):
                if clashes == patience:
                    held.enter_context(right_of_way(self._lock))
                try:
                    self.load()
                    if is_needed():
                        self._disk.make_folder(self.versions.tables)
                        with locked(self._lock, wait_s) as exclusive:
                            self.load()
                            self.versions.remove_drafts(self.version.number, locked=exclusive)
                            work()
                            self._show()
                    if time.monotonic() > self._tidy_at:
                        self._tidy()
                    return
                except (ClashError, OSError, duckdb.Error) as error:
                    is_overtaken = isinstance(error, ClashError) or self.versions.newest() != self._loaded
                    if not (is_overtaken or (slots.suggests_damage(error) and self.find_damage())):
                        raise
                    self.close()
                    time.sleep(random.uniform(0, 0.01 * clashes))
            raise StorageError(
                f"other processes keep rewriting {self.versions.tables}; does this filesystem honour locks?"
            )
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | duckdb.Error):
                raise StorageError(
                    f"cannot update the tables in {self.versions.tables}: {_cause(error)}. "
                    "The log is intact; fix the cause and run any command again"
                ) from error
            raise
        finally:
            held.close()

    def close(self) -> None:
        """Drop all state that was not published."""
        self._loaded: tuple[int, bytes] | None = None
        self._progress: dict[str, list[Entry]] = {}  # By slot.
        self._tidy_at = 0.0
        self._start_over()
        self._disconnect()

    def _start_over(self) -> None:
        number = self._loaded[0] if self._loaded else 0
        store_id = self._layout.store_id() if self._loaded else ""
        self.version = Version(
            number=number, store_id=store_id, rules_id=rules.rules_id(), slots=[], columns=[], fields=Raw(b"{}")
        )
        self.reader = LogReader(self._log, Position())

    def _disconnect(self) -> None:
        opened, self._open = self._open, None
        self._rules_created: set[str] = set()
        if opened is not None:
            with contextlib.suppress(duckdb.Error):
                opened[0].close()

    def _connected(self) -> tuple[database.Connection, slots.Attached]:
        if self._open is None:
            # DuckDB cannot estimate the size of an Arrow stream, so joins run as written, with the left side streaming.
            connection = database.connect(
                threads=1,
                memory_limit="2GB",
                temp_directory=database.spill_folder(),
                write_buffer_row_group_count=1,
                disabled_optimizers="join_order,build_side_probe_side",
            )
            self._open = connection, slots.Attached(connection)
        return self._open

    def find_damage(self) -> list[str]:
        """Read every slot in full and return the files of the damaged ones. The next refresh replaces the tables."""
        version = versions.decode(self.versions.newest()[1])
        found = (
            [slot.file for slot in version.slots if not slots.is_intact(self.versions.folder, slot)] if version else []
        )
        if found:
            self.damaged.update(Path(file).name for file in found)
            self.close()
        return found

    def load(self) -> None:
        """Load the newest version and its log position. One that is incomplete, damaged or another's is not used."""
        while (newest := self.versions.newest()) != self._loaded:
            self._loaded = newest
            self._start_over()
            version = versions.decode(newest[1])
            if version is not None and self._is_usable(version):
                self._read_position(version)

    def _is_usable(self, version: Version) -> bool:
        wanted = (self.version.number, self.version.store_id, self.version.rules_id)
        is_damaged = any(Path(slot.file).name in self.damaged for slot in version.slots)
        return (
            (version.number, version.store_id, version.rules_id) == wanted
            and not is_damaged
            and self.versions.is_whole(version)
        )

    def _read_position(self, version: Version) -> None:
        connection, attached = self._connected()
        attached.keep_only(version.slots)
        progress, position = {}, Position()
        for slot in version.of("events"):
            try:
                progress[slot.file] = (
                    self._progress.get(slot.file)
                    or connection.execute(f"FROM {attached.add(self.versions.folder, slot)}.progress").fetchall()
                )
            except duckdb.Error:
                slots.check_access(self.versions.folder / slot.file)
                return
            position.restore(progress[slot.file])
        self.version, self._progress, self.reader = version, progress, LogReader(self._log, position)

    def adopt(self, other: Projector) -> None:
        """Publish a version that uses the slots of another projector's, where they are."""
        self.load()
        folder = other.versions.folder
        shared = [replace(slot, file=str(folder / slot.file)) for slot in other.version.slots]
        version = replace(other.version, number=self.version.number + 1, slots=shared)
        self.versions.publish(self.versions.begin(version.number), version)

    def _is_behind(self) -> bool:
        return bool(not self.version.slots or self.reader.pending() or not self.versions.is_shown(self.version.number))

    def _show(self) -> None:
        """Point the shell to the newest version. Without a working lock, another projector may be doing so too."""
        while not self.versions.is_shown(number := self.versions.newest()[0]):
            self.versions.show(number)

    def _tidy(self) -> None:
        self._tidy_at = time.monotonic() + min(_TIDY_S, versions.GRACE_S)
        if self.versions.is_shown(self.version.number):
            self.versions.remove_old()

    def _catch_up(self, more: Callable[[], bool] | None) -> None:
        # The first trials that a process sees take two passes. Later ones that are like them take one.
        pending = batches(self.reader, self._disk, self.handover, more, self.on_progress, start_small=not self._fields)
        batch = next(pending, [])
        if self.version.slots and not self.reader.position.moved:
            return
        import_whole("trajstore.projection.resolve.resolver")
        from trajstore.projection.resolve.fields import Fields
        from trajstore.projection.resolve.resolver import Resolver  # Loads PyArrow, which a reader need not do.

        fields = self._fields = Fields(bytes(self.version.fields), self._fields)
        with self._drafting() as draft:
            # The writer needs the other core, and a second thread adds a quarter of the work.
            if more and cores() <= 2:
                draft.threads = 1
            resolver = Resolver(draft, fields, self._rules_created, self.handover)
            while batch:
                resolver.project(batch)
                batch = next(pending, [])
            resolver.finish()
            self._note_position(draft)
            self._publish(draft, fields.state())
        if draft.is_large:
            self._disconnect()  # DuckDB would keep the memory.

    @contextlib.contextmanager
    def _drafting(self) -> Iterator[Draft]:
        draft = Draft(*self._connected(), self._disk, self.versions, self.version)
        try:
            yield draft
        except BaseException:
            self._disconnect()  # DuckDB writes the slots out when it closes them, so that must come first.
            raise
        finally:
            self.versions.discard(draft.folder)
            if self.on_progress:
                self.on_progress(0, 0)

    def _note_position(self, draft: Draft) -> None:
        if changes := self.reader.position.take_changes():
            draft.insert("progress", [_Progress(*entry) for entry in changes])
            table = f"{slots.alias(draft.of('events')[-1])}.progress"
            draft.connection.execute(
                f"DELETE FROM {table} WHERE rowid NOT IN (SELECT max(rowid) FROM {table} GROUP BY name)"
            )

    def _publish(self, draft: Draft, fields: bytes) -> None:
        version = draft.finish(fields)
        self._loaded = version.number, self.versions.publish(draft.folder, version)
        if not self.version.slots:
            for path in self.versions.tables.glob("[0-9]*.duckdb"):  # The slots of an earlier release.
                with contextlib.suppress(OSError):
                    self._disk.remove(path)
        self.version = version


def _cause(error: BaseException) -> str:
    """The operating system's message for a full disk or a similar limit, or else the error's whole text.

    DuckDB wraps that message in several layers of its own, and names a draft file that no longer exists.
    """
    text = reason(error)
    codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE)
    return next((cause for cause in map(os.strerror, codes) if cause in text), text)
