"""One process's handle on a store: the one way in (`writer`) and the one way out (`sql`).

Nothing here loads DuckDB until a query needs it.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trajstore.log.disk import Disk
from trajstore.log.forks import on_fork
from trajstore.log.layout import Layout
from trajstore.log.presence import Presence
from trajstore.log.step_buffer import StepBuffer
from trajstore.log.writer import LogWriter

if TYPE_CHECKING:
    from trajstore.projection.projection import Projection
    from trajstore.query.cache.follower import Follower
    from trajstore.query.result import Result
    from trajstore.query.session import Parameters, Session


def store_folder(given: str | os.PathLike[str] | None) -> Path:
    return Path((os.environ.get("TRAJSTORE_DIR") or ".trajstore") if given is None else given).expanduser()


class Engine:
    def __init__(self, root: Path, disk: Disk | None = None) -> None:
        self.layout = Layout(Path(os.path.realpath(root)))
        self.disk = disk or Disk()
        self.layout.prepare(self.disk)
        self.writer = LogWriter(self.layout.log, self.disk)
        self.steps = StepBuffer(self.writer, self)
        self.presence = Presence(self.writer, self.steps.flush)
        self._lock = threading.Lock()
        self._projection: Projection | None = None
        self._session: Session | None = None
        self._frugal = False
        self._follower: Follower | None = None
        on_fork(self)
        weakref.finalize(self, self.presence.end)

    @property
    def projection(self) -> Projection:
        with self._lock:
            if self._projection is None:
                from trajstore.projection.projection import Projection

                self._projection = Projection(self.layout, self.disk)
            return self._projection

    @property
    def follower(self) -> Follower:
        if self._follower is None:
            from trajstore.query.cache.follower import Follower

            with self._lock:
                self._follower = self._follower or Follower(self)
        return self._follower

    def be_frugal(self) -> None:
        """From now on, queries spill to disk instead of taking much memory. For sorting a whole store."""
        with self._lock:
            if not self._frugal:
                self._frugal, self._session = True, None

    def _current_session(self) -> Session:
        from trajstore.query.session import Session

        self.steps.flush()
        tables = self.projection.refresh()
        with self._lock:
            if self._session is None or self._session.tables != tables:
                self._session = Session(tables, frugal=self._frugal)
            return self._session

    def sql(self, query: str, parameters: Parameters | None = None) -> Result:
        """Catch up with the log, then run the query."""
        session = self._current_session()
        return self.projection.healing(lambda: session.execute(query, parameters))

    def table(self, query: str, parameters: Parameters | None = None) -> Any:
        session = self._current_session()
        return self.projection.healing(lambda: session.table(query, parameters))

    def batches(self, query: str, rows: int) -> Iterator[Any]:
        session = self._current_session()
        return self.projection.healing(lambda: session.batches(query, rows))

    def rows(self, query: str, parameters: Parameters | None = None) -> list[tuple[Any, ...]]:
        return self.sql(query, parameters).fetchall()

    def records(
        self, query: str, parameters: Parameters | None = None, *, decoded: bool = False
    ) -> list[dict[str, Any]]:
        """With `decoded`, JSON columns are Python values."""
        result = self.sql(query, parameters)
        return [dict(zip(result.columns, row, strict=True)) for row in (result.decoded() if decoded else result)]

    def close(self) -> None:
        self.presence.end()
        with self._lock:
            projection, self._projection, self._session = self._projection, None, None
            self._follower = None
        if projection is not None:
            projection.close()

    def forked(self) -> None:
        # DuckDB's threads do not exist in the child, so closing its databases there would wait for ever.
        _inherited.append((self._projection, self._session))
        self._lock, self._projection, self._session = threading.Lock(), None, None


@cache
def sql_file(name: str, beside: str) -> str:
    """The query in `<name>.sql`, from the folder of a module."""
    return (Path(beside).parent / f"{name}.sql").read_text(encoding="utf-8")


_inherited: list[object] = []
