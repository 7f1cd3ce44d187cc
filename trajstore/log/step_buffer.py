"""A write buffer for env steps and logged values. They reach the disk on `flush`, on closing, or within a second.

The thread that adds a step to a full buffer writes the buffer first, so memory use is bounded however fast steps
arrive. Adding a step takes no lock: adders only append to the list, and a flush only removes from its front.
"""

from __future__ import annotations

import os
import threading
import time
import warnings
import weakref
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec

from trajstore.errors import StorageError
from trajstore.events import Event, Logged, StepsRecorded, ValuesLogged
from trajstore.log.forks import on_fork
from trajstore.log.writer import LogWriter

FLUSH_EVERY_S = 0.5
_MOST_BYTES = 4 << 20
_STEP_BYTES = 400  # The memory overhead of a buffered step, in addition to its values.
_SAMPLE_BYTES = 32 << 10
_encode = msgspec.msgpack.Encoder().encode


def _is_incompressible(data: bytes) -> bool:
    """Test samples of a large batch before compressing it, because zlib is slowest on data that it cannot shrink."""
    if len(data) < 32 * _SAMPLE_BYTES:
        return False
    samples = (memoryview(data)[len(data) * part // 4 :][:_SAMPLE_BYTES] for part in range(4))
    return all(len(zlib.compress(sample, 1)) > 0.97 * _SAMPLE_BYTES for sample in samples)


class StepBuffer:
    """The timer thread keeps `owner` alive while steps are buffered, so its finalizer never runs during their flush."""

    def __init__(self, writer: LogWriter, owner: object) -> None:
        self._writer = writer
        self._owner = weakref.ref(owner)
        on_fork(self)
        self.forked()

    def forked(self) -> None:
        """Start with an empty buffer. After a fork, the parent writes the steps that it had buffered."""
        self.pid = os.getpid()
        self._items: list[Any] = []
        self._bytes = 0
        self._unwritten: list[Event] = []
        self._lock = threading.RLock()
        self._timer: threading.Thread | None = None

    def add(self, step: tuple[Any, ...] | Logged, size: int, events: Sequence[Event] = ()) -> None:
        """Buffer a tuple with the fields of `events.Step`, or logged values, to be written in one frame with `events`.

        If this raises StorageError, neither the step nor the events were added.
        """
        if self._bytes >= _MOST_BYTES:
            self.flush()
        if events:
            self._items.extend([*events, step])
        else:
            self._items.append(step)
        self._bytes += size + _STEP_BYTES
        if self._timer is None:
            self._start_timer()

    def flush(self) -> None:
        """Write the buffered steps. A failed batch is retried by the next flush, and is deduplicated by its id."""
        with self._lock:
            try:
                self._write()
                self._seal()
                self._write()
            except StorageError as error:
                waiting = sum(event.count for event in self._unwritten if isinstance(event, StepsRecorded))
                waiting += sum(type(item) is tuple for item in self._items[:])
                logged = sum(len(event.decode()) for event in self._unwritten if isinstance(event, ValuesLogged))
                logged += sum(type(item) is Logged for item in self._items[:])
                counts = {"env steps and first observations": waiting, "calls of log": logged}
                raise StorageError(
                    f"{' and '.join(f'{count:,} {what}' for what, count in counts.items() if count)} are only in "
                    f"memory, and are lost if this process ends before a flush succeeds: {error}"
                ) from error

    def _seal(self) -> None:
        items = self._items[:]
        if not items:
            return
        count = len(items)
        steps = [item for item in items if type(item) is tuple]
        others = [item for item in items if type(item) is not tuple]
        events = [item for item in others if type(item) is not Logged]
        now, batch = time.time_ns(), int.from_bytes(os.urandom(8), signed=True)
        if steps:
            data = _encode(steps)
            packed = zlib.compress(data, 0 if _is_incompressible(data) else 1)
            events.append(StepsRecorded(time_ns=now, batch=batch, count=len(steps), steps=packed, size=len(data)))
        if logged := [item for item in others if type(item) is Logged]:
            data = _encode(logged)
            events.append(ValuesLogged(time_ns=now, batch=batch, calls=zlib.compress(data, 1), size=len(data)))
        # The lines below make no calls, so a KeyboardInterrupt cannot leave the steps in both lists or in neither.
        if self._items and self._items[0] is items[0]:  # Otherwise a signal handler has already flushed them.
            self._unwritten = events
            del self._items[:count]
            self._bytes = 0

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
                timer = threading.Thread(target=self._tick, args=[self._owner()], name="trajstore-steps", daemon=True)
                timer.start()
                self._timer = timer

    def _tick(self, owner: object) -> None:
        failing = False
        try:
            while True:
                time.sleep(FLUSH_EVERY_S)
                try:
                    self.flush()
                except StorageError as error:
                    if not failing:
                        warnings.warn(str(error), stacklevel=1)
                    failing = True
                    continue
                failing = False
                with self._lock:
                    # Clear the timer before checking for steps. `add` appends and then checks the timer, so one of the
                    # two threads always notices a new step.
                    self._timer = None
                    if not self._items:
                        return
                    self._timer = threading.current_thread()
        except BaseException:  # For example, when warnings are errors. The next step starts another timer.
            self._timer = None
            raise
