"""One process's handle on a store. It appends events through `writer`, and answers SQL and cache lookups."""

from __future__ import annotations

import os
import uuid
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trajstore.log import copies
from trajstore.log.disk import Disk
from trajstore.log.layout import Layout
from trajstore.log.presence import Presence
from trajstore.log.signals import is_held
from trajstore.log.step_buffer import StepBuffer
from trajstore.log.writer import LogWriter
from trajstore.query.database import Database

if TYPE_CHECKING:
    from trajstore.query.cache.follower import Follower


def store_folder(given: str | os.PathLike[str] | None) -> Path:
    return Path((os.environ.get("TRAJSTORE_DIR") or ".trajstore") if given is None else given).expanduser()


class Engine(Database):
    def __init__(self, root: Path, disk: Disk | None = None, *, create: bool = True) -> None:
        layout, disk = Layout(Path(os.path.realpath(root))), disk or Disk()
        if create:
            layout.prepare(disk)
        super().__init__(layout, disk)
        self.token = uuid.uuid4().hex  # Its copies in other processes have it too.
        self.writer = LogWriter(layout.log, disk, self.anchor.check)
        self.steps = StepBuffer(self.writer, self)
        self.presence = Presence(self.writer, self.steps.flush)
        self._follower: Follower | None = None
        weakref.finalize(self, self.presence.end)

    @property
    def follower(self) -> Follower:
        follower = self._follower
        if follower is None or follower.is_in_use_by_this_thread() or self._is_interrupted():
            from trajstore.query.cache.follower import Follower

            if follower is not None or self._is_interrupted():
                return Follower(self._spare_database())
            follower = self._follower = Follower(self)
        return follower

    def _is_interrupted(self) -> bool:
        return is_held(self.writer.lock) or Database._is_interrupted(self)

    def _before_query(self) -> None:
        self.steps.flush()

    def close(self) -> None:
        self.presence.end()
        self._follower = None
        super().close()

    def __reduce__(self) -> tuple[Any, ...]:
        return copies.reduced(self, self.token, _reopened, self.layout.root, self.token)


def _reopened(root: Path, token: str) -> Engine:
    """A store that is missing is not created: its trials would be lost on a worker's own disk."""
    engine = Engine(root, create=False)
    engine.token = token
    return engine
