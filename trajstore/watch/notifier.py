"""Filesystem notifications, as hints only. NFS and Lustre send none for other hosts' writes."""

from __future__ import annotations

import logging
import queue
import threading
from collections.abc import Mapping
from pathlib import Path

from trajstore.errors import reason

_LONGEST_PAUSE_S = 3600.0


class Notifier:
    """Puts sets of changed paths on `hints`. If the system refuses, it sets `refusal` and stays quiet from then on."""

    def __init__(self, hints: queue.SimpleQueue[set[str]], skip: Path) -> None:
        self._hints = hints
        self._skip = f"{skip}/"
        self._roots: Mapping[str, object] = {}
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        self.refusal: str | None = None

    def follow(self, roots: Mapping[str, object]) -> None:
        """Listen to these roots, starting afresh if one has appeared or is another folder than before."""
        if self.refusal is None and roots != self._roots:
            self.close()
            self._roots, self._stop = roots, threading.Event()
            if roots:
                self._thread = threading.Thread(target=self._keep_up, args=[list(roots), self._stop], daemon=True)
                self._thread.start()

    def _keep_up(self, roots: list[str], stop: threading.Event) -> None:
        # Told to ignore denied permissions, watchfiles ignores the inotify limit too, so that is the second choice.
        lenient, pause = False, 1.0
        while not stop.is_set():
            try:
                self._listen(roots, stop, lenient=lenient)
            except PermissionError:
                lenient = True
            except (OSError, RuntimeError, UnicodeError) as error:
                if not _is_passing(error):
                    self.refusal = reason(error).partition(" about [")[0].partition(" (Error {")[0].rstrip(".")
                    return
            stop.wait(pause)  # Starting again walks the whole tree.
            pause = min(2 * pause, _LONGEST_PAUSE_S)

    def _listen(self, roots: list[str], stop: threading.Event, *, lenient: bool) -> None:
        import watchfiles

        logging.getLogger("watchfiles").setLevel(logging.ERROR)
        for changes in watchfiles.watch(
            *roots,
            watch_filter=lambda _, path: not path.startswith(self._skip),
            debounce=100,
            step=50,
            stop_event=stop,
            force_polling=False,
            ignore_permission_denied=lenient,
            raise_interrupt=False,
        ):
            self._hints.put({path for _, path in changes})

    def close(self) -> None:
        self._stop.set()
        if self._thread is not None:
            self._thread.join(5)


def _is_passing(error: Exception) -> bool:
    """A folder vanished, or a file's name is not UTF-8. Some versions raise FileNotFoundError at the limit too."""
    text = str(error).lower()
    return "watch limit" not in text and (isinstance(error, FileNotFoundError) or "unable to decode" in text)
