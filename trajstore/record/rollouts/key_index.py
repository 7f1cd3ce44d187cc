"""A mapping of any size in bounded memory, backed by an unnamed temporary file that is gone when the process ends."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable

from trajstore.errors import StorageError


class KeyIndex:
    """A map from text to bytes. Only one thread at a time may use it."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -8192;"
            "CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID"
        )

    def get(self, key: str) -> bytes | None:
        try:
            row = self._database.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone()
        except sqlite3.Error as error:
            raise _failed(error) from error
        return None if row is None else bytes(row[0])

    def update(self, entries: Iterable[tuple[str, bytes]]) -> None:
        try:
            self._database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", entries)
        except sqlite3.Error as error:
            raise _failed(error) from error

    def close(self) -> None:
        self._database.close()


class ScratchError(StorageError):
    """The index can no longer be trusted."""


def _failed(error: sqlite3.Error) -> ScratchError:
    return ScratchError(f"cannot use a temporary file: {error}; point TMPDIR at a folder with free space")
