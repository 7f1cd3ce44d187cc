"""What the store already knows about source files, as ingest needs it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from trajstore.events import Cursor, LinesRead, RowAnnotated, SourceDescribed

Query = Callable[[str, Sequence[object]], list[tuple[Any, ...]]]
_E = TypeVar("_E", RowAnnotated, SourceDescribed)


class Version(NamedTuple):
    """One version of a source file. See `events.LinesRead`."""

    generation: int
    root: int


class StoredLine(NamedTuple):
    ordinal: int
    chain: int
    version: Version
    tail: bytes | None
    good: bool


class Ledger:
    """`query` must see every event that this ingest has produced so far.

    Cursors and checks from before `trusted_after` are ignored: once the log is found damaged they may vouch for
    rows that were lost, which a full comparison with the files brings back.
    """

    def __init__(self, query: Query, trusted_after: int) -> None:
        self._query = query
        self.signatures: dict[str, bytes] = dict(
            query(
                "SELECT path, arg_max(signature, time_ns) FROM internal.checks WHERE time_ns > ? GROUP BY path",
                [trusted_after],
            )
        )
        self._heads: dict[int, dict[Version, Cursor | None]] = defaultdict(dict)
        decode = msgspec.msgpack.Decoder(Cursor).decode
        heads = (
            "SELECT source, generation, root, if(first_seen > ?, cursor, NULL) "
            "FROM internal.versions WHERE NOT outgrown"
        )
        for source, generation, root, cursor in query(heads, [trusted_after]):
            self._heads[source][Version(generation, root)] = cursor and decode(cursor)

    def heads(self, source: int) -> dict[Version, Cursor | None]:
        """How far each version of the source has been read."""
        return self._heads.get(source, {})

    def note(self, event: LinesRead) -> None:
        heads = self._heads[event.source]
        heads.pop(Version(event.generation, 0), None)
        version = Version(event.generation, event.root)
        known = heads.get(version)
        if known is None or known.size <= event.cursor.size:
            heads[version] = event.cursor

    def lines(self, source: int, first: int, count: int) -> list[StoredLine]:
        rows = self._query(
            "SELECT ordinal, chain, generation, root, tail, reason IS NULL FROM internal.current_lines "
            "WHERE source = ? AND ordinal >= ? AND ordinal < ?",
            [source, first, first + count],
        )
        return [StoredLine(row[0], row[1], Version(row[2], row[3]), row[4], row[5]) for row in rows]

    def annotations(self, source: int) -> dict[int, RowAnnotated]:
        return {event.chain: event for event in self._events(RowAnnotated, "latest_annotations", source)}

    def descriptions(self, source: int) -> dict[Version, SourceDescribed]:
        events = self._events(SourceDescribed, "latest_descriptions", source)
        return {Version(event.generation, event.root): event for event in events}

    def _events(self, kind: type[_E], view: str, source: int) -> list[_E]:
        names = kind.__struct_fields__
        rows = self._query(f"SELECT {', '.join(names)} FROM internal.{view} WHERE source = ?", [source])
        return [kind(**dict(zip(names, row, strict=True))) for row in rows]
