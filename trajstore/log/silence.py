"""When readers may stop polling an unfinished segment, although its writer may only be idle or suspended.

A segment is *quiet* after seconds. A writer that syncs a frame after a pause of `PAUSE_NS` touches the folder
`wakeups` before its append returns. So a cache lookup checks that one folder in place of all quiet segments.

A segment is *dead* after minutes. A writer trusts a frame only if, once it is synced, the segment still has its name
and had not been silent for `TRUSTED_NS`. Otherwise it writes the same frame to a new segment. So after a longer
silence, no append that returns can depend on the old segment: readers stop polling it, and compaction takes it away.

Hosts need not agree on the time. A silence is measured with one process's stopwatch or between two timestamps of the
filesystem, and a host's own time of day can only make it shorter. A writer goes by the longer of the two measures.
"""

from __future__ import annotations

import os
import time
from pathlib import Path

from trajstore.log.disk import Disk

# Only writers that follow these rules give their segments this ending. Those of earlier releases trust any append.
GUARDED_SUFFIX = ".g.seg"
# Beside the log's folder. It is an empty folder, because an NFSv4 client may hold a delegation for a file that it has
# read, and touching the file would then wait for that client.
WAKEUPS = "wakeups"

PAUSE_NS = 10**9  # Longer than the time between flushes of env steps, so a busy writer pays nothing.
QUIET_NS = 2 * 10**9  # The silence that a reader must have timed itself before a segment is quiet.
TRUSTED_NS = 120 * 10**9  # Longer than the time between heartbeats, so a recording process keeps its segment.
WATCHED_NS = 180 * 10**9  # The same before it is dead.
STAMPED_NS = 3600 * 10**9  # The silence that timestamps must show. On Lustre they come from the clients' clocks.

stopwatch = time.monotonic_ns


def wakeups_of(log: Path) -> Path:
    """Stores whose `log` is a link to one folder get the same path."""
    return log / os.pardir / WAKEUPS


def long_silent(status: os.stat_result, file_time_ns: int) -> bool:
    """Whether timestamps show the segment to be dead. `file_time_ns` is one that the filesystem has given out."""
    return min(file_time_ns, time.time_ns()) - status.st_ctime_ns >= STAMPED_NS


class Trust:
    """A writer's evidence that others still watch its segment. Make it before the segment is created."""

    def __init__(self, path: Path, disk: Disk) -> None:
        self._path = path
        self._disk = disk
        self._since = stopwatch()
        self._modified = 0

    def created(self, fd: int) -> None:
        self._modified = os.fstat(fd).st_mtime_ns

    def lapsed(self) -> bool:
        return stopwatch() - self._since >= TRUSTED_NS

    def renew(self, started: int) -> bool:
        """Make sure that others find a synced frame, whose write began at `started`. False if it is too late for that.

        NFS may answer the `stat` from its cache and miss a rename, but the write has brought back the server's
        modification time, which shows any silence that could have led to one.
        """
        try:
            modified = os.stat(self._path).st_mtime_ns
        except FileNotFoundError:
            return False
        pause = max(stopwatch() - self._since, abs(modified - self._modified))
        if pause >= TRUSTED_NS:
            return False
        if pause >= PAUSE_NS:
            try:
                self._disk.touch(wakeups_of(self._path.parent))
            except OSError:  # It is missing or another user's. This wakes readers too, but costs them a listing.
                self._disk.touch(self._path.parent)
        self._since, self._modified = started, modified
        return True
