"""Time as the store uses it: for ordering events, and for telling whether a file has changed."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

Status = tuple[int, int, int, int]  # A file's inode, size, modification time and change time.


def after(earlier_ns: int | None) -> int:
    """The time for an event that must sort after an earlier one, even if this host's clock is behind."""
    return max(time.time_ns(), (earlier_ns or 0) + 1)


def tick_ns(mtime_ns: int) -> int:
    """The assumed resolution of a modification time. A whole number of seconds suggests a coarse filesystem."""
    return 2_000_000_000 if mtime_ns % 1_000_000_000 == 0 else 20_000_000


def status_of(path: str | Path) -> Status:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def may_change_unseen(status: Status, since: int) -> bool:
    """Whether the file changed so recently that another write could leave its status the same.

    `status` must have been taken between the time `since` and now.
    """
    changed_at, tick = status[3], tick_ns(status[3])
    return since - tick < changed_at < time.time_ns() + tick


def with_companions(status: Status, companions: Iterable[str | Path]) -> Status:
    """A file's status, made to change also when one of these other files is written."""
    inode, size, modified, changed = status
    for path in companions:
        with suppress(OSError):
            other = os.stat(path)
            if other.st_size:  # Merely reading an SQLite database makes an empty journal, and may change its ctime.
                size, modified = size + other.st_size, modified + other.st_mtime_ns
                changed = max(changed, other.st_mtime_ns)
    return inode, size, modified, changed
