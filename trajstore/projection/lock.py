"""The lock that projectors take. It is released when its holder dies.

It only avoids duplicate work: correctness does not depend on it.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from trajstore.errors import StorageError

_held: set[int] = set()


@contextlib.contextmanager
def locked(path: Path, wait_s: float) -> Iterator[bool]:
    """Hold the lock. Yields False if the filesystem has no locks, in which case other projectors may be running."""
    fd, owner = _open(path), os.getpid()
    _held.add(fd)
    try:
        exclusive = _acquire(fd, path, wait_s)
        # The holder's name is only for error messages, so a full disk is no failure.
        with contextlib.suppress(OSError):
            os.pwrite(fd, f"process {os.getpid()} on {os.uname().nodename}".ljust(100).encode(), 0)
        yield exclusive
    finally:
        if os.getpid() == owner:  # A forked child has closed it already.
            with contextlib.suppress(OSError):  # Closing is not enough if a fork has just copied the descriptor.
                fcntl.flock(fd, fcntl.LOCK_UN)
            _held.discard(fd)
            os.close(fd)


def _open(path: Path) -> int:
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except PermissionError:
        if not os.access(path.parent, os.W_OK):
            raise
        return os.open(path, os.O_RDONLY)  # A teammate with a stricter umask made it.


def _acquire(fd: int, path: Path, wait_s: float) -> bool:
    deadline = time.monotonic() + wait_s
    while True:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                holder = os.pread(fd, 100, 0).decode(errors="replace").strip() or "another process"
                raise StorageError(f"{holder} has held {path} for more than {wait_s:g} s") from None
            time.sleep(0.005)
        except OSError:
            return False  # Lustre without the flock option, or NFS without a lock daemon.
        else:
            return True


def _release_in_child() -> None:
    """A child that kept the descriptor would hold the lock for as long as it lived."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_release_in_child)
