"""Following the whole log: every frame once, from any number of segments, in no particular order.

Checking for new frames costs one `stat` of the folder and one of each unfinished segment. Finished segments cost
nothing, however many there are. Dead ones cost nothing until the folder changes, and a cache lookup pays one `stat` for
all quiet ones. `silence` explains both.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from itertools import filterfalse
from pathlib import Path

from trajstore.errors import StorageError
from trajstore.log import clock, silence
from trajstore.log.frames import LAST, Frame
from trajstore.log.position import Position
from trajstore.log.segment import Damage, end_of, fresh_status, read_segment
from trajstore.log.writer import SUFFIX


def list_segments(folder: Path) -> list[str]:
    return [name for name in _list_folder(folder) if name.endswith(SUFFIX)]


def _list_folder(folder: Path) -> list[str]:
    """List the folder, and list it again if it changed meanwhile.

    A listing that runs during a compaction can miss both the new pack and the segments that the pack replaces. The pack
    is published before any of those segments is removed, so the second listing includes it.
    """
    try:
        before = os.stat(folder).st_mtime_ns
        names = fresh_listing(folder)
        return names if fresh_status(str(folder)).st_mtime_ns == before else fresh_listing(folder)
    except FileNotFoundError:
        return []


def fresh_listing(folder: Path) -> list[str]:
    """NFSv3 keeps a listing until the folder's time changes, which it does not for a file created in the same tick."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError, AttributeError):  # macOS lacks the call.
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(fd)
    return os.listdir(folder)


class _FolderWatch:
    """Tells from a folder's modification time whether it has changed since the last look."""

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self.mtime_ns, self.ctime_ns = -1, 0
        self._unsure_until = 0

    def may_have_changed(self) -> bool:
        """A further change within the same tick leaves the time as it is, so this stays true until a look after it."""
        status = fresh_status(self._folder)
        if status.st_mtime_ns != self.mtime_ns:
            self._unsure_until = time.monotonic_ns() + clock.tick_ns(status.st_mtime_ns)
            self.mtime_ns, self.ctime_ns = status.st_mtime_ns, status.st_ctime_ns
        elif not self._unsure_until:
            return False
        elif time.monotonic_ns() > self._unsure_until:
            self._unsure_until = 0
        return True


class LogReader:
    def __init__(self, folder: Path, position: Position) -> None:
        self.folder = folder
        self.position = position
        self.damaged_tails: dict[str, list[Damage]] = {}
        self._prefix = f"{folder}{os.sep}"
        # Each unfinished segment is in one of these three, with the size up to which it has been examined.
        self._active: dict[str, int] = {}
        self._quiet: dict[str, int] = {}
        self._dead: dict[str, int] = {}
        self._watched: dict[str, tuple[int, int]] = {}  # A segment's size, and since when it is known to have had it.
        self.folder_changed = True  # Set whenever the folder is found changed or missing. The caller may clear it.
        self._log = _FolderWatch(folder)
        self._wakeups = _FolderWatch(silence.wakeups_of(folder))

    def pending(self, *, skip_quiet: bool = False) -> list[str]:
        """The segments that may hold unread frames.

        With `skip_quiet`, a frame may be left for later if its append has not returned, or never will.
        """
        if self._quiet and (not skip_quiet or self._may_have_woken()):
            self._activate(self._quiet)
        self._list_if_changed()
        names, vanished = [], False
        now = silence.stopwatch()
        for name, known_size in list(self._active.items()):
            try:
                status = fresh_status(self._prefix + name)
            except FileNotFoundError:
                if os.path.islink(self._prefix + name):
                    raise StorageError(f"{self._prefix}{name} is a link to a segment that is missing") from None
                self._forget(name)  # Compacted: its frames are in a segment that the next listing has.
                self._log.mtime_ns, vanished = -1, True
                continue
            if status.st_size > known_size:
                names.append(name)
            elif name.endswith(silence.GUARDED_SUFFIX):
                self._note_silence(name, status, now)
        return self.pending() if vanished else sorted(names)

    def _may_have_woken(self) -> bool:
        try:
            return self._wakeups.may_have_changed()
        except OSError:
            return True

    def _note_silence(self, name: str, status: os.stat_result, before_status: int) -> None:
        size, since = self._watched.get(name, (-1, 0))
        if size != status.st_size:
            since = silence.stopwatch()
            self._watched[name] = status.st_size, since
        if before_status - since >= silence.WATCHED_NS or silence.long_silent(status, self._log.ctime_ns):
            self._dead[name] = self._active.pop(name)
        elif before_status - since >= silence.QUIET_NS:
            self._quiet[name] = self._active.pop(name)

    def _activate(self, segments: dict[str, int]) -> None:
        self._active |= segments
        segments.clear()

    def _forget(self, name: str) -> None:
        self._active.pop(name, None)
        self._watched.pop(name, None)

    def _list_if_changed(self) -> None:
        before = self._log.mtime_ns
        try:
            if not self._log.may_have_changed():
                return
        except FileNotFoundError:
            self.folder_changed = True
            return
        if self._log.mtime_ns != before:
            self.folder_changed = True
            # No append that returned is only in these, but one may have been replaced by a longer copy.
            self._activate(self._dead)
        self._activate(self._quiet)
        for name in filterfalse(self.position.finished.__contains__, _list_folder(self.folder)):
            if name.endswith(SUFFIX) and name not in self._dead:
                self._active.setdefault(name, self.position.offsets.get(name, 0))

    def frames(self, *, skip_quiet: bool = False) -> Iterator[Frame]:
        """Yield the frames not seen before. The position is advanced past each frame before the frame is yielded."""
        names = self.pending(skip_quiet=skip_quiet)
        while names:
            vanished = False
            for name in names:
                try:
                    yield from self._read(name)
                except FileNotFoundError:
                    vanished = True
            names = self.pending() if vanished else []

    def _read(self, name: str) -> Iterator[Frame]:
        position = self.position
        size = os.stat(self._prefix + name).st_size
        damaged: list[Damage] = []
        last = None
        for item in read_segment(self.folder / name, position.offsets.get(name, 0)):
            if isinstance(item, Damage):
                damaged.append(item)
                continue
            while damaged:
                position.add_damage(damaged.pop(), time.time_ns())
            last = item
            position.advance(name, end_of(item), finished=False)
            if position.add_frame(item.header.writer, item.header.sequence):
                yield item
        # Damage with no intact frame after it is read again next time, because over NFS it can be a write in progress.
        self.damaged_tails.pop(name, None)
        if damaged:
            self.damaged_tails[name] = damaged
        elif last is not None and last.header.flags & LAST and end_of(last) >= size:
            position.advance(name, end_of(last), finished=True)
            self._forget(name)
        else:
            self._active[name] = max(size, position.offsets.get(name, 0))

    def damage(self) -> list[Damage]:
        return sorted([*self.position.damage, *(item for tail in self.damaged_tails.values() for item in tail)])
