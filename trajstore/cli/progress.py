"""Progress bars on standard error."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_S = 0.5


def bar(title: str) -> Progress:
    """A bar of bytes with one task, which disappears when it stops."""
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    progress = Progress(*Progress.get_default_columns(), DownloadColumn(), console=Console(stderr=True), transient=True)
    progress.add_task(title, total=None)
    return progress


class ProjectingBar:
    """A bar that appears only when a command has waited a while for the tables, as after an upgrade."""

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._began: float | None = None

    def update(self, done: int, total: int) -> None:
        """`done` equals `total` in the last call of each refresh."""
        if threading.current_thread() is not threading.main_thread():
            return  # Nobody is waiting for a publication in the background.
        self._began = self._began or time.monotonic()
        if done == total:
            if self._bar is not None:
                self._bar.stop()
            self._bar = self._began = None
        elif time.monotonic() - self._began > _QUIET_S:
            if self._bar is None:
                self._bar = bar("Making the tables from the log")
                self._bar.start()
            self._bar.update(self._bar.task_ids[0], completed=done, total=total)
