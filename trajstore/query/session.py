"""A private DuckDB database with the store's views. It never opens store.duckdb, which a shell may have locked."""

from __future__ import annotations

import re
import tempfile
import threading
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

import duckdb

from trajstore.projection import catalog, database
from trajstore.query.result import Result, query_errors

Parameters = Sequence[object] | Mapping[str, object]
_INTROSPECTS = re.compile(r"\b(show|describe|pragma|information_schema|duckdb_\w+|sqlite_\w+|pg_\w+)\b", re.IGNORECASE)


def open_database() -> database.Connection:
    """Large queries spill to the system's temporary folder instead of the working directory."""
    return database.connect(temp_directory=str(Path(tempfile.gettempdir(), f"trajstore-{uuid.uuid4().hex}")))


class Session:
    """Creating a view opens every slot, so only those that a query names are created."""

    def __init__(self, tables: Path) -> None:
        self.tables = tables
        self._connection = open_database()
        self._views: set[str] = set()
        self._complete = False
        self._lock = threading.Lock()

    def execute(self, query: str, parameters: Parameters | None = None) -> Result:
        with query_errors():
            try:
                return self._execute(query, parameters, everything=bool(_INTROSPECTS.search(query)))
            except duckdb.CatalogException:
                if self._complete or ";" in query.strip().rstrip(";"):
                    raise
                return self._execute(query, parameters, everything=True)  # For DuckDB's "did you mean".

    def _execute(self, query: str, parameters: Parameters | None, *, everything: bool) -> Result:
        with self._lock:
            if everything and not self._complete:
                catalog.create_all(self._connection, self.tables, self._views)
                self._complete = True
            catalog.create(self._connection, self.tables, catalog.names_in(query), self._views)
            cursor = self._connection.cursor()
        return Result(cursor.execute(query, parameters or None), self)
