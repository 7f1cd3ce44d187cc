"""Launches and stops the user's generator command.

The request is passed only on stdin, so a client cannot alter the command.
"""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
import signal
import subprocess
import tempfile
from pathlib import Path

from trajstore.errors import NotFoundError, StorageError, reason
from trajstore.rollouts import processes

_GRACE_S = 10.0  # SAfactory's trainer waits 15 s for the reply to a stop.


class Generator:
    """The generator process, which like the trainer outlives the server. Calls of `launch` and `stop` must not overlap.

    It runs in a session of its own and inherits a file lock, which tells a later server that it is still running.
    """

    def __init__(self, command: str, environment: dict[str, str] | None, lock: Path) -> None:
        self._command = command
        self._environment = environment
        self._lock = Path(os.path.realpath(lock))
        self._process: subprocess.Popen[bytes] | None = None
        self._leader: int | None = None  # The id of the last launch, for as long as its process group has members.
        self._request: bytes | None = None

    def launch(self, request: bytes) -> bool:
        """Start the generator. Return False instead if it is running, or has already succeeded for the same request."""
        if self._process is not None and self._process.poll() is None:
            return False
        if request == self._request and not (self._process and self._process.returncode):
            return False
        try:
            with open(self._lock, "ab") as lock, tempfile.TemporaryFile() as stdin:
                if _is_held(lock.fileno()):
                    return False
                stdin.write(request)
                stdin.seek(0)
                self._process = subprocess.Popen(
                    self._command,
                    shell=True,
                    stdin=stdin,
                    env=self._environment,
                    pass_fds=[lock.fileno()],
                    start_new_session=True,
                )
        except OSError as error:
            raise StorageError(f"cannot launch the generator: {reason(error)}") from error
        self._leader, self._request = self._process.pid, request
        return True

    async def stop(self) -> bool:
        """End the generator and its children, also those of an earlier server. Return whether it was running.

        Afterwards `launch` starts it again, whatever the request.
        """
        was_running = self.is_running()
        process, leader = self._process, self._leader
        self._process = self._leader = self._request = None
        ending = asyncio.create_task(asyncio.to_thread(processes.end_all, leader, self._lock, _GRACE_S))
        while not (await asyncio.wait([ending], timeout=0.05))[0]:
            if process is not None:
                process.poll()  # Until its status is collected, it counts as a member of its process group.
        if process is not None:
            process.poll()
        if not ending.result() or self.is_running():
            self._leader = leader
            raise NotFoundError(
                "cannot stop the generator: it may run on another host or as another user; "
                f"end the process that holds {self._lock}"
            )
        return was_running

    def interrupt(self) -> None:
        """Pass on a Ctrl-C, which the terminal does not send to another session."""
        if self._leader is not None:
            with contextlib.suppress(OSError):
                os.killpg(self._leader, signal.SIGINT)

    def is_running(self) -> bool:
        if self._process is not None and self._process.poll() is None:
            return True
        with contextlib.suppress(OSError), open(self._lock, "r+b") as lock:
            return _is_held(lock.fileno())
        return False

    def take_exit_status(self) -> int | None:
        """The generator's exit status on the first call after it has ended by itself, otherwise None."""
        status = None if self._process is None else self._process.poll()
        if status is not None:
            self._process, self._request = None, None if status else self._request
        if self._leader is not None and not processes.group_exists(self._leader):
            self._leader = None  # The system may now give the id to another process.
        return status


def _is_held(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)  # Any other error is taken to mean that the filesystem has no locks.
    return False
