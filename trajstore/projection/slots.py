"""Slot files. A reader never opens a file that is being written: a slot is drafted aside and renamed into place.

Each slot holds its rows and the log position they bring the projection to, and names the version of the slot
before it; the first names the store. A sealed slot never changes. A slot with another predecessor comes from another
store, or from two projectors that ran without a working lock; it is removed with all after it, and the log fills
the gap.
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

_ROW_GROUP = 122_880  # DuckDB's.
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
    """None if the file is not a usable slot of this schema."""
    try:
        with database.reading(connection, path):
            row = connection.execute("FROM opened.slot").fetchall()
            slot = Slot(*row[0])
            if slot.schema_id != migrations.schema_id():
                return None
            return slot, connection.execute("FROM opened.progress").fetchall()
    except (duckdb.Error, IndexError, TypeError):
        with contextlib.suppress(FileNotFoundError), open(path, "rb"):
            pass  # Raises if the fault is a lack of permission or descriptors, and not in the file.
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
    """DuckDB has no exception type for a damaged file."""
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
        # Merging row groups tidies up after small additions. After a large one it would compress them all again.
        is_large = self.row_count - self._rows_before >= _ROW_GROUP
        self.connection.execute("SET max_vacuum_tasks = 0" if is_large else "RESET max_vacuum_tasks")
        self.connection.execute("COMMIT")
        database.finish_writing(self.connection, "draft")
        self._keep_tail()
        return slot

    def _keep_tail(self) -> None:
        """A shell may read the header of the slot that is being replaced, and then the blocks of this one.

        A checkpoint overwrites none of the blocks of the version before it, but cuts them off the end of the file.
        """
        with contextlib.suppress(FileNotFoundError), open(self.target, "rb") as base, open(self.path, "ab") as draft:
            base.seek(draft.tell())
            shutil.copyfileobj(base, draft)

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self.disk.remove(self.path)


class ClashError(Exception):
    """Another projector changed the slots while this one was at work."""
