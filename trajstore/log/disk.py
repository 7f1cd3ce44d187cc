"""Changes to a store's files go through `Disk`, so that tests can subclass it to fail or drop operations.

Files are created with the caller's umask and inherit a setgid folder's group, so a team can share a store.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from trajstore import host

_ABANDONED_AFTER_S = 3600
_SYNCS_AT_ONCE = 32
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY)


def _flush(fd: int, sync: Callable[[int], None]) -> None:
    """On macOS, `fsync` leaves the data in the drive's cache, where a power cut loses it."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED:  # Network filesystems lack it.
                raise
    sync(fd)


class Disk:
    def create(self, path: Path) -> int:
        """Open a new file for appending. The file must not exist."""
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666)

    def write(self, fd: int, data: bytes) -> None:
        done = self.write_some(fd, data)
        while done < len(data):
            done += self.write_some(fd, memoryview(data)[done:])

    def write_some(self, fd: int, data: bytes | memoryview) -> int:
        return os.write(fd, data)

    def sync(self, fd: int) -> None:
        _flush(fd, getattr(os, "fdatasync", os.fsync))

    def close(self, fd: int) -> None:
        os.close(fd)

    def sync_path(self, path: Path) -> None:
        """Sync a file or a folder that this process does not have open."""
        fd = os.open(path, os.O_RDONLY)
        try:
            _flush(fd, os.fsync)
        except OSError as error:
            # These mean that the filesystem does not support syncing this path.
            if error.errno not in (errno.EINVAL, errno.EROFS, errno.ENOTSUP):
                raise
        finally:
            os.close(fd)

    def sync_all(self, paths: Sequence[Path]) -> None:
        """Sync many files side by side, because a filesystem commits all the syncs that are waiting in one go."""

        def sync_each(share: Sequence[Path]) -> None:
            for path in share:
                self.sync_path(path)

        if len(paths) < _SYNCS_AT_ONCE or host.tight_limit() is not None:
            return sync_each(paths)
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_SYNCS_AT_ONCE, "trajstore-sync") as pool:
            list(pool.map(sync_each, (paths[start::_SYNCS_AT_ONCE] for start in range(_SYNCS_AT_ONCE))))

    def copy(self, source: Path, target: Path) -> None:
        shutil.copyfile(source, target)

    def rename(self, source: Path, target: Path) -> None:
        os.replace(source, target)

    def link(self, source: Path, target: Path) -> None:
        os.link(source, target, follow_symlinks=False)

    def symlink(self, content: Path, path: Path) -> None:
        os.symlink(content, path)

    def mkdir(self, path: Path) -> None:
        path.mkdir(exist_ok=True)

    def chmod(self, path: Path, mode: int) -> None:
        path.chmod(mode)

    def touch(self, path: Path) -> None:
        os.utime(path)

    def rmdir(self, path: Path) -> None:
        path.rmdir()

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)

    def make_folder(self, path: Path) -> None:
        if not path.is_dir():
            self.make_folder(path.parent)
            self.mkdir(path)
            self.sync_path(path.parent)

    def sync_parents(self, path: Path) -> None:
        """Sync the writable folders above `path`. The process that created them may not have synced them."""
        for parent in path.parents:
            if os.access(parent, os.R_OK | os.W_OK):
                self.sync_path(parent)

    def publish(self, draft: Path, target: Path, *, replace: bool = True) -> None:
        """Atomically and durably give a finished draft its real name. Without `replace`, an existing target is kept."""
        self.sync_path(draft)
        self.give_name(draft, target, replace=replace)
        self.sync_path(target.parent)

    def give_name(self, draft: Path, target: Path, *, replace: bool) -> None:
        """`publish` without the syncs, for a caller that makes them for many files at once."""
        if replace:
            self.rename(draft, target)
        else:
            try:
                self.link(draft, target)
            except OSError:  # Another process was first, or the filesystem has no hard links.
                if not target.exists():
                    self.rename(draft, target)

    def write_new(self, path: Path, data: bytes) -> None:
        """Create a file with this content, and do not sync it."""
        fd = self.create(path)
        try:
            self.write(fd, data)
        finally:
            self.close(fd)

    def replace_content(self, target: Path, data: bytes) -> None:
        self._put(target, data, replace=True)

    def write_once(self, target: Path, data: bytes) -> None:
        """Write the file unless it exists. If several processes race, the first one decides the content."""
        self._put(target, data, replace=False)

    def _put(self, target: Path, data: bytes, *, replace: bool) -> None:
        with self.drafting(target) as draft:
            self.write_new(draft, data)
            self.publish(draft, target, replace=replace)

    @contextlib.contextmanager
    def drafting(self, target: Path) -> Iterator[Path]:
        """The name for a draft of `target`. Whatever still has that name at the end of the block is removed."""
        draft = draft_for(target)
        try:
            yield draft
        finally:
            with contextlib.suppress(OSError):
                self.remove(draft)


def draft_for(target: Path) -> Path:
    """A unique temporary name beside `target`, which readers ignore. It includes the host name, for clean-up."""
    return target.with_name(f"{target.name}.{uuid.uuid4().hex[:12]}{draft_suffix()}")


def remove_abandoned_drafts(folder: Path, disk: Disk, *, locked: bool) -> None:
    """Remove the temporary files that interrupted writers have left in `folder`.

    If the caller holds the lock, this host's drafts are removed at once. Other hosts' drafts are removed only after an
    hour, because the lock may not work across hosts. Without the lock, every draft is kept for an hour.
    """
    for path in folder.glob("*.draft*"):
        with contextlib.suppress(OSError):
            if (locked and draft_suffix() in path.name) or time.time() - path.stat().st_mtime > _ABANDONED_AFTER_S:
                disk.remove(path)


def draft_suffix() -> str:
    return f".{os.uname().nodename}.draft"
