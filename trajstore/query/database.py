"""SQL over a store: each query first brings the tables up to date with the log.

DuckDB is not loaded until a query needs it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from trajstore.log.disk import Disk
from trajstore.log.forks import on_fork
from trajstore.log.layout import Anchor, Layout
from trajstore.log.signals import import_whole, is_held

if TYPE_CHECKING:
    from trajstore.projection.projection import Projection, Tables
    from trajstore.query.result import Result
    from trajstore.query.session import Parameters, Session

_T = TypeVar("_T")
_inherited: list[object] = []


class Database:
    def __init__(self, layout: Layout, disk: Disk, anchor: Anchor | None = None) -> None:
        self.layout = layout
        self.disk = disk
        self.anchor = anchor or Anchor(layout)
        self._lock = threading.RLock()
        self._projection: Projection | None = None
        self._session: Session | None = None
        self._asking: set[int] = set()  # The threads that are running a query.
        self._spare: Database | None = None
        self._low_memory = False
        self.on_progress: Callable[[int, int], None] | None = None  # See `Projector`.
        on_fork(self)

    @property
    def projection(self) -> Projection:
        if self._is_interrupted():
            return self._spare_database().projection
        with self._lock:
            if self._projection is None:
                import_whole("trajstore.projection.projection")
                from trajstore.projection.projection import Projection

                self._projection = Projection(self.layout, self.disk, self.on_progress)
            return self._projection

    def _is_interrupted(self) -> bool:
        """Whether this is a signal handler that has interrupted its thread's use of the store."""
        projection = self._projection
        return (
            is_held(self._lock)
            or threading.get_ident() in self._asking
            or (projection is not None and projection.is_in_use_by_this_thread())
        )

    def _spare_database(self) -> Database:
        """The same store for a signal handler, with no lock and no state in common."""
        spare = self._spare = self._spare or _Spare(self.layout, self.disk, self.anchor)
        return spare

    def _before_query(self) -> None:
        """A hook that lets a subclass write its buffered events to the log before each query."""

    def be_frugal(self) -> None:
        """Make later queries use little memory and spill to disk instead. This is meant for sorting a whole store."""
        with self._lock:
            if not self._low_memory:
                self._low_memory, self._session = True, None

    def _ask(self, question: Callable[[Session], _T], *, catch_up: bool = True) -> _T:
        self._before_query()
        if self._is_interrupted():
            return self._spare_database()._ask(question, catch_up=catch_up)
        import_whole("trajstore.query.session")
        from trajstore.query.result import query_errors
        from trajstore.query.session import Session

        def asked(tables: Tables) -> _T:
            with self._lock:
                session = self._session = self._session or Session(low_memory=self._low_memory)
            try:
                session.follow(tables)
            except BaseException:
                self._session = None  # It may have attached a slot without noting that.
                raise
            return question(session)

        projection, thread = self.projection, threading.get_ident()
        try:
            self._asking.add(thread)
            with query_errors():
                return projection.healing(asked, catch_up=catch_up)
        finally:
            self._asking.discard(thread)

    def sql(self, query: str, parameters: Parameters | None = None) -> Result:
        """Catch up with the log, then run the query."""
        return self._ask(lambda session: session.execute(query, parameters))

    def table(self, query: str, parameters: Parameters | None = None, *, catch_up: bool = True) -> Any:
        return self._ask(lambda session: session.table(query, parameters), catch_up=catch_up)

    def projected(self, query: str) -> list[tuple[Any, ...]]:
        """The rows as of the last refresh, for a caller that reads the rest of the log itself."""
        return self._ask(lambda session: session.execute(query).fetchall(), catch_up=False)

    def batches(self, query: str, rows: int) -> Iterator[Any]:
        return self._ask(lambda session: session.batches(query, rows))

    def rows(self, query: str, parameters: Parameters | None = None) -> list[tuple[Any, ...]]:
        return self.sql(query, parameters).fetchall()

    def records(
        self, query: str, parameters: Parameters | None = None, *, decoded: bool = False
    ) -> list[dict[str, Any]]:
        """With `decoded`, JSON columns are Python values."""
        result = self.sql(query, parameters)
        return [dict(zip(result.columns, row, strict=True)) for row in (result.decoded() if decoded else result)]

    def close(self) -> None:
        spare, self._spare = self._spare, None
        if spare is not None:
            spare.close()
        if self._is_interrupted():
            return  # The interrupted query may go on. Nothing that it has open needs closing to be safe.
        with self._lock:
            projection, self._projection, self._session = self._projection, None, None
        if projection is not None:
            projection.close()

    def forked(self) -> None:
        # Keep the parent's DuckDB objects alive. Closing them would wait for ever on threads that the child lacks.
        _inherited.append((self._projection, self._session))
        self._lock, self._projection, self._session, self._asking = threading.RLock(), None, None, set()


class _Spare(Database):
    @property
    def projection(self) -> Projection:
        projection = super().projection
        projection.never_wait()  # The interrupted code may hold the lock on the tables.
        return projection


@cache
def sql_file(name: str, beside: str | None = None) -> str:
    """The query in `<name>.sql`, from the folder of the module `beside`, or else from `query/sql/`."""
    folder = Path(beside).parent if beside else Path(__file__).with_name("sql")
    return (folder / f"{name}.sql").read_text(encoding="utf-8")
