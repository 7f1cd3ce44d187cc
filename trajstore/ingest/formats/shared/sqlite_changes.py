"""Finding the rows of a SQLite table that were added, changed or deleted, without fetching the others.

SQLite does not record that. But it keeps a table in a tree of pages, whose leaves each hold a range of row ids, and a
leaf with the same bytes has the same rows. So only the tree is read here, as "Database File Format" in SQLite's manual
describes it. The rows of the leaves that differ are fetched with SQL.
"""

from __future__ import annotations

import marshal
import os
import sqlite3
import struct
from array import array
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from trajstore.ingest.formats.shared import sqlite

_INTERIOR, _LEAF = 5, 13  # The first byte of a table's page.
_PAGE_OVERHEAD = 290  # A row that leaves fewer bytes of a page than this may go on in overflow pages.
_LEAF_BYTES = 300  # What is kept of a leaf besides the hashes of its rows.


class Snapshot(NamedTuple):
    """A database in a read transaction, which keeps writers from changing its file."""

    database: sqlite3.Connection
    descriptor: int


@contextmanager
def snapshot(path: Path) -> Iterator[Snapshot]:
    # The file is closed last, because closing any descriptor of it gives up the process's locks.
    with open(path, "rb") as file, closing(sqlite.connect(path)) as database:
        database.execute("BEGIN")
        yield Snapshot(database, file.fileno())


class _Leaf(NamedTuple):
    """The row ids above `low` and up to `high`. Without a `digest`, the page does not vouch for their rows."""

    low: float
    high: float
    digest: int | None = None


class FollowedTable:
    """Some columns of a table, as they were at the last look. A changed row is one that is `lost` and a new one."""

    def __init__(self, name: str, columns: str) -> None:
        self.lost: set[int] = set()
        self._name = name
        self._query = f"SELECT rowid, {columns} FROM {name} WHERE rowid > ? AND rowid <= ? ORDER BY rowid"
        self._hashes: dict[_Leaf, array[int]] = {}

    @property
    def size(self) -> int:
        return _LEAF_BYTES * len(self._hashes) + 8 * sum(map(len, self._hashes.values()))

    def new_rows(self, now: Snapshot) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """The hash and the values of each new row. After the last, `lost` has the hashes of the rows that are gone."""
        try:
            leaves = list(self._leaves(now))
        except (struct.error, IndexError, RecursionError):
            leaves = [_Leaf(-inf, inf)]  # If the file is damaged, SQLite says so.
        before = self._hashes
        self._hashes = {leaf: before.pop(leaf) for leaf in leaves if leaf.digest is not None and leaf in before}
        self.lost = set(chain.from_iterable(before.values()))
        for leaf in [leaf for leaf in leaves if leaf not in self._hashes]:
            hashes = self._hashes[leaf] = array("Q")
            for row in now.database.execute(self._query, leaf[:2]):
                hashes.append(digest := xxh3_64_intdigest(marshal.dumps(row, 2)))  # Version 2 ignores shared objects.
                if digest in self.lost:
                    self.lost.remove(digest)
                else:
                    yield digest, row[1:]

    def _leaves(self, now: Snapshot) -> Iterator[_Leaf]:
        query = "SELECT rootpage, sql FROM sqlite_master WHERE type = 'table' AND name = ?"
        table = now.database.execute(query, [self._name]).fetchone()
        # With a write-ahead log, the newest pages are not in the file.
        if table is None or now.database.execute("PRAGMA journal_mode").fetchone() == ("wal",):
            return iter([_Leaf(-inf, inf)])
        (size,), seed = now.database.execute("PRAGMA page_size").fetchone(), xxh3_64_intdigest(table[1].encode())

        def below(number: int, low: float, high: float) -> Iterator[_Leaf]:
            page = os.pread(now.descriptor, size, max(number - 1, 0) * size)
            if page[0] == _INTERIOR:
                for cell in _cells(page, 12):
                    yield from below(int.from_bytes(page[cell : cell + 4]), low, low := _varint(page, cell + 4))
                yield from below(int.from_bytes(page[8:12]), low, high)
                return
            leaf = _Leaf(low, high, xxh3_64_intdigest(page, seed))
            is_whole = leaf in self._hashes or (
                page[0] == _LEAF and all(_varint(page, cell) <= size - _PAGE_OVERHEAD for cell in _cells(page, 8))
            )
            yield leaf if is_whole else _Leaf(low, high)

        return below(table[0], -inf, inf)


def _cells(page: bytes, header_size: int) -> tuple[int, ...]:
    """Where each begins: on a leaf with the size of its row, else with a child's page number and its last row id."""
    return struct.unpack_from(f">{int.from_bytes(page[3:5])}H", page, header_size)


def _varint(page: bytes, start: int) -> int:
    value = 0
    for byte in page[start : start + 8]:
        value = value << 7 | byte & 127
        if byte < 128:
            return value
    return int.from_bytes((value << 8 | page[start + 8]).to_bytes(8), signed=True)
