"""Heartbeats of a recording process, so that the view `runs` can tell running, finished and dead writers apart.

Heartbeats are ordinary events in the log, so they need no shared lock or server, and they survive a merge.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from trajstore.errors import StorageError
from trajstore.events import WriterSeen
from trajstore.log.forks import on_fork
from trajstore.log.writer import LogWriter

HEARTBEAT_S = 60.0
MISSED_BEATS = 3


class Presence:
    def __init__(self, writer: LogWriter, flush: Callable[[], None]) -> None:
        self._flush = flush
        self._writer = writer
        on_fork(self)
        self.forked()

    def forked(self) -> None:
        """Reset the state. A forked child gets its own writer id when it first records something."""
        self.id: int | None = None
        self._stops: dict[int | None, list[Callable[[], None]]] = {}  # What to call when each writer ends.

    def begin(self) -> WriterSeen:
        """Start the heartbeat thread, which runs until `end`, and return a first heartbeat for the caller to append."""
        new = int.from_bytes(os.urandom(8), signed=True)
        with self._writer.lock:
            writer = self.id = new if self.id is None else self.id
            if writer == new:
                stop = threading.Event()
                stops = self._stops[writer] = [stop.set]
                threading.Thread(
                    target=self._beat, args=[writer, stop], name="trajstore-heartbeat", daemon=True
                ).start()
                # Child processes of multiprocessing exit without running atexit handlers. Until it is cancelled, the
                # finalizer keeps the writer and its open files alive.
                if util := sys.modules.get("multiprocessing.util"):
                    stops.append(util.Finalize(None, self.end, exitpriority=0).cancel)
            return self._heartbeat(writer)

    def end(self) -> None:
        """Flush the buffered steps, record that this writer has finished, and close its segment."""
        self._flush()
        with self._writer.lock:
            writer, self.id = self.id, None
            for stop in self._stops.pop(writer, ()):
                stop()
            if writer is not None:
                with contextlib.suppress(StorageError):  # The writer will then be shown as presumed dead.
                    self._writer.append([self._heartbeat(writer, finished=True)])
            self._writer.close()

    def _beat(self, writer: int, stop: threading.Event) -> None:
        while not stop.wait(HEARTBEAT_S):
            with self._writer.lock, contextlib.suppress(StorageError):
                if self.id != writer:
                    return
                self._writer.append([self._heartbeat(writer)])

    def _heartbeat(self, writer: int, *, finished: bool = False) -> WriterSeen:
        now, pid = time.time_ns(), os.getpid()
        return WriterSeen(
            time_ns=now,
            writer=writer,
            host=os.uname().nodename,
            pid=pid,
            process=process_key(pid),
            alive_until=now + int(HEARTBEAT_S * MISSED_BEATS * 1e9),
            finished=finished,
        )


def process_key(pid: int) -> str | None:
    """The boot id, PID namespace and start time of a process, which tell it from any other with the same PID.

    Returns None if the process is not running or /proc cannot be read.
    """
    try:
        state, *fields = _status(pid)
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return None if state == b"Z" else f"{boot}/{os.stat('/proc/self/ns/pid').st_ino} {int(fields[18])}"
    except (OSError, IndexError, ValueError):
        return None


def _status(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat that follow the program's name: the state, the parent and so on."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def is_ancestor(pid: int, process: str | None) -> bool:
    """Whether the process with this PID and `process_key` started the current one, directly or through others.

    Without /proc, as on macOS, only the direct parent is recognised.
    """
    parent = os.getppid()
    with contextlib.suppress(OSError, IndexError, ValueError):
        while parent > 1 and parent != pid:
            parent = int(_status(parent)[1])
    return parent == pid and process_key(pid) == process


def is_known_dead(pid: int, process: str | None, *, same_host_name: bool) -> bool:
    """Whether a writer ran on this host and has exited. If so, there is no need to wait for missed heartbeats.

    The host's name must match too, because machines that are cloned from one snapshot share a boot id.
    """
    own = process_key(os.getpid())
    if not same_host_name or own is None or process is None or process.split()[0] != own.split()[0]:
        return False
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        return False  # Another user's process, which /proc may hide.
    return process_key(pid) != process
