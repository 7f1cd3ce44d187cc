"""An NFS client answers `stat` from a cache for up to a minute, but asks the server whenever a file is opened."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from functools import lru_cache

_MOUNTS_KNOWN_S = 60


def is_mounted(device: int) -> bool:
    """Whether this `st_dev` is that of an NFS mount. Only Linux tells."""
    return _is_mounted(device, time.monotonic() // _MOUNTS_KNOWN_S)


@lru_cache(256)
def _is_mounted(device: int, _period: float) -> bool:
    number = b"%d:%d" % (os.major(device), os.minor(device))
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
        return any(line.split()[2] == number and (b" - nfs " in line or b" - nfs4 " in line) for line in mounts)
    return False


def refresh(path: str) -> None:
    """Make the next `stat` of a file or folder current. If it cannot be opened, that `stat` or the loading says why."""
    with suppress(OSError):
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
