"""Ingested lines as Arrow tables. A line that is already stored is dropped, in whatever order events arrive.

Lines beyond everything stored for their file, which is nearly all of them, are inserted without a search.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from trajstore.events import LinesRead
from trajstore.projection import columns
from trajstore.projection.database import among
from trajstore.projection.draft import Draft
from trajstore.projection.resolve.rules import LINE_TYPES


class _Read(NamedTuple):
    time_ns: int
    source: int
    run_id: str
    run: str
    path: str
    format: str
    started_at: int | None
    generation: int
    root: int
    kind: str
    parent: int | None
    ordinal: int
    extent: int
    row_count: int
    size: int
    cursor: bytes
    traits: str | None
    experiment: str | None
    setting: str | None
    reading: int
    checked: bool
    context: str | None


_copied = attrgetter(*_Read._fields[: _Read._fields.index("extent")])


def divide(draft: Draft, events: Sequence[LinesRead]) -> tuple[list[LinesRead], list[LinesRead], set[int]]:
    """The events whose lines are certainly new, those whose lines may be stored, and the sources that have lines."""
    chosen = f"source IN {among({event.source for event in events})}"
    query = f"SELECT source, max(extent) FROM {draft.everywhere('reads')} WHERE {chosen} GROUP BY source"
    extents = dict(draft.connection.execute(query).fetchall()) if events else {}
    known = {source for source, extent in extents.items() if extent}
    fresh: list[LinesRead] = []
    overlapping: list[LinesRead] = []
    for event in events:
        if event.lines:
            extent = extents.get(event.source, 0)
            (fresh if event.ordinal >= extent else overlapping).append(event)
            extents[event.source] = max(extent, event.ordinal + len(event.lines))
    return fresh, overlapping, known


def not_stored(draft: Draft, events: Sequence[LinesRead]) -> tuple[str, int]:
    """A query for the lines of these events, which are `incoming`, that are not stored yet; and their number."""
    query = Path(__file__).with_name("new_lines.sql").read_text(encoding="utf-8")
    query = query.format(
        lines=draft.everywhere("records", "source, generation, ordinal, chain, tail"),
        sources=among({event.source for event in events}),
        first=min(event.ordinal for event in events),
        last=max(event.ordinal + len(event.lines) for event in events),
    )
    ((count,),) = draft.connection.execute(f"CREATE OR REPLACE TEMP TABLE new_lines AS {query}").fetchall()
    return "FROM new_lines", count


def samples(events: Sequence[LinesRead]) -> Counter[str] | None:
    """If the parser has told: some of the actions, each with the number of lines that it stands for.

    Each is after an equals sign, which makes it a shape for `resolve.fields`.
    """
    found = Counter[str]()
    for rows in (event.rows for event in events):
        if rows.alike:
            actions = rows.action.split(b"\n", max(rows.alike) + 1)
            for index, count in rows.alike.items():
                found[f"={actions[index].decode()}"] += count
        elif len(rows.bad) < len(rows.step):
            return None
    return found


def read_of(event: LinesRead) -> _Read:
    return _Read._make(
        (
            *_copied(event),
            event.ordinal + len(event.lines),
            event.position + len(event.lines) - len(event.rows.bad),
            event.cursor.size,
            msgspec.msgpack.encode(event.cursor),
            event.traits,
            event.experiment,
            event.setting,
            event.reading,
            event.checked,
            event.context,
        )
    )


def table(events: Sequence[LinesRead]) -> Any:
    """One table for all events, with few Arrow calls: thousands of small files must cost little more than one big."""
    numbers: dict[str, list[bytes]] = defaultdict(list)
    sparse: dict[str, dict[int, Any]] = {name: {} for name in ("tail", "exact", "reason", "text")}
    whole, contested, has_sidecars = bytearray(), bytearray(), bytearray()
    for event in events:
        start, count, rows = len(whole), len(event.lines), event.rows
        for name in ("source", "generation", "root", "reading"):
            numbers[name].append(columns.packed([getattr(event, name)]) * count)
        ordinals = positions = columns.packed(range(event.ordinal, event.ordinal + count))
        if rows.bad or event.position != event.ordinal:
            good = (index not in rows.bad for index in range(count - 1))
            positions = columns.packed(list(accumulate(good, initial=event.position)))
        numbers["ordinal"].append(ordinals)
        numbers["position"].append(positions)
        numbers["line"].append(columns.packed(event.lines))
        numbers["chain"].append(event.chains)
        whole += b"\1" * (count - 1) + bytes([event.whole])
        contested += b"\1" * count if rows.facts else bytes(count - 1) + bytes([event.tail is not None])
        has_sidecars += bytes([event.has_sidecars]) * count
        if event.tail is not None:
            sparse["tail"][start + count - 1] = event.tail
        for index, data in rows.exact.items():
            sparse["exact"][start + index] = data
        for index, (reason, text) in rows.bad.items():
            sparse["reason"][start + index], sparse["text"][start + index] = reason, text

    total, types = len(whole), LINE_TYPES

    def joined(name: str, filler: bytes) -> bytes:
        parts = [getattr(event.rows, name) for event in events]
        if not any(parts):
            return b""
        return b"".join(part or filler * len(event.lines) for part, event in zip(parts, events, strict=True))

    arrays = {
        **{name: columns.integers(b"".join(parts)) for name, parts in numbers.items()},
        **{name: columns.sparse(values, total, types[name]) for name, values in sparse.items()},
        **{
            name: columns.text_lines(joined(name, b"\n"), total)
            for name in ("action", "observation", "env_params", "extra", "facts")
        },
        **{name: columns.blobs(joined(name, bytes(16)), total) for name in ("action_digest", "env_digest")},
        "step": columns.numbers([event.rows.step for event in events], "BIGINT"),
        "reward": columns.numbers([event.rows.reward for event in events], "DOUBLE"),
        "whole": columns.flags(whole),
        "contested": columns.flags(contested),
        "has_sidecars": columns.flags(has_sidecars),
    }
    return pa.Table.from_arrays([arrays[name] for name in types], schema=columns.schema(types))
