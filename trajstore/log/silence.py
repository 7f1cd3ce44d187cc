"""When an unfinished segment may be taken for dead, although its writer may only be suspended.

A writer trusts a frame only if, once it is synced, the segment still has its name and had not been silent for
`TRUSTED_NS`, by the writer's own stopwatch and by the file's timestamps. Otherwise it writes the same frame to a new
segment. So after a longer silence, no append that returns can depend on the old segment: readers stop polling it, and
compaction takes it away.

Hosts need not agree on the time. A silence is measured with one process's stopwatch or between two timestamps of the
filesystem, and a host's own time of day can only make it shorter.
"""

from __future__ import annotations

import os
import time
from pathlib import Path

# Only writers that follow these rules give their segments this ending. Those of earlier releases trust any append.
GUARDED_SUFFIX = ".g.seg"

TRUSTED_NS = 120 * 10**9  # Longer than the time between heartbeats, so a recording process keeps its segment.
WATCHED_NS = 180 * 10**9  # The silence that a reader must have timed itself.
STAMPED_NS = 3600 * 10**9  # The silence that timestamps must show. On Lustre they come from the clients' clocks.

stopwatch = time.monotonic_ns


def long_silent(status: os.stat_result, file_time_ns: int) -> bool:
    """Whether timestamps show the segment to be dead. `file_time_ns` is one that the filesystem has given out."""
    return min(file_time_ns, time.time_ns()) - status.st_ctime_ns >= STAMPED_NS


class Trust:
    """A writer's evidence that others still watch its segment. Make it before the segment is created."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._since = stopwatch()
        self._modified = 0

    def created(self, fd: int) -> None:
        self._modified = os.fstat(fd).st_mtime_ns

    def lapsed(self) -> bool:
        return stopwatch() - self._since >= TRUSTED_NS

    def renew(self, started: int) -> bool:
        """Whether a synced frame, whose write began at `started` on the stopwatch, is sure to be found by others.

        NFS may answer the `stat` from its cache and miss a rename, but the write has brought back the server's
        modification time, which shows any silence that could have led to one.
        """
        try:
            modified = os.stat(self._path).st_mtime_ns
        except FileNotFoundError:
            return False
        if self.lapsed() or abs(modified - self._modified) >= TRUSTED_NS:
            return False
        self._since, self._modified = started, modified
        return True
