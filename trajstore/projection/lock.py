"""The lock that projectors take. It is released when its holder dies.

It only avoids duplicate work: correctness does not depend on it.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from trajstore.errors import StorageError
from trajstore.log.segment import fresh_status

_held: set[int] = set()
_BEAT_S, _SILENCE_S = 5.0, 30.0


@contextlib.contextmanager
def locked(path: Path, wait_s: float) -> Iterator[bool]:
    """Hold the lock. Yields False if the filesystem has no locks, in which case other projectors may be running."""
    _give_way(path, wait_s)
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


@contextlib.contextmanager
def right_of_way(lock: Path) -> Iterator[None]:
    """Ask other hosts not to take the lock, by means of a file that is kept fresh.

    With NFS's `nolock` or Lustre's `localflock`, a lock holds on one host only. A long piece of work would then be
    overtaken by every short publish elsewhere, and never end.
    """
    notice, host, done = _notice(lock), os.uname().nodename, threading.Event()

    def post() -> None:
        with contextlib.suppress(OSError):
            if (asking := _asking_host(lock)) == host:
                os.utime(notice)  # Writing it again would empty it for a moment, in which a waiting host would go on.
            elif not asking:
                notice.write_text(host)

    def beat() -> None:
        while not done.wait(_BEAT_S):
            post()

    thread = threading.Thread(target=beat, name="trajstore-right-of-way", daemon=True)
    post()
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        with contextlib.suppress(OSError):
            if _asking_host(lock) == host:
                notice.unlink()


def _notice(lock: Path) -> Path:
    return lock.with_suffix(".busy")


def _asking_host(lock: Path) -> str:
    """The host that has the right of way, if any."""
    try:
        fresh_status(str(lock.parent))  # NFS may remember that there was no notice.
        is_fresh = abs(time.time() - fresh_status(str(_notice(lock))).st_mtime) < _SILENCE_S
        return _notice(lock).read_text(errors="replace") if is_fresh else ""
    except OSError:
        return ""


def _give_way(lock: Path, wait_s: float) -> None:
    deadline = time.monotonic() + wait_s
    while (host := _asking_host(lock)) not in ("", os.uname().nodename):
        if time.monotonic() >= deadline:
            raise StorageError(f"a process on {host} has held {_notice(lock)} for more than {wait_s:g} s")
        time.sleep(0.05)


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
