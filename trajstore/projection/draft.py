"""The next version of the tables, while it is being written.

New rows go to a copy of the last slot if that is small, and otherwise to a new slot, so a publish costs about what it
adds. To change stored rows, their slot is copied and updated.
"""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from trajstore.log.disk import Disk
from trajstore.projection import database, migrations, slots
from trajstore.projection.database import Connection
from trajstore.projection.versions import Slot, Version, Versions, folder_name

MAX_ROWS = 491_520
MAX_BYTES = 96 << 20
# A slot is copied to take more rows only while it is smaller than this. Every slot costs each query some time, so the
# size doubles whenever there are six more of them.
_COPIED_BYTES, _SLOTS_PER_DOUBLING = 512 << 10, 6
_BULK_BYTES = 256 << 10  # An insert of this size goes to a slot with large blocks.
_COMPRESSION = 4


class Draft:
    """`slots` are those of the new version. The ones written so far are in `folder`."""

    def __init__(self, connection: Connection, attached: slots.Attached, disk: Disk, versions: Versions, base: Version):
        self.connection = connection
        self.slots = list(base.slots)
        self.is_large = False
        self.threads = 2  # For large inserts.
        self.present = {"source", *base.columns}  # The columns that some slot of trials has.
        self._attached = attached
        self._disk = disk
        self._versions = versions
        self._version = replace(base, number=base.number + 1)
        self._home = folder_name(base.number + 1)
        self._open: set[str] = set()  # The aliases of the slots that are attached for writing.
        self._columns: dict[tuple[str, str], dict[str, str]] = {}  # By slot file and table.
        self.folder = versions.begin(base.number + 1)

    def of(self, kind: str) -> list[Slot]:
        return [slot for slot in self.slots if slot.kind == kind]

    def _is_own(self, slot: Slot) -> bool:
        return Path(slot.file).parent.name == self._home and self._path(slot).exists()

    def _path(self, slot: Slot) -> Path:
        return self.folder / Path(slot.file).name

    def readable(self, slot: Slot) -> str:
        """Attach a slot if it is not attached, and return its alias."""
        if slots.alias(slot) in self._open:
            return slots.alias(slot)
        if self._is_own(slot):
            return self._attached.add(self.folder, replace(slot, file=Path(slot.file).name))
        return self._attached.add(self._versions.folder, slot)

    def whole(self, slot: Slot, table: str) -> str:
        """SQL for a table of one slot, with all the columns that it may lack, and `rowid`."""
        lacking = migrations.tables()[table].keys() - self.columns(slot, table).keys()
        nulls = "".join(f", NULL::{migrations.tables()[table][name]} AS {name}" for name in lacking)
        return f"(SELECT rowid, *{nulls} FROM {self.readable(slot)}.{table})"

    def everywhere(self, table: str, columns: str = "*") -> str:
        """SQL for these columns of all rows of a table."""
        found = self.of(kind := migrations.kind_of(table)) or [self.new_slot(kind)]
        parts = (self.whole(slot, table) if kind == "trials" else f"{self.readable(slot)}.{table}" for slot in found)
        return "(" + " UNION ALL ".join(f"SELECT {columns} FROM {part}" for part in parts) + ")"

    def new_slot(self, kind: str, *, is_bulk: bool = False) -> Slot:
        """A slot of trials gets its columns as they are needed, because even an empty one costs time."""
        slot = Slot(kind, f"{self._home}/{uuid.uuid4().hex}.slot", is_bulk=is_bulk)
        self._attach(slot, f"BLOCK_SIZE {256 << 10 if is_bulk else 16 << 10}")
        script = "CREATE TABLE records (source BIGINT);" if kind == "trials" else migrations.script_for(kind)
        self.connection.execute(f"USE {slots.alias(slot)}; {script} USE memory")
        self.slots.append(slot)
        return slot

    def writable(self, slot: Slot) -> Slot:
        """The slot that takes this one's place in the new version, attached for writing."""
        if slots.alias(slot) in self._open:
            return slot
        copy = slot
        if not self._is_own(slot):
            copy = replace(slot, file=f"{self._home}/{uuid.uuid4().hex}.slot")
            self._disk.copy(self._versions.folder / slot.file, self._path(copy))
        self._attached.keep_only(other for other in self.slots if other.file != slot.file)
        self._replace(slot, copy)
        self._attach(copy)
        return copy

    def _attach(self, slot: Slot, *options: str) -> None:
        database.attach_for_writing(self.connection, self._path(slot), slots.alias(slot), *options)
        self._open.add(slots.alias(slot))

    def _current(self, slot: Slot) -> Slot:
        return next(other for other in self.slots if other.file == slot.file)

    def _replace(self, old: Slot, new: Slot) -> None:
        self.slots[[slot.file for slot in self.slots].index(old.file)] = new

    def last(self, kind: str, size: int = 0) -> Slot:
        """The slot for new rows of about `size` bytes, attached for writing."""
        found, is_bulk = self.of(kind), size // _COMPRESSION >= _BULK_BYTES
        if is_bulk and not self.is_large:
            self.is_large = True
            self.connection.execute(f"SET threads = {self.threads}")
        if found and (last := found[-1]).rows < MAX_ROWS and last.size < MAX_BYTES:
            is_small = last.size < _COPIED_BYTES * 2 ** (len(found) / _SLOTS_PER_DOUBLING)
            if (is_small or slots.alias(last) in self._open) and (last.is_bulk or not is_bulk):
                return self.writable(last)
        if found and found[-1].rows:
            self.close(found[-1])
        elif found:
            self.drop(found[-1])
        return self.new_slot(kind, is_bulk=is_bulk)

    def add(self, slot: Slot, table: str, query: str, size: int = 0) -> int:
        """Insert the rows of a query, which take about `size` bytes before compression. Returns their number."""
        ((count,),) = self.connection.execute(f"INSERT INTO {slots.alias(slot)}.{table} BY NAME {query}").fetchall()
        slot = self._current(slot)
        self._replace(slot, replace(slot, rows=slot.rows + count, size=slot.size + size // _COMPRESSION))
        return int(count)

    def insert_arrow(self, table: str, data: Any) -> None:
        from trajstore.projection import columns

        with columns.incoming(self.connection, data):
            self.add(self.last(migrations.kind_of(table), data.nbytes), table, "FROM incoming", data.nbytes)

    def insert(self, table: str, rows: Sequence[Any]) -> None:
        """Add objects whose attributes are named like the table's columns."""
        from trajstore.projection import columns

        types = {name: kind for name, kind in migrations.tables()[table].items() if hasattr(rows[0], name)}
        self.insert_arrow(table, columns.table(rows, types))

    def holding(self, table: str, condition: str) -> Iterator[Slot]:
        """The slots with a row that meets a condition. Each is looked up in its turn, as it may have been replaced."""
        kind = migrations.kind_of(table)
        for index in range(len(self.of(kind))):
            if self._holds(slot := self.of(kind)[index], table, condition):
                yield slot

    def matching(self, table: str, condition: str) -> str:
        """A query for the rows that meet a condition, which reads only the slots that have some.

        In a large draft, the search detaches slots, since DuckDB would keep what it has read of them in memory.
        """
        found = []
        for slot in self.of(migrations.kind_of(table)):
            if self._holds(slot, table, condition):
                found.append(slot)
            if self.is_large:
                self._attached.keep_only([])
        rows = " UNION ALL ".join(f"FROM {self.readable(slot)}.{table}" for slot in found)
        return f"FROM ({rows}) WHERE {condition}" if found else f"FROM {self.everywhere(table)} WHERE false"

    def _holds(self, slot: Slot, table: str, condition: str) -> bool:
        query = f"SELECT 1 FROM {self.whole(slot, table)} WHERE {condition} LIMIT 1"
        return bool(self.connection.execute(query).fetchall())

    def close(self, slot: Slot) -> None:
        """Write a slot out, which frees its memory."""
        if (name := slots.alias(slot)) in self._open:
            # Merging row groups is useful after a small insert. After a large one it would compress them all again.
            self.connection.execute("SET max_vacuum_tasks = 0" if self.is_large else "RESET max_vacuum_tasks")
            columns = repr(self.columns(slot, "records")) if slot.kind == "trials" else ""
            only_trials = slot.kind == "trials" and not self._holds(slot, "records", "run_id IS NULL")
            database.finish_writing(self.connection, name)
            self._open.remove(name)
            layout = blake2b(columns.encode(), digest_size=8).hexdigest()
            size = self._path(slot).stat().st_size
            self._replace(slot, replace(self._current(slot), size=size, layout=layout, only_trials=only_trials))

    def drop(self, slot: Slot) -> None:
        """Leave a slot out of the new version."""
        self.close(slot)
        self.slots = [other for other in self.slots if other.file != slot.file]
        self._attached.keep_only(self.slots)
        if self._is_own(slot):
            self._disk.remove(self._path(slot))

    def columns(self, slot: Slot, table: str) -> dict[str, str]:
        """The name and type of each column that a table has in this slot."""
        if (slot.file, table) not in self._columns:
            described = self.connection.execute(f"FROM {self.readable(slot)}.{table} LIMIT 0").description
            self._columns[slot.file, table] = {name: str(kind) for name, kind, *_ in described}
        return self._columns[slot.file, table]

    def add_columns(self, slot: Slot, table: str, wanted: dict[str, str]) -> None:
        present, name = self.columns(slot, table), f"{slots.alias(slot)}.{table}"
        added = {
            column: f"{database.identifier(column)} {wanted[column]}" for column in sorted(wanted.keys() - present)
        }
        self.present |= wanted.keys() if table == "records" else set()
        if added:
            del self._columns[slot.file, table]
        if added and len(present) == 1:  # It is a new slot of trials. Only CREATE can say how a column is compressed.
            definitions = (f"{text} {migrations.compression(table, column)}" for column, text in added.items())
            source = f"source BIGINT {migrations.compression(table, 'source')}"
            self.connection.execute(f"CREATE OR REPLACE TABLE {name} ({source}, {', '.join(definitions)})")
        elif added:
            self.connection.execute(";".join(f"ALTER TABLE {name} ADD {text}" for text in added.values()))

    def drop_columns(self, slot: Slot, table: str, names: Iterable[str]) -> None:
        self._columns.pop((slot.file, table), None)
        for name in names:
            self.connection.execute(f"ALTER TABLE {slots.alias(slot)}.{table} DROP {database.identifier(name)}")

    def finish(self, fields: bytes) -> Version:
        """Close and sync the slots, and return the manifest."""
        for kind in migrations.KINDS:
            if not self.of(kind):
                self.new_slot(kind)
        for slot in list(self.slots):
            self.close(slot)
        self._attached.keep_only(slot for slot in self.slots if not self._is_own(slot))
        for slot in filter(self._is_own, self.slots):
            self._disk.sync_path(self._path(slot))
        return replace(self._version, slots=self.slots, fields=msgspec.Raw(fields), columns=sorted(self.present))
