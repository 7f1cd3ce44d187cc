"""Runs the command given to `exec`, forwarding its output and signals and keeping its last line of output."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import IO

LONGEST_LINE = 1 << 20
# What Slurm or a user sends to end a job, or to warn it that it will be ended.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_LATE_OUTPUT_S = 5.0
_PR_SET_PDEATHSIG = 1


@contextlib.contextmanager
def handling_stop_signals(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Install `handler` for the stop signals during the block. An ignored signal, as under `nohup`, stays ignored."""
    numbers = [number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


class Child:
    """The command's process. It stays in our process group, so terminal signals and a kill of the group reach it."""

    def __init__(self) -> None:
        self.status = 0  # The exit status as a shell reports it: 128 + N after signal N.
        self.elapsed_s = 0.0
        self.stopped_by: int | None = None  # A signal that this process got while the command ran.
        self.output_ended = False  # False if a process that the command left behind still has its output open.
        self.write_error: OSError | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._tail = bytearray()

    @property
    def last_line(self) -> bytes:
        """The last line of output that is not blank. A carriage return, which progress bars print, also ends a line."""
        return bytes(self._tail).rstrip().rpartition(b"\n")[2].rpartition(b"\r")[2]

    def pass_on(self, number: int, frame: FrameType | None) -> None:
        """Forward a stop signal to the command. Once the command has ended, ignore it so that the result is stored."""
        if self._process is None or self._process.returncode is None:
            self.stopped_by = number
            if self._process is not None:
                self._process.send_signal(number)

    def run(self, command: Sequence[str]) -> None:
        """Raises `OSError` if the command cannot be started."""
        started = time.monotonic()
        # Descriptors that the script passed in, such as those of `<(...)`, stay open. Python's own are not inherited.
        process = subprocess.Popen(command, stdout=subprocess.PIPE, close_fds=False, preexec_fn=_ending_with_parent())
        early_signal, self._process = self.stopped_by, process
        if early_signal is not None:
            process.send_signal(early_signal)
        assert process.stdout is not None
        with process.stdout as output:
            while not self.output_ended and process.poll() is None:
                self._copy_some(output)
            code = process.wait()
            self.status, self.elapsed_s = 128 - code if code < 0 else code, time.monotonic() - started
            # A filter such as `tee` may still be writing the command's last lines.
            waited_s = 0.0
            while not self.output_ended and waited_s < (_LATE_OUTPUT_S if self.stopped_by is None else 0.2):
                waited_s += self._copy_some(output)

    def _copy_some(self, output: IO[bytes]) -> float:
        """Forward any available output and return the seconds spent waiting for it.

        The result is never 0, so the caller's time limit is reached even if the output never stops.
        """
        started = time.monotonic()
        ready = select.select([output], [], [], 0.1)[0]
        waited_s = max(time.monotonic() - started, 0.001)
        if ready:
            data = os.read(output.fileno(), 1 << 16)
            self.output_ended = not data
            self._remember(data)
            self._write(data)
        return waited_s

    def _remember(self, data: bytes) -> None:
        self._tail += data
        if len(self._tail) > 4 * LONGEST_LINE:
            end = len(self._tail.rstrip())
            self._tail = self._tail[max(end - LONGEST_LINE - 1, 0) : end] + self._tail[end:][-LONGEST_LINE:]

    def _write(self, data: bytes) -> None:
        """Write to stdout. An error is saved, not raised, so the job still finishes and its result is stored."""
        while data and self.write_error is None:
            try:
                data = data[os.write(1, data) :]
            except BlockingIOError:
                select.select([], [1], [])
            except OSError as error:
                self.write_error = error


def _ending_with_parent() -> Callable[[], None] | None:
    """Have Linux send the command SIGTERM if this process is killed, since nobody would store its result.

    SIGKILL is not used because it would keep a launcher such as `srun` or `torchrun` from ending its own workers.
    """
    if sys.platform != "linux":
        return None
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def prepare() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
        if os.getppid() != parent:
            os._exit(1)

    return prepare
