"""Filesystem notifications, as hints only. NFS and Lustre send none for other hosts' writes."""

from __future__ import annotations

import logging
import queue
import threading
from collections.abc import Callable
from pathlib import Path

from trajstore.errors import reason


class Notifier:
    """Puts sets of changed paths on `hints`. If the system refuses, it warns once and stays quiet from then on."""

    def __init__(self, hints: queue.SimpleQueue[set[str]], skip: Path, warn: Callable[[str], None]) -> None:
        self._hints = hints
        self._skip = f"{skip}/"
        self._warn = warn
        self._roots: dict[str, int] = {}
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        self.working = True

    def follow(self, roots: dict[str, int]) -> None:
        """Listen to these roots, starting afresh if one has appeared or is another folder than before."""
        if self.working and roots != self._roots and all(roots.values()):
            self.close()
            self._roots, self._stop = roots, threading.Event()
            if roots:
                self._thread = threading.Thread(target=self._listen, args=[list(roots), self._stop], daemon=True)
                self._thread.start()

    def _listen(self, roots: list[str], stop: threading.Event) -> None:
        import watchfiles

        logging.getLogger("watchfiles").setLevel(logging.ERROR)
        try:
            for changes in watchfiles.watch(
                *roots,
                watch_filter=lambda _, path: not path.startswith(self._skip),
                debounce=100,
                step=25,
                stop_event=stop,
                force_polling=False,
                ignore_permission_denied=True,
                raise_interrupt=False,
            ):
                self._hints.put({path for _, path in changes})
        except (OSError, RuntimeError, UnicodeError) as error:
            if all(Path(root).exists() for root in roots) and not _is_vanished_file(error):
                self.working = False
                self._warn(
                    f"notifications are off ({reason(error)}); changes are found by checking alone. "
                    "If this is the inotify limit, raise fs.inotify.max_user_watches"
                )
            self._roots = {}

    def close(self) -> None:
        self._stop.set()
        if self._thread is not None:
            self._thread.join(5)


def _is_vanished_file(error: Exception) -> bool:
    """watchfiles also reports the inotify limit as FileNotFoundError, so the text has to decide."""
    return isinstance(error, FileNotFoundError) and "no such file" in str(error).lower()
