"""Opening DuckDB the way trajstore needs it, and quoting for the few places that cannot take bound values."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Collection
from pathlib import Path

import duckdb

from trajstore import host
from trajstore.log.forks import leak_on_fork

host.check_libraries()  # Every query and every ingest imports this module before it loads PyArrow.

Connection = duckdb.DuckDBPyConnection
_LISTED = 20


def connect(**settings: str | int) -> Connection:
    """An in-memory database that never downloads an extension or looks at Python variables."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, **host.duckdb_settings(settings)})
    leak_on_fork(connection)
    connection.execute("SET GLOBAL python_enable_replacements = false; SET enable_progress_bar = false")
    return connection


def spill_folder() -> str:
    """A place for what does not fit in memory. DuckDB makes it if it is needed, by default in the working directory."""
    return str(Path(tempfile.gettempdir(), f"trajstore-{os.urandom(16).hex()}"))


def literal(text: str | Path) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def attach_for_writing(connection: Connection, path: Path, name: str, *options: str) -> None:
    """Storage version 1.4 keeps the file readable by DuckDB 1.5 shells. Small row groups make a top-n query faster.

    No write-ahead log is kept: the file is a private draft until it is complete and synced.
    """
    always = "TYPE duckdb, STORAGE_VERSION 'v1.4.0', RECOVERY_MODE no_wal_writes, ROW_GROUP_SIZE 16384"
    connection.execute(f"ATTACH {literal(path)} AS {name} ({', '.join([always, *options])})")


def finish_writing(connection: Connection, name: str) -> None:
    connection.execute(f"CHECKPOINT {name}; USE memory; DETACH {name}")


def among(values: Collection[int] | Collection[str]) -> str:
    """The right side of an IN. Bound values would make DuckDB import pandas, and a long list is slow to parse."""
    if len(values) <= _LISTED:
        return f"({', '.join(literal(value) if isinstance(value, str) else str(value) for value in values) or 'NULL'})"
    kind = "VARCHAR" if isinstance(next(iter(values)), str) else "BIGINT"
    return f"(SELECT unnest({literal(json.dumps(list(values)))}::JSON::{kind}[]))"
