"""Publishing in the background: bringing the tables up to date while a writer goes on writing.

A writer counts what it writes with `note`, and calls `publish_if_due` whenever it likes. The work is done on a thread,
or, for a server that must stay small and responsive, in a process of its own.
"""

from __future__ import annotations

import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from trajstore.errors import StorageError, TrajstoreError, reason

if TYPE_CHECKING:
    from trajstore.projection.handover import Handover
    from trajstore.projection.projection import Projection

BACKLOG_BYTES = 12 << 20  # So much is published at once, without a rest.
_REST_FACTOR = 9  # Otherwise publishing takes about a tenth of the time.
_LONGEST_REST_S = 10.0  # So that an open shell never falls far behind.
_FOLLOW_S = 3.5  # With the time to finish, less than a reader waits for the lock.
_POLL_S = 0.05


class Publisher:
    """Without a `projection` to use, each publication is a new process."""

    def __init__(self, root: Path, projection: Callable[[], Projection] | None = None) -> None:
        self._root = root
        self._projection = projection
        self._thread = ThreadPoolExecutor(1, "trajstore-publish")
        self._work: Future[None] | None = None
        self._stopped = threading.Event()
        self._written = self._published = 0
        self._due_at = 0.0

    def note(self, size: int = 1) -> None:
        self._written += size

    def handover(self) -> Handover | None:
        """Where a writer can leave the events of its frames, if they are published in this process."""
        return self._projection().handover if self._projection else None

    def publish_if_due(self) -> Future[None] | None:
        """The publication, if one was started. If it fails, a later one tries again."""
        backlog = self._written - self._published
        is_due = backlog >= BACKLOG_BYTES or (backlog and time.monotonic() >= self._due_at)
        if not is_due or (self._work is not None and not self._work.done()):
            return None
        self._stopped.clear()
        self._work = self._thread.submit(self._publish, self._written)
        return self._work

    def _publish(self, written: int) -> None:
        began = time.monotonic()
        self._due_at = began + _LONGEST_REST_S  # In case it fails.
        if self._projection is None:
            _publish_in_process(self._root)
        else:
            self._follow_log(self._projection(), began + _FOLLOW_S)
        self._published = written
        self._due_at = time.monotonic() + min(_REST_FACTOR * (time.monotonic() - began), _LONGEST_REST_S)

    def _follow_log(self, projection: Projection, deadline: float) -> None:
        """Each publication copies the last slot, so one that has begun goes on taking new frames for a while.

        It never waits for the lock. The holder publishes these frames too, and a hundred ingests in a queue would keep
        a reader out for minutes.
        """
        last_look = False

        def more() -> bool:
            nonlocal last_look
            if last_look or (time.monotonic() > deadline and not self._stopped.is_set()):
                return False
            last_look = self._stopped.wait(_POLL_S)
            return True

        projection.publish(0, more)

    def stop(self) -> None:
        """Let a running publication end with what the log holds now."""
        self._stopped.set()

    def close(self) -> None:
        self.stop()
        self._thread.shutdown()


def _publish_in_process(root: Path) -> None:
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__, root],
            cwd=Path(__file__).parents[2],  # So that it runs this very copy of the package.
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,  # Ctrl-C is for the server, which waits for it.
            check=False,
        )
    except OSError as error:
        raise StorageError(f"cannot start a process to update the tables: {reason(error)}") from error
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise StorageError(cause or f"the process that updates the tables ended with status {done.returncode}")


if __name__ == "__main__":
    from trajstore.log.disk import Disk
    from trajstore.log.layout import Layout
    from trajstore.projection import projection

    try:
        projection.Projection(Layout(Path(sys.argv[1])), Disk()).publish()
    except TrajstoreError as failure:
        sys.exit(str(failure))
