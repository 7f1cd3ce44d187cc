"""The SQL that reads the tables of one version, and how a view in `store.duckdb` finds the current one.

DuckDB opens a file once for its columns and statistics, and again to scan it. If the name has come to mean another file
by then, answers are wrong or the shell dies. So a view must name the slots of one version, and their columns. Each
version therefore has files with those queries, which a view reads when it is bound. A table function takes no
subquery, so the queries are spelled in the name of a column, and are picked out of the plan of a DESCRIBE.
"""

from __future__ import annotations

import base64
import glob
import json
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from trajstore.projection import migrations
from trajstore.projection.database import identifier, literal

CURRENT = "shell/current"  # It has a folder to itself, because the shell lists that folder for every query.
# The query for `trials` has a file to itself, because every byte of the file costs each query some time.
_TRIAL_QUERY, _QUERIES = "trials.json", "queries.json"
_FOLDER, _TABLE = "\x01", "\x02"  # They stand for what differs between hosts and between views. No name has them.
_SECTIONS = ("records", *(kind for kind in migrations.KINDS if kind != "trials"))


@cache
def columns_of(table: str) -> dict[str, str]:
    """The fixed columns. The typed records have only those that `trials` shows, which is faster to bind."""
    if table != migrations.TYPED:
        return migrations.tables()[table]
    shown = re.sub("--.*", "", (Path(__file__).parent / "views/trials/trial_columns.inc").read_text(encoding="utf-8"))
    return {name: kind for name, kind in columns_of("records").items() if re.search(rf"\b{name}\b", shown)}


def select_list(table: str, present: Iterable[str]) -> str:
    """What to select from slots that have these columns of `records` between them."""
    if migrations.kind_of(table) != "trials":
        return "*"
    present = set(present)
    selected = [name if name in present else f"NULL::{kind} AS {name}" for name, kind in columns_of(table).items()]
    for prefix, name in (("param:", "params"), ("result:", "results")) if table == migrations.TYPED else ():
        typed = sorted(column for column in present if column.startswith(prefix))
        fields = ", ".join(f"{literal(column.removeprefix(prefix))}: {identifier(column)}" for column in typed)
        selected.append(f"{{{fields or '_: NULL::BOOLEAN'}}} AS {name}")  # A STRUCT cannot be empty.
    return ", ".join(selected)


def queries(files: dict[str, list[list[str]]], present: list[str]) -> dict[str, bytes]:
    """The files of queries by name, for the slot files of each kind, in groups that have the same columns.

    With Hive partitioning, a folder named step=7 anywhere above the store would replace every row's step. Slots that
    differ in their columns are read apart: with `union_by_name`, DuckDB 1.5 and 2.0 lose rows when a
    filter is on a column that some file lacks. Each query ends in a comment: see `query_text`.
    """
    texts = dict.fromkeys([_TRIAL_QUERY, _QUERIES], "")
    for section in (migrations.TYPED, *_SECTIONS):
        groups = files.get(kind := section if section in migrations.KINDS else "trials", [])
        options = f"table_name = '{_TABLE}', hive_partitioning = false"
        reads = (f"FROM read_duckdb([{', '.join(literal(_FOLDER + f) for f in group)}], {options})" for group in groups)
        source = f"FROM ({' UNION ALL BY NAME '.join(reads)})" if len(groups) > 1 else "".join(reads)
        text = f"SELECT {select_list(section, present) if kind == 'trials' else '*'} {source} --"
        spelled = f"{_mark(section)}{base64.b64encode(text.encode()).decode()}{_mark(section)}"
        texts[_TRIAL_QUERY if section == migrations.TYPED else _QUERIES] += spelled
    return {name: json.dumps({text: 0}).encode() for name, text in texts.items()}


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
    text = f"decode(from_base64(string_split(json_serialize_plan({literal(f'DESCRIBE {read}')}) || {mark}, {mark})[2]))"
    text = f"replace({text}, '{_FOLDER}', {literal(literal(f'{root}/versions/')[1:-1])})"
    return f"replace({text}, '{_TABLE}', {name}) || {literal(f'SELECT unreadable_tables {read}')}"
