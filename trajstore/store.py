"""The public object."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Self

from trajstore.query.engine import Engine

if TYPE_CHECKING:
    import duckdb

    from trajstore.ingest.summary import IngestSummary
    from trajstore.query.result import Result
    from trajstore.query.session import Parameters

PathLike = str | os.PathLike[str]


def default_path() -> Path:
    return Path(os.environ.get("TRAJSTORE_DIR") or ".trajstore")


class Store:
    """A store in the folder `path`, else `TRAJSTORE_DIR`, else `./.trajstore`. It is created if need be.

    One object may be used from many threads and from forked children.
    """

    def __init__(self, path: PathLike | None = None) -> None:
        self._engine = Engine((default_path() if path is None else Path(path)).expanduser())

    @property
    def path(self) -> Path:
        return self._engine.layout.root

    def ingest(
        self, *paths: PathLike | Iterable[PathLike], config: PathLike | None = None, system: str | None = None
    ) -> IngestSummary:
        """Load result files and trees, as `trajstore ingest` does. Loading the same rows again adds nothing.

        Raises `TrajstoreError`, after loading the rest, if a path is missing or a named file gave nothing readable.
        """
        from trajstore.ingest.job import ingest

        flat = [Path(path) for item in paths for path in ([item] if isinstance(item, str | os.PathLike) else item)]
        summary = ingest(self._engine, flat, None if config is None else Path(config), system, None)
        summary.raise_if_failed()
        return summary

    def sql(self, query: str, parameters: Parameters | None = None) -> Result:
        """Run a query over the views, after catching up with the log. `parameters` fill `?` or `$name`."""
        return self._engine.sql(query, parameters)

    def connect(self) -> duckdb.DuckDBPyConnection:
        """A new DuckDB connection with the views. Like an open shell, it sees rows as they are published."""
        from trajstore.projection import catalog
        from trajstore.query.session import open_database

        tables = self._engine.projection.refresh()
        connection = open_database()
        connection.execute("SET python_enable_replacements = true")
        catalog.create_all(connection, tables, set())
        return connection

    def close(self) -> None:
        """Finish this process's log segment. Using the store afterwards opens it again."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"
