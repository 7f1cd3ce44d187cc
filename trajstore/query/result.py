"""The result of `Store.sql`."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import duckdb

from trajstore import host
from trajstore.errors import QueryError, TrajstoreError
from trajstore.values import from_json

# DuckDB suggests its relation API, which would run a query again for each form it is fetched in.
warnings.filterwarnings("ignore", ".* on a DB-API result makes an extra copy", module=__name__)


@contextmanager
def query_errors() -> Iterator[None]:
    try:
        yield
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # DuckDB raises this in place of whatever a signal handler raised.
            raise KeyboardInterrupt from None
        raise
    except duckdb.Error as error:
        raise QueryError(str(host.out_of_memory() if host.is_over_limit(error) else error)) from None


def _from_json(cell: Any) -> Any:
    return list(map(_from_json, cell)) if isinstance(cell, list) else None if cell is None else from_json(cell)


class Result:
    """The rows of one query. They can be read only once, in any of several forms. JSON columns come as text."""

    def __init__(self, cursor: duckdb.DuckDBPyConnection | duckdb.DuckDBPyRelation, owner: object) -> None:
        self._cursor = cast("duckdb.DuckDBPyConnection", cursor)  # A relation has the same fetch methods.
        self._owner = owner  # Keeps the database open for as long as its rows may be read.
        self._description = self._cursor.description or []
        self._columns = [column[0] for column in self._description]

    @property
    def columns(self) -> list[str]:
        return self._columns

    @property
    def types(self) -> list[str]:
        """The columns' SQL types."""
        return [str(column[1]) for column in self._description]

    def fetchall(self) -> list[tuple[Any, ...]]:
        with query_errors():
            return self._cursor.fetchall()

    def fetchone(self) -> tuple[Any, ...] | None:
        with query_errors():
            return self._cursor.fetchone()

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        """Streams, so that a result need not fit in memory."""
        with query_errors():
            while rows := self._cursor.fetchmany(2048):
                yield from rows

    def decoded(self) -> Iterator[list[Any]]:
        """Like iterating, with JSON columns as Python values."""
        nested = [index for index, kind in enumerate(self.types) if kind.rstrip("[]") == "JSON"]
        for row in map(list, self):
            for index in nested:
                row[index] = _from_json(row[index])
            yield row

    def arrow(self) -> Any:
        """A `pyarrow.Table`."""
        with query_errors():
            return self._cursor.to_arrow_table()

    def batches(self, rows: int) -> Iterator[Any]:
        """`pyarrow.RecordBatch`es of at most `rows` rows. An empty result gives one empty batch, with the schema."""
        import pyarrow

        with query_errors():
            reader: Any = self._cursor.to_arrow_reader(rows)
            try:
                yield next(reader, pyarrow.RecordBatch.from_pylist([], schema=reader.schema))
                yield from reader
            except OSError as error:  # Arrow reports a DuckDB error during streaming as an OSError.
                raise QueryError(str(error)) from None

    def df(self) -> Any:
        """A `pandas.DataFrame`."""
        try:
            import pandas  # noqa: F401
        except ImportError:
            raise TrajstoreError("df() needs pandas: pip install pandas, or use arrow() or fetchall()") from None
        with query_errors():
            return self._cursor.df()
