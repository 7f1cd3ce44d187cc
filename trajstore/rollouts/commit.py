"""Group commit: the events of all requests that arrive during one disk sync are written together in the next.

Events whose write failed stay at the front of the queue, and no request succeeds until they are on disk. They are not
rolled back, because the failed frame may have reached the log after all. The views count a repeated event once.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from trajstore.events import Event, RolloutWritten

_FRAME_BYTES = 16 << 20


class GroupCommit:
    """Use from one event loop only. `append` runs on another thread and must return once the events are on disk."""

    def __init__(self, append: Callable[[Sequence[Event]], None]) -> None:
        self.failing = False
        self._append = append
        self._thread = ThreadPoolExecutor(1, "trajstore-commit")
        self._events: list[Event] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._task: asyncio.Task[None] | None = None

    def add(self, events: Iterable[Event]) -> None:
        self._events += events

    async def synced(self) -> None:
        """Wait until all events added so far are on disk, or raise the error that prevented it."""
        if self._task is None and not self._events:
            return
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        self._waiters.append(waiter)
        self._task = self._task or loop.create_task(self._drain())
        await waiter

    async def _drain(self) -> None:
        while self._waiters:
            events, waiters, self._events, self._waiters = self._events, self._waiters, [], []
            failure = None
            try:
                if events:
                    await asyncio.get_running_loop().run_in_executor(self._thread, self._write, events)
            except Exception as error:  # Any error must be passed on to the waiting requests.
                failure = error
                self._events[:0] = events
            self.failing = failure is not None
            for waiter in waiters:
                if waiter.done():
                    continue
                if failure is None:
                    waiter.set_result(None)
                else:
                    waiter.set_exception(failure)
        self._task = None

    def _write(self, events: list[Event]) -> None:
        """Write the events in frames.

        A frame is split only after an item, so a batch's groups are logged atomically.
        """
        start = size = 0
        for end, event in enumerate(events, 1):
            size += len(event.item) if isinstance(event, RolloutWritten) else 0
            if size >= _FRAME_BYTES or end == len(events):
                self._append(events[start:end])
                start, size = end, 0

    def close(self) -> None:
        self._thread.shutdown()
