"""A write buffer for env steps and logged values. They reach the disk on `flush`, on closing, or within a second.

The thread that adds a step to a full buffer writes the buffer first, so memory use is bounded however fast steps
arrive. Adding a step takes no lock: adders only append to the list, and a flush only changes its front.
A flush replaces the steps there with a batch, and removes the batch once it is on disk.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
import warnings
import weakref
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec

from trajstore.errors import StorageError, StoreRemovedError
from trajstore.events import Event, Logged, StepsRecorded, ValuesLogged
from trajstore.log.forks import on_fork
from trajstore.log.pool_workers import flush_after_each_task
from trajstore.log.writer import LogWriter

FLUSH_EVERY_S = 0.5
_MOST_BYTES = 4 << 20
_STEP_BYTES = 400  # The memory overhead of a buffered step, in addition to its values.
_SAMPLE_BYTES = 32 << 10
_END = slice(sys.maxsize, None)  # Assigning to this slice extends a list without a call.
_encode = msgspec.msgpack.Encoder().encode


def _is_incompressible(data: bytes) -> bool:
    """Test samples of a large batch before compressing it, because zlib is slowest on data that it cannot shrink."""
    if len(data) < 32 * _SAMPLE_BYTES:
        return False
    samples = (memoryview(data)[len(data) * part // 4 :][:_SAMPLE_BYTES] for part in range(4))
    return all(len(zlib.compress(sample, 1)) > 0.97 * _SAMPLE_BYTES for sample in samples)


class Counter:
    """The state from which the next step gets its number. It changes in the same instant as a step is buffered."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class _Batch:
    def __init__(self, events: list[Event]) -> None:
        self.events = events

    def at(self, address: str) -> list[Event]:
        return [
            msgspec.structs.replace(event, address=address) if isinstance(event, StepsRecorded) else event
            for event in self.events
        ]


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
        self._timer: threading.Thread | None = None

    def add(self, items: Sequence[Any], size: int, counter: Counter, before: Any, after: Any) -> bool:
        """Buffer events, tuples with the fields of `events.Step`, and logged values, to be written in one frame.

        They were numbered from the counter's value `before`, which becomes `after`. If a signal handler or another
        thread has changed that value meanwhile, nothing is added and False is returned. If this raises StorageError,
        nothing was added either.
        """
        if self._bytes >= _MOST_BYTES:
            self.flush()
        counter.value, self._items[_END] = (after, items) if (added := counter.value is before) else (counter.value, ())
        self._bytes += size + _STEP_BYTES
        if self._timer is None:
            self._start_timer()
        return added

    def flush(self) -> None:
        """Write the buffered steps. A batch may be written again after a failure, and is deduplicated by its id."""
        if not self._items:
            return
        with self._writer.lock:
            try:
                self._write()
                self._seal()
                self._write()
            except StorageError as error:
                if isinstance(error, StoreRemovedError):
                    self._bytes = _MOST_BYTES  # Take no more steps: unlike a full disk, this is not going to pass.
                raise StorageError(
                    f"{self._waiting()} are only in memory, and are lost if this process ends before a flush "
                    f"succeeds: {error}"
                ) from error

    def _waiting(self) -> str:
        items = [part for item in self._items[:] for part in (item.events if type(item) is _Batch else [item])]
        steps = sum(item.count if isinstance(item, StepsRecorded) else type(item) is tuple for item in items)
        logged = sum(len(item.decode()) if isinstance(item, ValuesLogged) else type(item) is Logged for item in items)
        counts = {"env steps and first observations": steps, "calls of log": logged}
        return " and ".join(f"{count:,} {what}" for what, count in counts.items() if count)

    def _seal(self) -> None:
        buffered, items = self._items, self._items[:]
        if not items or type(items[0]) is _Batch:
            self._bytes = 0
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
        sealed = [_Batch(events)]
        # If the first item has changed, a signal handler has flushed them all.
        buffered[:count] = sealed if buffered and buffered[0] is items[0] else buffered[:count]
        self._bytes = 0

    def _write(self) -> None:
        for batch in self._items[:1]:
            if type(batch) is _Batch:
                self._writer.append(batch.at)
                with contextlib.suppress(ValueError):  # A signal handler has written it too.
                    self._items.remove(batch)

    def _start_timer(self) -> None:
        with self._writer.lock:
            if self._timer is None:
                flush_after_each_task(self.flush)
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
                with self._writer.lock:
                    # Clear the timer before checking for steps. `add` appends and then checks the timer, so one of the
                    # two threads always notices a new step.
                    self._timer = None
                    if not self._items:
                        return
                    self._timer = threading.current_thread()
        except BaseException:  # For example, when warnings are errors. The next step starts another timer.
            self._timer = None
            raise
