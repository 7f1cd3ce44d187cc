"""Reading slots: attaching them to a DuckDB connection, and checking them for damage."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

import duckdb

from trajstore.projection import database, migrations
from trajstore.projection.database import Connection
from trajstore.projection.versions import Slot

_DAMAGE = re.compile(r"Corrupt database file|Could not read (all|enough) bytes|not a valid DuckDB database")
_REMOVED = re.compile(r"Stale file handle|database does not exist|No such file or directory|No files found")


def alias(slot: Slot) -> str:
    return f"slot_{Path(slot.file).stem}"


def union(slots: Iterable[Slot], table: str) -> str:
    """A query for all rows of a table in these attached slots."""
    kind, table = migrations.kind_of(table), "records" if table == migrations.TYPED else table
    return " UNION ALL BY NAME ".join(f"FROM {alias(slot)}.{table}" for slot in slots if slot.kind == kind)


class Attached:
    """The slots that one connection has open for reading. They stay open from one version to the next."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._aliases: set[str] = set()

    def add(self, folder: Path, slot: Slot) -> str:
        name = alias(slot)
        if name not in self._aliases:
            path = database.literal(folder / slot.file)
            self._connection.execute(f"ATTACH {path} AS {name} (TYPE duckdb, READ_ONLY, HIDDEN true)")
            self._aliases.add(name)
        return name

    def keep_only(self, slots: Iterable[Slot]) -> None:
        for name in self._aliases - set(map(alias, slots)):
            self._connection.execute(f"DETACH {name}")
            self._aliases.remove(name)


def is_intact(folder: Path, slot: Slot) -> bool:
    """Read every value, which makes DuckDB check the checksum of every block."""
    try:
        with database.connect(threads=1, temp_directory="") as connection:
            name = Attached(connection).add(folder, slot)
            for table in migrations.tables():
                if migrations.kind_of(table) == slot.kind:
                    connection.execute(f"SELECT bit_xor(hash(COLUMNS(*))) FROM {name}.{table}").fetchall()
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error:
        check_access(folder / slot.file)
        return False
    return True


def check_access(path: Path) -> None:
    """Raise if DuckDB could not open a slot for lack of permission or file descriptors, and not because of damage."""
    if path.exists():
        path.open("rb").close()


def suggests_damage(error: BaseException) -> bool:
    """Recognise a damaged file by the error's text, because DuckDB has no exception type for it."""
    return bool(_DAMAGE.search(str(error)))


def suggests_removal(error: BaseException) -> bool:
    """Whether a slot was removed during the query, as happens some time after it is replaced."""
    return bool(_REMOVED.search(str(error))) and ".slot" in str(error)
