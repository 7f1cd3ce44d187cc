"""The paths in a store's folder, and the checks of the store's format version and that it is still there."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import uuid
import weakref
from dataclasses import dataclass
from pathlib import Path

from trajstore.errors import NewerFormatError, StorageError, StoreRemovedError, reason
from trajstore.log.disk import Disk
from trajstore.log.frames import FORMAT_VERSION, Frame
from trajstore.log.reader import list_segments
from trajstore.log.segment import fresh_status, read_segment
from trajstore.log.silence import WAKEUPS

_UNUSABLE = re.compile(r"[?\\\ud800-\udfff]")  # DuckDB takes ? for a URL's query and \ for a separator.
_MOST_HELD_FOLDERS = 64  # By default, macOS lets a process open 256 files.


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def log(self) -> Path:
        return self.root / "log"

    @property
    def files(self) -> Path:
        """Saved files cannot be made again, so they are inside the log's folder, which is what users back up."""
        return self.log / "files"

    @property
    def tables(self) -> Path:
        return self.root / "tables"

    @property
    def claims(self) -> Path:
        return self.root / "claims"

    @property
    def turns(self) -> Path:
        return self.root / "turns"

    @property
    def catalog(self) -> Path:
        return self.root / "store.duckdb"

    @property
    def version_file(self) -> Path:
        return self.root / "format.json"

    def exists(self) -> bool:
        return self.version_file.exists() or self.log.is_dir()

    def has_events(self) -> bool:
        return bool(list_segments(self.log))

    def store_id(self) -> str:
        """The id that distinguishes this store's slots from another store's. Empty if no id is recorded."""
        try:
            return str(json.loads(self.version_file.read_bytes())["store_id"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return ""

    def check_version(self) -> None:
        """Refuse a store of a later format before anything in it is touched."""
        try:
            version = int(json.loads(self.version_file.read_bytes())["format_version"])
        except (FileNotFoundError, NotADirectoryError):
            self._check_segments()
            return
        except OSError as error:
            raise StorageError(f"cannot read {self.version_file}: {reason(error)}") from error
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            raise StorageError(
                f"{self.version_file} does not give the store's format version; delete it, and trajstore recreates it"
            ) from error
        if version > FORMAT_VERSION:
            raise NewerFormatError(
                f"the store at {self.root} has format version {version}, newer than the version {FORMAT_VERSION} "
                "that this trajstore reads; upgrade trajstore to open it"
            )

    def _check_segments(self) -> None:
        """Check the version in each segment's first frame, for a log that was copied without format.json."""
        with contextlib.suppress(OSError):  # The next read or write of the log reports the error.
            for name in list_segments(self.log):
                with contextlib.closing(read_segment(self.log / name)) as items:
                    if isinstance(first := next(items, None), Frame):
                        first.check_version()

    def prepare(self, disk: Disk) -> None:
        """Check an existing store, or create an empty one."""
        if _UNUSABLE.search(str(self.root)):
            raise StorageError(
                f"DuckDB cannot use the path {str(self.root)!r}; "
                "put the store where the path is UTF-8 and has no question mark or backslash"
            )
        self.check_version()
        # The version file is written last, so if it exists, the folders have been synced.
        new = not self.version_file.exists()
        try:
            disk.make_folder(self.log)
            if new:
                disk.sync_parents(self.log)
        except OSError as error:
            raise StorageError(f"cannot create a store at {self.root}: {reason(error)}") from error
        if new:
            with contextlib.suppress(OSError):  # A read-only copy of a log still opens: frames carry the version.
                content = {"format_version": FORMAT_VERSION, "store_id": uuid.uuid4().hex}
                disk.write_once(self.version_file, json.dumps(content).encode() + b"\n")
        with contextlib.suppress(OSError):  # Without it, lookups are only slower.
            disk.make_folder(self.root / WAKEUPS)


class _OpenFolder:
    """Keeps a folder open for as long as this object lives."""

    def __init__(self, path: str) -> None:
        fd = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, fd).atexit = False
        self.status = os.fstat(fd)


_held_folders: weakref.WeakValueDictionary[tuple[int, int], _OpenFolder] = weakref.WeakValueDictionary()


class Anchor:
    """Remembers which store was at a path, to notice when it is removed or another takes its place.

    The log's folder is held open, so that a new one cannot get its inode number. The store's id covers NFS, whose
    server reuses the number anyway, and where `rm -r` leaves the folder behind if this host has a segment open.

    The folder stays open after a store is closed, because a closed store may be used again. To save file descriptors,
    the anchors of one store share it, and a process with very many stores holds only the first of them.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._log, self._version_file = str(layout.log), str(layout.version_file)
        self._folder: os.stat_result | None = None
        self._id, self._id_changed_at = "", 0
        with contextlib.suppress(OSError):  # `check` reports a missing store.
            folder = _OpenFolder(self._log)
            key = folder.status.st_dev, folder.status.st_ino
            has_room = len(_held_folders) < _MOST_HELD_FOLDERS
            self._held = _held_folders.setdefault(key, folder) if has_room else _held_folders.get(key)
            self._folder, self._id = folder.status, layout.store_id()

    def check(self) -> None:
        try:
            folder = fresh_status(self._log)
            if self._folder is not None and os.path.samestat(folder, self._folder) and self._has_its_id():
                return
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE):
                return  # The read or write that follows reports this.
        if self._folder is None:
            raise StoreRemovedError(
                f"there was no store at {self._layout.root} on {os.uname().nodename} when this copy was made; "
                "every worker needs the store at the same path, on a shared filesystem"
            )
        raise StoreRemovedError(
            f"the store at {self._layout.root} was removed, moved or replaced after this process opened it; "
            "put it back, or open the store anew"
        )

    def _has_its_id(self) -> bool:
        if self._id and (changed_at := fresh_status(self._version_file).st_ctime_ns) != self._id_changed_at:
            if self._layout.store_id() != self._id:
                return False
            self._id_changed_at = changed_at
        return True
