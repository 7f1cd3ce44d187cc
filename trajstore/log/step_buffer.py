"""Env steps on their way to the log. They are on disk at `flush`, at the store's close, and within a second.

A full buffer is written by the thread that filled it, so memory stays flat however fast steps come.
"""

from __future__ import annotations

import os
import threading
import time
import warnings
import zlib
from collections import deque
from typing import Any

import msgspec

from trajstore.errors import StorageError
from trajstore.events import Event, StepsRecorded
from trajstore.log.forks import on_fork
from trajstore.log.writer import LogWriter

FLUSH_EVERY_S = 0.5
_MOST_BYTES = 4 << 20
_STEP_BYTES = 150  # What a buffered step takes beside its values.
_encode = msgspec.msgpack.Encoder().encode


class StepBuffer:
    def __init__(self, writer: LogWriter) -> None:
        self._writer = writer
        on_fork(self)
        self.forked()

    def forked(self) -> None:
        """What the parent had buffered is the parent's to write."""
        self._steps: deque[tuple[Any, ...]] = deque()
        self._events: deque[Event] = deque()
        self._bytes = 0
        self._unwritten: list[Event] = []
        self._lock = threading.RLock()
        self._timer: threading.Thread | None = None

    def add_events(self, *events: Event) -> None:
        """Events that the steps added after them depend on."""
        self._events.extend(events)

    def add_step(self, step: tuple[Any, ...], size: int) -> None:
        """`step` has the fields of `events.Step`. If this raises, the step was not added."""
        if self._bytes >= _MOST_BYTES:
            self.flush()
        self._steps.append(step)
        self._bytes += size + _STEP_BYTES
        if self._timer is None:
            self._start_timer()

    def flush(self) -> None:
        """After a failure the batch is kept and offered again; its id keeps it from counting twice."""
        with self._lock:
            self._write()
            steps = [self._steps.popleft() for _ in range(len(self._steps))]
            self._unwritten = [self._events.popleft() for _ in range(len(self._events))]
            self._bytes = 0
            if steps:
                batch = int.from_bytes(os.urandom(8), signed=True)
                data = zlib.compress(_encode(steps), 1)
                self._unwritten.append(StepsRecorded(time_ns=time.time_ns(), batch=batch, count=len(steps), steps=data))
            self._write()

    def _write(self) -> None:
        def located(address: str) -> list[Event]:
            return [
                msgspec.structs.replace(event, address=address) if isinstance(event, StepsRecorded) else event
                for event in self._unwritten
            ]

        if self._unwritten:
            self._writer.append(located)
            self._unwritten = []

    def _start_timer(self) -> None:
        with self._lock:
            if self._timer is None:
                self._timer = threading.Thread(target=self._flush_regularly, name="trajstore-steps", daemon=True)
                self._timer.start()

    def _flush_regularly(self) -> None:
        while True:
            time.sleep(FLUSH_EVERY_S)
            try:
                self.flush()
            except StorageError as error:
                warnings.warn(f"env steps are waiting in memory: {error}", stacklevel=1)
                continue
            with self._lock:
                self._timer = None  # Before the look at the steps: `add_step` does the two in the other order.
                if not self._steps:
                    return
                self._timer = threading.current_thread()
