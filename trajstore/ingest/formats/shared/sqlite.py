"""Opening another tool's SQLite database without ever writing to it."""

from __future__ import annotations

import os
import sqlite3
from contextlib import closing
from pathlib import Path

MAGIC = b"SQLite format 3\0"
SUFFIXES = (".db", ".sqlite", ".sqlite3")


def journal_of(path: Path) -> Path:
    """The write-ahead log, where new rows may stay for a long time while the database file does not change."""
    return path.with_name(f"{path.name}-wal")


def companions(path: Path) -> list[Path]:
    return [journal_of(path)] if path.name.lower().endswith(SUFFIXES) else []


def connect(path: Path) -> sqlite3.Connection:
    """Reading in WAL mode needs a shared-memory file, which a finished database in a read-only folder cannot get."""
    frozen = not os.access(path.parent, os.W_OK) and not journal_of(path).exists()
    uri = f"{path.absolute().as_uri()}?mode=ro{'&immutable=1' * frozen}"
    return sqlite3.connect(uri, uri=True, timeout=5, check_same_thread=False)


def has_tables(path: Path, *names: str) -> bool:
    """False for a database that cannot be read."""
    query = f"SELECT count(*) FROM sqlite_master WHERE name IN ({', '.join('?' * len(names))})"
    try:
        with closing(connect(path)) as database:
            return bool(database.execute(query, names).fetchone() == (len(names),))
    except sqlite3.Error:
        return False


def copy(path: Path, target: Path) -> None:
    """Write the database as it is at one moment, with the rows in its write-ahead log, to a new file."""
    with closing(connect(path)) as original, closing(sqlite3.connect(target)) as duplicate:
        original.execute("BEGIN")
        original.execute("SELECT count(*) FROM sqlite_master")  # On a locked database this fails, where backup hangs.
        original.backup(duplicate)
