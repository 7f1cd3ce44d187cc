"""Opening DuckDB the way trajstore needs it, and quoting for the few places that cannot take bound values."""

from __future__ import annotations

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from trajstore.log.forks import leak_on_fork

Connection = duckdb.DuckDBPyConnection


def connect(**settings: str | int) -> Connection:
    """An in-memory database that never downloads an extension or looks at Python variables."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, **settings})
    leak_on_fork(connection)
    connection.execute("SET python_enable_replacements = false; SET enable_progress_bar = false")
    return connection


def literal(text: str | Path) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def scan(folder: Path, table: str) -> str:
    """A table function that reads `table` from whichever slots are in `folder` when the query starts."""
    # Exactly six digits, so that a stray copy of a slot is not read.
    return _read_duckdb(f"{glob.escape(str(folder))}/{'[0-9]' * 6}.duckdb", table)


def scan_file(path: Path, table: str) -> str:
    return _read_duckdb(glob.escape(str(path)), table)


def _read_duckdb(pattern: str, table: str) -> str:
    # With Hive partitioning, a folder named step=7 anywhere above the store would replace every row's step.
    return f"read_duckdb({literal(pattern)}, table_name = '{table}', union_by_name = true, hive_partitioning = false)"


def attach_for_writing(connection: Connection, path: Path, name: str) -> None:
    """Storage version 1.4 keeps the file readable by DuckDB 1.5 shells.

    No write-ahead log is kept: the file is a private draft until it is complete and synced.
    """
    connection.execute(
        f"ATTACH {literal(path)} AS {name} (TYPE duckdb, STORAGE_VERSION 'v1.4.0', RECOVERY_MODE no_wal_writes)"
    )
    connection.execute(f"USE {name}")


def finish_writing(connection: Connection, name: str) -> None:
    connection.execute(f"CHECKPOINT {name}; USE memory; DETACH {name}")


@contextmanager
def reading(connection: Connection, path: Path) -> Iterator[None]:
    """Attach one file as `opened`, so that all its tables are read from the same version of it."""
    connection.execute(f"ATTACH {literal(path)} AS opened (TYPE duckdb, READ_ONLY)")
    try:
        yield
    finally:
        connection.execute("DETACH opened")
