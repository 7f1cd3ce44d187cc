"""Opening DuckDB the way trajstore needs it, and quoting for the few places that cannot take bound values."""

from __future__ import annotations

import glob
import json
from collections.abc import Collection
from pathlib import Path

import duckdb

from trajstore.log.forks import leak_on_fork
from trajstore.projection import migrations
from trajstore.projection.versions import CURRENT, SLOT_LIST

Connection = duckdb.DuckDBPyConnection
_LISTED = 20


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
    """A table function that reads `table` from whichever version in `folder` is current when the query is bound.

    DuckDB opens a file once for its columns and statistics and again to scan it. If the name has come to mean another
    file by then, answers are wrong or the shell dies. So the slots are opened by their own names, from the version's
    list. A table function takes no subquery, so the list is the name of a column, and is picked out of a query's plan.

    The brackets make DuckDB list the link's folder. An NFS client then asks the server, and does not use a cached link.
    With Hive partitioning, a folder named step=7 anywhere above the store would replace every row's step.
    """
    root = glob.escape(str(folder))
    slot_list = literal(f"{root}/{CURRENT[:-1]}[{CURRENT[-1]}]/{SLOT_LIST}")
    describe = literal(f"DESCRIBE FROM read_json({slot_list}, hive_partitioning = false)")
    names = f"regexp_extract_all(plan, '{migrations.kind_of(table)}:(\\d+/\\w+\\.slot)', 1)"

    def planned(value: str) -> str:
        checked = (
            f"CASE WHEN starts_with(plan, '{{\"error\":true') THEN error(plan ->> 'error_message') ELSE {value} END"
        )
        return f"list_transform([json_serialize_plan({describe})], lambda plan: {checked})[1]"

    if table != migrations.TYPED:
        files = planned(f"list_transform({names}, lambda name: {literal(f'{root}/versions/')} || name)")
        options = f"table_name = '{table}', union_by_name = {table == 'records'}, hive_partitioning = false"
        return f"read_duckdb({files}, {options})"
    # The fields of the STRUCTs differ from version to version, so this query is put together when it is bound.
    # Uniting columns by name opens each slot once more, and a single slot does not need it.
    opened = literal(f"{root}/versions/")[:-1]
    parts = [
        "'SELECT *, '",
        "decode(unhex(regexp_extract(plan, 'structs:(\\w+)', 1)))",
        literal(f" FROM read_duckdb([{opened}"),
        f"array_to_string({names}, {literal(chr(39) + ', ' + opened)})",
        literal("'], hive_partitioning = false, union_by_name = "),
        f"len({names}) > 1",
        "')'",
    ]
    text = f"concat({', '.join(parts)})"
    return f"query({planned(text)})"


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
