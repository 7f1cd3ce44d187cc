"""Finding and ending the processes that a generator started.

They are found by three ties, because a process can break any one of them: it is in the generator's session, it has
inherited the generator's lock file, or it descends from a process that is found. Without /proc, as on macOS, only the
process group is known.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time
from pathlib import Path
from typing import NamedTuple

_PROC = Path("/proc")
_KILL_WAIT_S = 3.0
_LOOK_EVERY_S = 0.05


class _Process(NamedTuple):
    parent: int
    session: int
    started: int  # An id is used again after its process has ended, but not with the same start time.


def end_all(leader: int | None, lock: Path, grace_s: float) -> bool:
    """Send SIGTERM, and after `grace_s` SIGKILL. Return whether every process has ended.

    `leader` is the generator's process id, if this server launched it.
    """
    family = _Family(leader, lock)
    for number, wait_s in (signal.SIGTERM, grace_s), (signal.SIGKILL, _KILL_WAIT_S):
        deadline = time.monotonic() + wait_s
        told: set[int] = set()
        while (alive := family.alive()) and time.monotonic() < deadline:
            # What a process starts after SIGTERM, such as a command that removes its containers, is left to finish.
            for target in alive - told if not told or number == signal.SIGKILL else ():
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(target, number)
            told |= alive
            time.sleep(_LOOK_EVERY_S)
        if not alive:
            return True
    return False


def group_exists(leader: int) -> bool:
    try:
        os.killpg(leader, 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True


class _Family:
    def __init__(self, leader: int | None, lock: Path) -> None:
        self._leader = leader
        table = _table()
        self._members = {pid: table[pid].started for pid in table if _has_inherited(pid, lock)}
        self._sessions = {pid for pid in self._members if table[pid].session == pid} | {leader}

    def alive(self) -> set[int]:
        """The living members, as `kill` takes them. It finds those that were started since the last call too."""
        if not (_PROC / "self/stat").exists():
            return {-self._leader} if self._leader is not None and group_exists(self._leader) else set()
        table = _table()
        found = {pid for pid, process in table.items() if self._members.get(pid) == process.started}
        while more := {
            pid
            for pid, process in table.items()
            if pid not in found and (process.parent in found or process.session in self._sessions)
        }:
            found |= more
            self._sessions |= {pid for pid in more if table[pid].session == pid}
        self._members = {pid: table[pid].started for pid in found}
        return found


def _table() -> dict[int, _Process]:
    """The other living processes, by id."""
    table = {}
    for path in _PROC.glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):  # It has ended meanwhile.
            fields = (path / "stat").read_bytes().rpartition(b")")[2].split()
            if fields[0] not in (b"Z", b"X"):
                table[int(path.name)] = _Process(int(fields[1]), int(fields[3]), int(fields[19]))
    table.pop(os.getpid(), None)
    return table


def _has_inherited(pid: int, lock: Path) -> bool:
    """Whether the process has the lock file open as a launch opens it, for appending. A backup only reads it."""
    folder, target = f"{_PROC}/{pid}", str(lock)
    with contextlib.suppress(OSError):
        for fd in os.listdir(f"{folder}/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(f"{folder}/fd/{fd}") == target:
                    flags = Path(f"{folder}/fdinfo/{fd}").read_text().partition("flags:")[2].split()[0]
                    if int(flags, 8) & os.O_APPEND:
                        return True
    return False
