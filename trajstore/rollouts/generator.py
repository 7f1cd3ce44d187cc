"""Launches the user's generator command. The request is passed only on stdin, so a client cannot alter the command."""

from __future__ import annotations

import contextlib
import fcntl
import subprocess
import tempfile
from pathlib import Path

from trajstore.errors import StorageError, reason


class Generator:
    """The generator process, which like the trainer outlives the server.

    It inherits a file lock, which tells a later server that it is still running.
    """

    def __init__(self, command: str, environment: dict[str, str] | None, lock: Path) -> None:
        self._command = command
        self._environment = environment
        self._lock = lock
        self._process: subprocess.Popen[bytes] | None = None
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
                    self._command, shell=True, stdin=stdin, env=self._environment, pass_fds=[lock.fileno()]
                )
        except OSError as error:
            raise StorageError(f"cannot launch the generator: {reason(error)}") from error
        self._request = request
        return True

    def is_running(self) -> bool:
        with contextlib.suppress(OSError), open(self._lock, "r+b") as lock:
            return _is_held(lock.fileno())
        return False

    def take_exit_status(self) -> int | None:
        """The generator's exit status on the first call after it has ended, otherwise None."""
        status = None if self._process is None else self._process.poll()
        if status is not None:
            self._process, self._request = None, None if status else self._request
        return status


def _is_held(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)  # Any other error is taken to mean that the filesystem has no locks.
    return False
