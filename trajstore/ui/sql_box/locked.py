"""A database for one query that cannot be trusted.

The slots are opened for reading first. Then DuckDB's file system, extensions and settings are locked, so nothing else
can be opened, inside the store or outside it. That is the guard: the check of the statement's type only gives a better
message, since a SELECT can also hold a COPY or call a function with side effects. Whatever a query changes in memory
ends with the database.
"""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb

from trajstore.errors import QueryError
from trajstore.export.text_formats import as_text, write_csv
from trajstore.projection import database
from trajstore.query.session import Session
from trajstore.ui.sql_box.protocol import Job, Limits

_THREADS = min(os.cpu_count() or 1, 4)  # A login node is shared.
_LOCK = """
    SET autoload_known_extensions = false; SET allow_persistent_secrets = false; SET temp_directory = '';
    SET enable_external_access = false; SET disabled_filesystems = 'LocalFileSystem'; SET lock_configuration = true
"""
_READING = ("SELECT", "EXPLAIN", "MULTI")  # A PIVOT is a MULTI: it first makes a type of the values that it finds.
_ONLY_READS = "The SQL box only reads: it runs one SELECT, PIVOT, DESCRIBE, SUMMARIZE, SHOW or EXPLAIN."
_NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|BIGNUM|DECIMAL\(\d+, ?\d+\)")
# Python's types would round or clip these, so DuckDB writes them.
_SPELLED_BY_DUCKDB = re.compile(r"\b(TIME|DATE|INTERVAL|DECIMAL|VARIANT)")


class LockedSession(Session):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        self._connection.execute(f"SET memory_limit = '{job.limits.megabytes}MB'; SET threads = {_THREADS}")
        self._read(Path(job.folder), job.version, None)  # All slots, however many: none can be opened later.
        self._connection.execute(_LOCK)

    def answer(self) -> dict[str, Any]:
        try:
            self._check()
            return self._explained(self._job.query, self._answer)
        except duckdb.PermissionException as error:
            raise QueryError(
                f"The SQL box reads only the store's views, and reaches no file or network.\n{error}"
            ) from None
        finally:
            self._connection.close()

    def _check(self) -> None:
        statements = self._connection.extract_statements(self._job.query)
        if len(statements) != 1:
            raise QueryError(f"{_ONLY_READS} This text has {len(statements) or 'no'} statements.")
        try:
            kind = statements[0].type.name
        except ValueError:  # DuckDB has types that its Python module cannot name.
            kind = ""
        if kind not in _READING:
            raise QueryError(f"{_ONLY_READS} For other statements, use `trajstore sql`.")

    def _answer(self, cursor: database.Connection) -> dict[str, Any]:
        limits = self._job.limits
        cursor.execute("BEGIN TRANSACTION READ ONLY")
        relation: duckdb.DuckDBPyRelation | None = cursor.sql(_without_semicolon(self._job.query))
        if relation is None:
            raise QueryError(_ONLY_READS)
        names, types = relation.columns, list(map(str, relation.types))
        cells = (f"#{n}::VARCHAR" if _SPELLED_BY_DUCKDB.search(kind) else f"#{n}" for n, kind in enumerate(types, 1))
        rows = _Rows(relation.limit(limits.rows + 1).project(", ".join(cells)), limits)
        if self._job.as_csv:
            write_csv(file := io.StringIO(), names, rows.within_limits(file))
            return {"csv": file.getvalue(), "count": rows.count, "notes": rows.notes}
        columns = [
            {"name": name, "type": kind, "is_number": bool(_NUMBER.fullmatch(kind))}
            for name, kind in zip(names, types, strict=True)
        ]
        return {"columns": columns, "rows": rows.as_texts(), "notes": rows.notes}


def _without_semicolon(statement: str) -> str:
    """The statement becomes a subquery, and DuckDB leaves in a semicolon that a comment follows."""
    content = statement.encode()
    for start, kind in reversed(duckdb.tokenize(statement)):
        if content[start : start + 1] == b";":
            content = content[:start]
        elif kind != duckdb.token_type.comment:
            break
    return content.decode()


class _Rows:
    """The rows of a result that fit the limits, and notes on what was left out."""

    def __init__(self, relation: duckdb.DuckDBPyRelation, limits: Limits) -> None:
        self._relation = relation
        self._limits = limits
        self.count = 0
        self.notes: list[str] = []

    def within_limits(self, written: io.StringIO) -> Iterator[Sequence[Any]]:
        """`written` is where the caller puts the rows."""
        for row in self._relation.iter_rows(batch_size=32):
            if self.count == self._limits.rows:
                limit = "the limit on rows"
            elif written.tell() > self._limits.characters:
                limit = f"the limit of {self._limits.characters:,} characters"
            else:
                self.count += 1
                yield row
                continue
            self.notes.append(f"The result is cut after {self.count:,} rows, at {limit}.")
            return

    def as_texts(self) -> list[list[str | None]]:
        """Values become text here: JavaScript would round large integers and take 1.0 for 1."""
        written, most, shortened = io.StringIO(), self._limits.cell, 0

        def cell(value: object) -> str | None:
            nonlocal shortened
            text = "" if value is None else as_text(value)
            if len(text) > most:
                text, shortened = f"{text[:most]}…", shortened + 1
            written.write(f"{text},")
            return None if value is None else text

        rows = [list(map(cell, row)) for row in self.within_limits(written)]
        if shortened:
            self.notes.append(f"Values are cut after {most:,} characters ({shortened:,} here). The CSV has them whole.")
        return rows
