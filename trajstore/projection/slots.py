"""Slot files. A slot is written as a draft and renamed into place, so a reader never opens a half-written file.

Each slot holds its rows, the log position that they correspond to, and the id of the preceding slot's version. The
first slot holds the store's id instead. A full slot is sealed and never changes again.

A slot whose predecessor does not match comes from another store, or from two projectors that ran without a working
lock. That slot and all later ones are removed and projected again from the log.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from trajstore.log.disk import Disk, draft_for
from trajstore.log.position import Entry
from trajstore.projection import database, migrations
from trajstore.projection.database import Connection

_ROW_GROUP = 122_880  # The number of rows in a DuckDB row group.
MAX_ROWS = 4 * _ROW_GROUP
MAX_BYTES = 96 << 20

_NAME = re.compile(r"\d{6,}\.duckdb")
_DAMAGE = re.compile(r"Corrupt database file|Could not read (all|enough) bytes")

Listing = dict[str, tuple[int, int, int]]


class Slot(NamedTuple):
    id: str
    predecessor: str
    schema_id: str
    row_count: int
    sealed: bool


class _Progress(NamedTuple):
    name: str
    state: bytes


def slot_name(number: int) -> str:
    return f"{number:06d}.duckdb"


def list_slots(folder: Path) -> Listing:
    """The slot files with enough of their status to tell when one has been replaced."""
    listing = {}
    with contextlib.suppress(FileNotFoundError):
        for name in sorted(filter(_NAME.fullmatch, os.listdir(folder))):
            with contextlib.suppress(FileNotFoundError):
                listing[name] = signature(folder / name)
    return listing


def signature(path: Path) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def read_slot(connection: Connection, path: Path) -> tuple[Slot, list[Entry]] | None:
    """The slot's metadata and its changes to the log position. None if the file is not a usable slot of this schema."""
    try:
        with database.reading(connection, path):
            row = connection.execute("FROM opened.slot").fetchall()
            slot = Slot(*row[0])
            if slot.schema_id != migrations.schema_id():
                return None
            return slot, connection.execute("FROM opened.progress").fetchall()
    except (duckdb.Error, IndexError, TypeError):
        with contextlib.suppress(FileNotFoundError), open(path, "rb"):
            pass  # Opening raises if the cause is a lack of permission or file descriptors, and not a damaged file.
        return None


def is_intact(path: Path) -> bool:
    """Read every value, which makes DuckDB check the checksum of every block."""
    try:
        with database.connect(threads=1, temp_directory="") as connection, database.reading(connection, path):
            for table in migrations.tables():
                connection.execute(f"SELECT bit_xor(hash(COLUMNS(*))) FROM opened.{table}").fetchall()
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error:
        return False
    return True


def suggests_damage(error: BaseException) -> bool:
    """Recognise a damaged file by the error's text, because DuckDB has no exception type for it."""
    return bool(_DAMAGE.search(str(error)))


@dataclass
class Draft:
    """The next version of the last slot, or a new slot after it. While open it is the default database."""

    connection: Connection
    disk: Disk
    target: Path
    path: Path
    predecessor: str
    row_count: int = 0
    byte_count: int = 0

    def __post_init__(self) -> None:
        self._rows_before = self.row_count

    @classmethod
    def open(cls, connection: Connection, disk: Disk, folder: Path, slots: list[Slot], store_id: str) -> Draft:
        last = slots[-1] if slots else None
        if last is not None and not last.sealed:
            target = folder / slot_name(len(slots) - 1)
            draft = cls(connection, disk, target, draft_for(target), last.predecessor, last.row_count)
        else:
            target = folder / slot_name(len(slots))
            draft = cls(connection, disk, target, draft_for(target), last.id if last else store_id)
        try:
            draft._attach(None if last is None or last.sealed else last)
        except BaseException:
            draft.discard()
            raise
        return draft

    def _attach(self, base: Slot | None) -> None:
        if base is not None:
            self.disk.copy(self.target, self.path)
            self.byte_count = self.path.stat().st_size
        database.attach_for_writing(self.connection, self.path, "draft")
        self.connection.execute("BEGIN")
        if base is None:
            self.connection.execute(migrations.script())
        elif self.connection.execute("SELECT id FROM slot").fetchall() != [(base.id,)]:
            raise ClashError

    @property
    def full(self) -> bool:
        return self.row_count >= MAX_ROWS or self.byte_count >= MAX_BYTES

    def everywhere(self, table: str) -> str:
        """SQL for all rows of `table`: in this draft and in the sealed slots before it."""
        earlier = [
            database.scan_file(self.target.with_name(slot_name(number)), table)
            for number in range(int(self.target.stem))
        ]
        return "(" + " UNION ALL ".join(f"FROM {source}" for source in [table, *earlier]) + ")"

    def insert(self, table: str, rows: list[Any]) -> None:
        """Add objects whose attributes are named like the table's columns."""
        from trajstore.projection import columns

        with columns.incoming(self.connection, columns.table(rows, migrations.tables()[table])):
            self.connection.execute(f"INSERT INTO {table} FROM incoming")

    def finish(self, changes: list[Entry]) -> Slot:
        slot = Slot(uuid.uuid4().hex, self.predecessor, migrations.schema_id(), self.row_count, self.full)
        self.connection.execute("DELETE FROM slot")
        self.insert("slot", [slot])
        if changes:
            self.insert("progress", [_Progress(*entry) for entry in changes])
            self.connection.execute(
                "DELETE FROM progress WHERE rowid NOT IN (SELECT max(rowid) FROM progress GROUP BY name)"
            )
        # Merging row groups is useful after a small insert. After a large insert it would compress them all again.
        is_large = self.row_count - self._rows_before >= _ROW_GROUP
        self.connection.execute("SET max_vacuum_tasks = 0" if is_large else "RESET max_vacuum_tasks")
        self.connection.execute("COMMIT")
        database.finish_writing(self.connection, "draft")
        self._keep_tail()
        return slot

    def _keep_tail(self) -> None:
        """Pad the draft with the end of the slot that it replaces, so that the file never shrinks.

        A shell may read the header of the old slot and then, after the rename, read blocks from the new file. A
        checkpoint never overwrites the previous version's blocks, but it may truncate them from the end of the file.
        """
        with contextlib.suppress(FileNotFoundError), open(self.target, "rb") as base, open(self.path, "ab") as draft:
            base.seek(draft.tell())
            shutil.copyfileobj(base, draft)

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self.disk.remove(self.path)


class ClashError(Exception):
    """Another projector changed the slots while this one was at work."""
