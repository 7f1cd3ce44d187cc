"""A lock that works on NFS without a lock server, and that can be taken away from a dead holder.

A claim is a folder with one empty file, whose name says who holds it. Each change is one atomic operation:

- To take it, a worker renames a prepared folder into its place. That fails while the folder there has a file.
- A heartbeat renames the file.
- To release it or to take it away, a worker removes the file by its exact name. So a worker that acts on old
  information cannot remove a later holder's claim, or one that has had a heartbeat since.

No file is opened after it is made, and nothing is synced: a claim does not need to outlive a power cut.
"""

from __future__ import annotations

import contextlib
import errno
import os
import random
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from trajstore.log import presence
from trajstore.log.disk import Disk
from trajstore.log.segment import fresh_status

_HOLDER = re.compile(r"([0-9a-f]{16}),(\d+),([0-9a-f]{32}|),([1-9]\d{0,8}),(\w[\w%-]*|),(.*)", re.ASCII)
_CLAIM_OR_DRAFT = re.compile(r"[0-9a-f]{32}(\.[0-9a-f]{16})?")
_ABANDONED_AFTER_S = 3600
_CHECKED_PER_SWEEP = 32


class Holder(NamedTuple):
    """The fields that are encoded in the name of a claim's file."""

    token: str
    beats: str
    awaited: str  # The claim that the holder is itself waiting for, if any.
    pid: str
    process: str
    host: str

    @classmethod
    def new(cls) -> Holder:
        process = quote(presence.process_key(os.getpid()) or "", safe="")
        return cls(os.urandom(8).hex(), "0", "", str(os.getpid()), process, _this_host())

    @property
    def file_name(self) -> str:
        return ",".join(self)

    @property
    def description(self) -> str:
        return f"process {self.pid} on {self.host}"

    @property
    def process_key(self) -> str | None:
        return unquote(self.process) or None

    def is_known_dead(self) -> bool:
        return presence.is_known_dead(int(self.pid), self.process_key, same_host_name=self.host == _this_host())

    def is_ancestor(self) -> bool:
        return self.host == _this_host() and presence.is_ancestor(int(self.pid), self.process_key)


def _this_host() -> str:
    return quote(os.fsencode(os.uname().nodename), safe="")[:64]


class ClaimFolder:
    """One claim on disk. Its methods raise `OSError` if a file operation fails unexpectedly."""

    def __init__(self, path: Path, disk: Disk) -> None:
        self.path = path
        self._disk = disk

    def holder(self) -> Holder | None:
        try:
            fresh_status(str(self.path.parent))  # Refreshes the NFS cache, which may hide a new claim.
            names = os.listdir(self.path)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESTALE):
                return None
            raise
        for name in names:
            if match := _HOLDER.fullmatch(name):
                return Holder(*match.groups())
        if names:
            raise OSError(f"the claim folder contains {names[0]!r}, which trajstore did not put there")
        return None

    def take(self, holder: Holder) -> bool:
        """Try to take the claim. Returns False if another worker took it first."""
        draft = ClaimFolder(self.path.with_name(f"{self.path.name}.{holder.token}"), self._disk)
        try:
            if not self.path.parent.is_dir():
                self._make_shared(self.path.parent)
            self._make_shared(draft.path)
            self._disk.close(self._disk.create(draft.path / holder.file_name))
            self._disk.rename(draft.path, self.path)
        except BaseException as error:
            with contextlib.suppress(OSError):
                draft.remove(holder)
            if isinstance(error, OSError) and error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ESTALE):
                return False
            raise
        return True

    def _make_shared(self, folder: Path) -> None:
        """Create a folder with its parent's permissions, whatever the umask, so other users can take over a claim."""
        self._disk.mkdir(folder)
        with contextlib.suppress(OSError):
            self._disk.chmod(folder, folder.parent.stat().st_mode & 0o2777)

    def beat(self, holder: Holder, awaited: str) -> None:
        renewed = holder._replace(beats=str(int(holder.beats) + 1), awaited=awaited)
        self._disk.rename(self.path / holder.file_name, self.path / renewed.file_name)

    def remove(self, holder: Holder | None) -> None:
        """Release the claim, if `holder` still holds it."""
        try:
            if holder is not None:
                self._disk.remove(self.path / holder.file_name)
        except OSError as error:
            if error.errno != errno.ESTALE:  # NFS reports ESTALE if the folder is already gone.
                raise
        with contextlib.suppress(OSError):  # Fails if the next holder has already taken the claim.
            self._disk.rmdir(self.path)

    def sweep_others(self) -> None:
        """Remove other claims that dead workers have left behind. Call this right after `take`.

        Ages are measured against this claim's modification time, so both times come from the filesystem's clock. Only a
        random sample of the claims is checked, which bounds the cost.
        """
        now = self.path.stat().st_mtime
        names = [name for name in os.listdir(self.path.parent) if _CLAIM_OR_DRAFT.fullmatch(name)]
        for name in random.SystemRandom().sample(names, min(len(names), _CHECKED_PER_SWEEP)):
            other = ClaimFolder(self.path.with_name(name), self._disk)
            with contextlib.suppress(OSError):
                holder = other.holder()
                if (holder and holder.is_known_dead()) or now - other.path.stat().st_mtime > _ABANDONED_AFTER_S:
                    other.remove(holder)
