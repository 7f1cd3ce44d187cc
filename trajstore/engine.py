"""One process's handle on a store. It appends events through `writer`, and answers SQL and cache lookups."""

from __future__ import annotations

import os
import weakref
from pathlib import Path
from typing import TYPE_CHECKING

from trajstore.log.disk import Disk
from trajstore.log.layout import Layout
from trajstore.log.presence import Presence
from trajstore.log.step_buffer import StepBuffer
from trajstore.log.writer import LogWriter
from trajstore.query.database import Database

if TYPE_CHECKING:
    from trajstore.query.cache.follower import Follower


def store_folder(given: str | os.PathLike[str] | None) -> Path:
    return Path((os.environ.get("TRAJSTORE_DIR") or ".trajstore") if given is None else given).expanduser()


class Engine(Database):
    def __init__(self, root: Path, disk: Disk | None = None) -> None:
        super().__init__(Layout(Path(os.path.realpath(root))), disk or Disk())
        self.layout.prepare(self.disk)
        self.writer = LogWriter(self.layout.log, self.disk)
        self.steps = StepBuffer(self.writer, self)
        self.presence = Presence(self.writer, self.steps.flush)
        self._follower: Follower | None = None
        weakref.finalize(self, self.presence.end)

    @property
    def follower(self) -> Follower:
        if self._follower is None:
            from trajstore.query.cache.follower import Follower

            with self._lock:
                self._follower = self._follower or Follower(self)
        return self._follower

    def _before_query(self) -> None:
        self.steps.flush()

    def close(self) -> None:
        self.presence.end()
        self._follower = None
        super().close()
