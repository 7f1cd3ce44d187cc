"""macOS needs a call of its own to empty the drive's cache. Other systems lack it, so it is imitated here."""

import errno
import fcntl
import os

import pytest

from trajstore.log.disk import Disk


@pytest.mark.parametrize(
    ("failure", "calls"),
    [
        (None, [51]),
        (errno.ENOTSUP, [51, "fsync"]),  # SMB gives this one, and WebDAV and FUSE give the next two.
        (errno.ENOTTY, [51, "fsync"]),
        (errno.EINVAL, [51, "fsync"]),
        (errno.EIO, [51]),
    ],
)
def test_a_sync_uses_the_full_flush_where_there_is_one(tmp_path, monkeypatch, failure, calls):
    made = []

    def control(fd, command):
        made.append(command)
        if failure:
            raise OSError(failure, os.strerror(failure))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda fd: made.append("fsync"))
    monkeypatch.delattr(os, "fdatasync", raising=False)
    with open(tmp_path / "file", "w") as file:
        for sync in (lambda: Disk().sync(file.fileno()), lambda: Disk().sync_path(tmp_path)):
            if failure == errno.EIO:
                with pytest.raises(OSError, match="Input/output"):
                    sync()
            else:
                sync()
    assert made == calls * 2
