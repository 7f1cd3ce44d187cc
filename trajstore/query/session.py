"""A private DuckDB database with the store's views. It never opens store.duckdb, which a shell may have locked."""

from __future__ import annotations

import itertools
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import duckdb

from trajstore.errors import QueryError
from trajstore.projection import catalog, database, scans, slots
from trajstore.projection.projection import Tables
from trajstore.projection.versions import Version
from trajstore.query.result import Result, query_errors

Parameters = Sequence[object] | Mapping[str, object]
_T = TypeVar("_T")
# Each attached slot holds a file descriptor. With more slots than this, none is attached, and every query opens the
# files as a shell does.
_MOST_ATTACHED = 200
_LOW_MEMORY_LIMIT = "512MB"
_LOW_MEMORY_THREADS = 4  # Each thread needs its own memory for sorting.
_FLAT_TRIALS = re.compile(r"flat_trials\s*\(\s*('(?:[^']|'')*')\s*\)", re.IGNORECASE)
_INTROSPECTS = re.compile(r"\b(show|describe|pragma|information_schema|duckdb_\w+|sqlite_\w+|pg_\w+)\b", re.IGNORECASE)
_QUOTED_OR_COMMENT = re.compile(r"""("[^"]*")|'[^']*'|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_RUNS_TEXT = re.compile(r"\bquery(_table)?\s*\(", re.IGNORECASE)


def _introspects(query: str) -> bool:
    """Whether the query may look at the catalog. Words in its strings count only if it may run a string."""
    if not _INTROSPECTS.search(query):
        return False
    return bool(_RUNS_TEXT.search(query) or _INTROSPECTS.search(_QUOTED_OR_COMMENT.sub(r" \1 ", query)))


def open_database(**settings: str | int) -> database.Connection:
    return database.connect(temp_directory=database.spill_folder(), **settings)


class Session:
    """Slots stay attached between queries, which halves the cost of a small query and gives it a single snapshot.

    Creating a macro makes DuckDB bind everything that the macro uses, so views and macros are created only when a query
    names them.

    A `low_memory` session spills to disk early. It attaches no slots, because DuckDB cannot spill a sort of a long
    UNION ALL. A query that cannot start within the memory limit, such as a sort of very wide rows, is retried without
    the limit.
    """

    def __init__(self, *, low_memory: bool = False) -> None:
        self._low_memory = low_memory
        threads = min(os.cpu_count() or 1, _LOW_MEMORY_THREADS)
        self._connection = (
            open_database(memory_limit=_LOW_MEMORY_LIMIT, threads=threads) if low_memory else open_database()
        )
        self._connection.execute("CREATE SCHEMA internal")
        self._attached = slots.Attached(self._connection)
        self._tables: Tables | None = None
        self._sources: dict[str, str] = {}  # The query behind each table.
        self._views: set[str] = set()
        self._complete = False
        self._lock = threading.Lock()

    def execute(self, query: str, parameters: Parameters | None = None) -> Result:
        return self._run(query, lambda cursor: Result(cursor.execute(query, parameters or None), self))

    def table(self, query: str, parameters: Parameters | None = None) -> Any:
        """Like `execute(...).arrow()`, but uses DuckDB's relation API, which makes no second copy of the rows."""
        return self._run(query, lambda cursor: cursor.sql(query, params=parameters or None).to_arrow_table())

    def batches(self, query: str, rows: int) -> Iterator[Any]:
        """Like `execute(...).batches(rows)`, but uses the relation API, as `table` does."""

        def started(cursor: database.Connection) -> Iterator[Any]:
            batches = Result(cursor.sql(query), self).batches(rows)
            return itertools.chain([next(batches)], batches)

        return self._run(query, started)

    def _run(self, query: str, ask: Callable[[database.Connection], _T]) -> _T:
        try:
            with query_errors():
                return self._explained(query, ask)
        except QueryError as error:
            if not (self._low_memory and "out of memory" in str(error).lower()):
                raise
        with query_errors():
            self._connection.cursor().execute("RESET memory_limit")
            return self._explained(query, ask)

    def _explained(self, query: str, ask: Callable[[database.Connection], _T]) -> _T:
        try:
            return self._attempt(query, ask, everything=_introspects(query))
        except duckdb.CatalogException:
            if self._complete or ";" in query.strip().rstrip(";"):
                raise
            # With every view created, DuckDB's error can suggest a similar name.
            return self._attempt(query, ask, everything=True)

    def _attempt(self, query: str, ask: Callable[[database.Connection], _T], *, everything: bool) -> _T:
        with self._lock:
            if everything and not self._complete:
                catalog.create_all(self._connection, self._sources.__getitem__)
                self._views = set(catalog.definitions())
                self._complete = True
            catalog.create(self._connection, catalog.names_in(query), self._views)
            cursor = self._connection.cursor()
            if "flat_trials" in query.lower():
                self._set_shape(cursor, query)
            return ask(cursor)

    def _set_shape(self, cursor: database.Connection, query: str) -> None:
        """Set the variable `shape`, which `flat_trials` needs.

        The shape covers the runs that the query passes to `flat_trials` if it passes one string literal, and otherwise
        all runs.
        """
        catalog.create(self._connection, ["trial_shape"], self._views)
        patterns = set(_FLAT_TRIALS.findall(query))
        pattern = patterns.pop() if len(patterns) == 1 else "'*'"
        cursor.execute(f"SET VARIABLE shape = trial_shape({pattern})")

    def follow(self, tables: Tables) -> None:
        """Read this version from now on, unless another thread has brought a later one."""
        versions, version, time_ns = tables
        with self._lock, query_errors():
            if self._tables is not None and (self._tables.version is version or self._tables.time_ns > time_ns):
                return
            self._tables = None
            attaches = len(version.slots) <= _MOST_ATTACHED and not self._low_memory
            self._read(versions.folder, version, None if attaches else catalog.live(versions.tables))
            self._tables = tables

    def _read(self, folder: Path, version: Version, live: Callable[[str], str] | None) -> None:
        """Let the tables be those of this version's slots, attached; or else those of the `live` queries."""
        wanted = [] if live else version.slots
        self._attached.keep_only(wanted)
        for slot in wanted:
            self._attached.add(folder, slot)
        for table in catalog.base_tables():
            rows = f"FROM ({slots.union(wanted, table)})"
            source = scans.select(table, rows, version.columns, only_trials=version.only_trials)
            source = live(table) if live else source
            if self._sources.get(table) != source:
                self._connection.execute(f"CREATE OR REPLACE VIEW internal.{table} WITH (DEFER_BINDING) AS {source}")
                self._sources[table] = source
