"""Projecting on a second thread while an ingest goes on.

Each publication copies the last slot and rewrites its last row group, so one that has begun goes on taking new frames
for a while. It holds the lock meanwhile, and readers wait for it. It never waits for the lock itself: the holder
publishes our frames too, and a hundred shards in a queue would keep a reader out for minutes.
"""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

from trajstore.engine import Engine
from trajstore.errors import StorageError

_FOLLOW_SECONDS = 2.5
_POLL_SECONDS = 0.05


class Publisher:
    """Failures are not reported: a lasting one shows in the caller's final publish."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._thread = ThreadPoolExecutor(1, "trajstore-publish")
        self._work: Future[None] | None = None
        self._stopped = threading.Event()

    @property
    def is_busy(self) -> bool:
        return self._work is not None and not self._work.done()

    def start(self, *, repeat: bool = False) -> None:
        self._stopped.clear()
        self._work = self._thread.submit(self._repeat if repeat else self._publish)

    def _repeat(self) -> None:
        while not self._stopped.wait(_POLL_SECONDS):
            try:
                self._publish()
            except StorageError:
                self._stopped.wait(_FOLLOW_SECONDS)

    def _publish(self) -> None:
        deadline = time.monotonic() + _FOLLOW_SECONDS
        last_look = False

        def more() -> bool:
            nonlocal last_look
            if last_look or time.monotonic() > deadline:
                return False
            last_look = self._stopped.wait(_POLL_SECONDS)
            return True

        self._engine.projection.publish(0, more)

    def stop(self) -> None:
        """Let the publication end with what the log holds now."""
        self._stopped.set()

    def close(self) -> None:
        self.stop()
        self._thread.shutdown()
