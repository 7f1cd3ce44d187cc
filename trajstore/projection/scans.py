"""The SQL that reads the tables of one version, and how a view in `store.duckdb` finds the current one.

DuckDB opens a file once for its columns and statistics, and again to scan it. If the name has come to mean another file
by then, answers are wrong or the shell dies. So a view must name the slots of one version, and their columns. Each
version therefore has files with those queries, which a view reads when it is bound. A table function takes no
subquery, so the queries are spelled in the name of a column, and are picked out of the plan of a DESCRIBE.
"""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from urllib.parse import quote

from trajstore.projection import migrations
from trajstore.projection.database import identifier, literal

CURRENT = "shell/current"  # It has a folder to itself, because the shell lists that folder for every query.
# The query for `trials` has a file to itself, because every byte of the file costs each query some time.
_TRIAL_QUERY, _QUERIES = "trials.json", "queries.json"
_FOLDER, _TABLE = "\x01", "\x02"  # They stand for what differs between hosts and between views. No name has them.
_UNQUOTED = " ,:'(){}[]=*/"  # Neither JSON nor a mark is disturbed by these.
_SECTIONS = ("records", *(kind for kind in migrations.KINDS if kind != "trials"))


@cache
def columns_of(table: str) -> dict[str, str]:
    """The fixed columns. The typed records have only those that `trials` shows, which is faster to bind."""
    if table != migrations.TYPED:
        return migrations.tables()[table]
    shown = re.sub("--.*", "", (Path(__file__).parent / "views/trials/trial_columns.inc").read_text(encoding="utf-8"))
    return {name: kind for name, kind in columns_of("records").items() if re.search(rf"\b{name}\b", shown)}


def select(table: str, source: str, present: Iterable[str], *, only_trials: bool) -> str:
    """A query for a table, given a FROM clause for its slots and the columns of `records` that they have between them.

    If `only_trials` are in them, as is usual, the typed records need no filter, and so are counted without a scan.
    """
    if table not in ("records", migrations.TYPED):
        return f"SELECT * {source}"
    present = set(present)
    selected = [name if name in present else f"NULL::{kind} AS {name}" for name, kind in columns_of(table).items()]
    for prefix, name in (("param:", "params"), ("result:", "results")) if table == migrations.TYPED else ():
        typed = sorted(column for column in present if column.startswith(prefix))
        fields = ", ".join(f"{literal(column.removeprefix(prefix))}: {identifier(column)}" for column in typed)
        selected.append(f"{{{fields or '_: NULL::BOOLEAN'}}} AS {name}")  # A STRUCT cannot be empty.
    condition = " WHERE run_id IS NOT NULL" if table == migrations.TYPED and not only_trials else ""
    return f"SELECT {', '.join(selected)} {source}{condition}"


def queries(files: dict[str, list[list[str]]], present: list[str], *, only_trials: bool) -> dict[str, bytes]:
    """The files of queries by name, for the slot files of each kind, in groups that have the same columns.

    With Hive partitioning, a folder named step=7 anywhere above the store would replace every row's step. Slots that
    differ in their columns are read apart: with `union_by_name`, DuckDB 1.5 and 2.0 lose rows when a
    filter is on a column that some file lacks. Each query ends in a comment: see `query_text`.
    """
    texts = dict.fromkeys([_TRIAL_QUERY, _QUERIES], "")
    for section in (migrations.TYPED, *_SECTIONS):
        groups = files.get(kind := section if section in migrations.KINDS else "trials", [])
        options = f"table_name = '{'records' if kind == 'trials' else _TABLE}', hive_partitioning = false"
        reads = (f"FROM read_duckdb({_paths(group)}, {options})" for group in groups)
        source = f"FROM ({' UNION ALL BY NAME '.join(reads)})" if len(groups) > 1 else "".join(reads)
        text = f"{select(section, source, present, only_trials=only_trials)} --"
        spelled = f"{_mark(section)}{quote(text, _UNQUOTED)}{_mark(section)}"
        texts[_TRIAL_QUERY if section == migrations.TYPED else _QUERIES] += spelled
    return {name: json.dumps({text: 0}).encode() for name, text in texts.items()}


def _paths(files: list[str]) -> str:
    paths = ", ".join(literal(_FOLDER + file) for file in files)
    return f"[{paths}]" if len(files) > 1 else paths  # A list takes longer to bind.


def _mark(section: str) -> str:
    """It stands before and after a section's query."""
    return f"<@{section}@>"


def scan(tables: Path, table: str) -> str:
    """A table function that reads a table from whichever version is current when the query is bound."""
    file = _TRIAL_QUERY if table == migrations.TYPED else _QUERIES
    return f"query({query_text(tables, *arguments(table), file)})"


def arguments(table: str) -> tuple[str, str]:
    """As SQL: the mark of a table's query, and the table's name in the slots."""
    if migrations.kind_of(table) == "trials":
        return literal(_mark(table)), "'records'"
    return literal(_mark(migrations.kind_of(table))), literal(table)


def query_text(tables: Path, mark: str, name: str, file: str = _QUERIES) -> str:
    """An expression for the text of the query that reads a table now. See `arguments`.

    The brackets make DuckDB list the link's folder. An NFS client then asks the server, and does not use a cached link.
    If the file cannot be read, no comment hides the end of the text, which tries again and so reports the cause.
    """
    root = glob.escape(str(tables))
    read = f"FROM read_json({literal(f'{root}/{CURRENT[:-1]}[{CURRENT[-1]}]/{file}')}, hive_partitioning = false)"
    text = f"url_decode(string_split(json_serialize_plan({literal(f'DESCRIBE {read}')}) || {mark}, {mark})[2])"
    text = f"replace({text}, '{_FOLDER}', {literal(literal(f'{root}/versions/')[1:-1])})"
    text = text if file == _TRIAL_QUERY else f"replace({text}, '{_TABLE}', {name})"
    return f"{text} || {literal(f'SELECT unreadable_tables {read}')}"
