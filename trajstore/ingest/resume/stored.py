"""What the store already knows about source files, as ingest needs it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import islice
from math import isclose
from typing import Any, NamedTuple, TypeVar

import msgspec

from trajstore.events import Cursor, LinesRead, RowAnnotated, SourceDescribed
from trajstore.ingest.sources import Source
from trajstore.text.lines import printable

Query = Callable[[str, Sequence[object]], list[tuple[Any, ...]]]
_E = TypeVar("_E", RowAnnotated, SourceDescribed)
_AHEAD_SOURCES = 500
_AHEAD_LINES = 100_000
_LINES = "SELECT source, ordinal, chain, generation, root, tail, reason IS NULL FROM internal.current_lines"
_RESULTS = "SELECT source, ordinal, step, action_digest, reward FROM internal.current_lines"
_ROWS = """
    SELECT source, ordinal, chain, position, step, reward, reason, exact, action, observation, env_params, extra, facts
    FROM internal.current_lines
"""
_ANNOTATIONS = f"""
    SELECT
        source, generation, whole, step, action_digest, reward, observation,
        {", ".join(f"a.{name}" for name in RowAnnotated.__struct_fields__)}
    FROM internal.latest_annotations a JOIN internal.current_lines USING (source, chain)
"""
_EXTENTS = """
    SELECT
        source,
        max(extent),
        bool_or(ordinal > coalesce(reached, 0)),
        coalesce(max(reading) FILTER (checked), 0),
        unnest(arg_max({{'traits': traits, 'experiment': experiment, 'setting': setting}}, time_ns)),
        arg_max_null(if(checked, context, NULL), time_ns)
    FROM (
        SELECT *, max(extent) OVER earlier AS reached
        FROM internal.reads WHERE {chosen}
        WINDOW earlier AS (PARTITION BY source ORDER BY ordinal ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    ) GROUP BY source
"""
_DESCRIPTIONS = f"SELECT source, {', '.join(SourceDescribed.__struct_fields__)} FROM internal.latest_descriptions"
_ROLLOUTS = """
    SELECT key, md5(item), time_ns FROM internal.rollout_items
    WHERE run_id = ? AND (source = ? OR source IN (SELECT path FROM internal.reads WHERE reads.source = ?))
"""
Result = tuple[bytes, str, bytes]  # The action's digest, the reward's repr and the observation's JSON.


class Version(NamedTuple):
    """One version of a source file. See `events.LinesRead`."""

    generation: int
    root: int


class Manner(NamedTuple):
    """How a file is read, as `events.LinesRead` has it. All its stored lines have been held against the `reading`."""

    reading: int
    traits: str | None
    experiment: str | None
    setting: str | None
    context: str | None


class StoredLine(NamedTuple):
    ordinal: int
    chain: int
    version: Version
    tail: bytes | None
    good: bool


class AnnotatedRow(NamedTuple):
    generation: int
    whole: bool
    step: int
    result: Result
    facts: RowAnnotated


class Ledger:
    """`query` must see every event that this ingest has produced so far.

    Cursors and checks from before `trusted_after` are ignored: once the log is found damaged they may vouch for
    rows that were lost, which a full comparison with the files brings back. So are those of a source whose stored
    lines have a hole. With `only`, the ledger knows about those sources alone.

    A `blank` one is for a store known to be empty, and starts without a query.
    """

    def __init__(
        self, query: Query, trusted_after: int, only: Sequence[int] | None = None, *, blank: bool = False
    ) -> None:
        self._query = query
        self._trusted_after = trusted_after
        self._only = None if only is None else set(only)
        self.signatures: dict[str, bytes] = {}
        self._heads: dict[int, dict[Version, Cursor | None]] = defaultdict(dict)
        self._extents: dict[int, int] = {}
        self.manners: dict[int, Manner] = {}
        self._windows: dict[str, tuple[int, range, dict[int, list[tuple[Any, ...]]]]] = {}
        self._expected: dict[int, None] = {}
        self._fetched: dict[str, dict[int, list[tuple[Any, ...]]]] = defaultdict(dict)
        if blank:
            self.settings = {}
        else:
            self._read(only)

    def _read(self, only: Sequence[int] | None) -> None:
        query, trusted_after = self._query, self._trusted_after
        chosen = "true" if only is None else f"source IN ({', '.join(map(str, only)) or 'NULL'})"
        extents = query(_EXTENTS.format(chosen=chosen), [])
        self._extents.update(row[:2] for row in extents)
        self.manners.update((row[0], Manner(*row[3:])) for row in extents)
        holed = {row[0] for row in extents if row[2]}
        checks = (
            "SELECT path, arg_max(source, time_ns), arg_max(signature, time_ns) FROM internal.checks "
            f"WHERE time_ns > ? AND {chosen} GROUP BY path"
        )
        for path, source, signature in query(checks, [trusted_after]):
            if source not in holed:
                self.signatures[path] = signature
        decode = msgspec.msgpack.Decoder(Cursor).decode
        heads = (
            "SELECT source, generation, root, if(first_seen > ?, cursor, NULL) "
            f"FROM internal.versions WHERE NOT outgrown AND {chosen}"
        )
        for source, generation, root, cursor in query(heads, [trusted_after]):
            self._heads[source][Version(generation, root)] = decode(cursor) if cursor and source not in holed else None

    @cached_property
    def settings(self) -> dict[tuple[str, str], str]:
        """What the user said about how to read each run's files, by run id and name."""
        names = ("direction", "read_options", "encoding", "objectives", "tags")
        rows = self._query(f"SELECT run_id, {', '.join(names)} FROM internal.run_configs", [])
        return {(row[0], name): value for row in rows for name, value in zip(names, row[1:], strict=True) if value}

    def include(self, sources: Iterable[int]) -> None:
        """Know about these too: the runs within a file show only when it is read."""
        if self._only is not None and (missing := set(sources) - self._only):
            self._read(sorted(missing))
            self._only |= missing

    def expect(self, sources: Iterable[int]) -> None:
        """Name the sources that will be loaded next, in order, so that one query can serve hundreds of them."""
        self._expected = dict.fromkeys(source for source in sources if source in self._heads)
        self._fetched.clear()

    def release(self, source: int) -> None:
        """To be called after each pass over a source: what was fetched about it is out of date."""
        self._expected.pop(source, None)
        self._windows.clear()
        for fetched in self._fetched.values():
            fetched.pop(source, None)

    def extent(self, source: int) -> int:
        """No version of the source has a stored line at this ordinal or beyond."""
        return self._extents.get(source, 0)

    def heads(self, source: int) -> dict[Version, Cursor | None]:
        """How far each version of the source has been read."""
        return self._heads.get(source, {})

    def note(self, event: LinesRead) -> None:
        self._extents[event.source] = max(self.extent(event.source), event.ordinal + len(event.lines))
        if event.checked:
            self.manners[event.source] = Manner(
                event.reading, event.traits, event.experiment, event.setting, event.context
            )
        heads = self._heads[event.source]
        heads.pop(Version(event.generation, 0), None)
        version = Version(event.generation, event.root)
        known = heads.get(version)
        if known is None or known.size <= event.cursor.size:
            heads[version] = event.cursor

    def lines(self, source: int, first: int, count: int) -> list[StoredLine]:
        rows = self._between(_LINES, source, first, count)
        return [StoredLine(row[1], row[2], Version(row[3], row[4]), row[5], row[6]) for row in rows]

    def rows(self, source: int, first: int, count: int) -> dict[int, tuple[Any, ...]]:
        """What was made of those lines, by chain: the columns of `_ROWS` from `position` on."""
        return {row[2]: row[3:] for row in self._between(_ROWS, source, first, count)}

    def _between(self, select: str, source: int, first: int, count: int) -> list[tuple[Any, ...]]:
        """A pass over a large file asks for many lines at once, as each query first publishes what it has written."""
        if source in self._expected and self.extent(source) <= _AHEAD_LINES // 10:
            return [row for row in self._fetch(select, source) if first <= row[1] < first + count]
        held, span, by_ordinal = self._windows.get(select, (None, range(0), {}))
        if held != source or first not in span or first + count > span.stop:
            span, by_ordinal = range(first, first + max(count, _AHEAD_LINES // 4)), {}
            query = f"{select} WHERE source = ? AND ordinal >= ? AND ordinal < ?"
            for row in self._query(query, [source, span.start, span.stop]):
                by_ordinal.setdefault(row[1], []).append(row)
            self._windows[select] = source, span, by_ordinal
        return [row for ordinal in range(first, first + count) for row in by_ordinal.get(ordinal, ())]

    def has_result(self, source: int, ordinal: int, step: int | None, action: bytes, reward: float | None) -> bool:
        """Whether a stored line in that place has this step and action, and this reward but for rounding."""
        stored = [row[4] for row in self._between(_RESULTS, source, ordinal, 1) if row[2:4] == (step, action)]
        return any(isclose(other or 0.0, reward or 0.0, rel_tol=1e-8) for other in stored)

    def rollouts(self, source: Source) -> dict[str, tuple[str, int]]:
        """The hash and the time of each rollout that the file has given, by key."""
        rows = self._query(_ROLLOUTS, [source.run_id, printable(source.path), source.id])
        return {key: (digest, time_ns) for key, digest, time_ns in rows}

    def annotations(self, source: int) -> list[AnnotatedRow]:
        """Those of the lines that have not been superseded."""
        rows = []
        for _, generation, whole, step, action, reward, observation, *facts in self._fetch(_ANNOTATIONS, source):
            result = (action, repr(reward), (observation or "").encode())
            rows.append(AnnotatedRow(generation, whole, step, result, _event(RowAnnotated, facts)))
        return rows

    def descriptions(self, source: int) -> dict[Version, SourceDescribed]:
        events = [_event(SourceDescribed, row[1:]) for row in self._fetch(_DESCRIPTIONS, source)]
        return {Version(event.generation, event.root): event for event in events}

    def _fetch(self, select: str, source: int) -> list[tuple[Any, ...]]:
        """The rows of `select` for one source. Those of the sources expected next come along, and are kept."""
        if source not in self._fetched[select]:
            fetched: dict[int, list[tuple[Any, ...]]] = {source: []}
            room = _AHEAD_LINES
            for other in islice(self._expected, _AHEAD_SOURCES):
                if self.extent(other) <= room:
                    fetched[other] = []
                    room -= self.extent(other)
            for row in self._query(f"{select} WHERE source IN ({', '.join(map(str, fetched))})", []):
                fetched[row[0]].append(row)
            self._fetched[select] = fetched
        return self._fetched[select][source]


def _event(kind: type[_E], row: Sequence[Any]) -> _E:
    return kind(**dict(zip(kind.__struct_fields__, row, strict=True)))
