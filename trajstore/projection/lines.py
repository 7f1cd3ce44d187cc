"""Projecting ingested lines. A line that is already stored is dropped, in whatever order events arrive.

Lines beyond everything stored for their file, which is nearly all of them, are inserted without a search.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from trajstore.events import LinesRead
from trajstore.projection import columns, migrations
from trajstore.projection.slots import Draft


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


_copied = attrgetter(*_Read._fields[: _Read._fields.index("extent")])


def project_lines(draft: Draft, events: Sequence[LinesRead]) -> None:
    sources = ", ".join(map(str, {event.source for event in events}))
    query = f"SELECT source, max(extent) FROM {draft.everywhere('reads')} WHERE source IN ({sources}) GROUP BY source"
    extents = dict(draft.connection.execute(query).fetchall())
    fresh: list[LinesRead] = []
    overlapping: list[LinesRead] = []
    for event in events:
        if event.lines:
            extent = extents.get(event.source, 0)
            (fresh if event.ordinal >= extent else overlapping).append(event)
            extents[event.source] = max(extent, event.ordinal + len(event.lines))
    if fresh:
        with columns.incoming(draft.connection, _table(fresh)):
            draft.connection.execute("INSERT INTO lines FROM incoming")
    if overlapping:
        with columns.incoming(draft.connection, _table(overlapping)):
            draft.connection.execute(
                Path(__file__)
                .with_name("insert_new_lines.sql")
                .read_text(encoding="utf-8")
                .format(
                    lines=draft.everywhere("lines"),
                    sources=", ".join(map(str, {event.source for event in overlapping})),
                    first=min(event.ordinal for event in overlapping),
                    last=max(event.ordinal + len(event.lines) for event in overlapping),
                )
            )
    draft.insert("reads", [_read(event) for event in events])
    draft.row_count += sum(len(event.lines) for event in events)


def _read(event: LinesRead) -> _Read:
    return _Read._make(
        (
            *_copied(event),
            event.ordinal + len(event.lines),
            event.position + len(event.lines) - len(event.rows.bad),
            event.cursor.size,
            msgspec.msgpack.encode(event.cursor),
            event.traits,
        )
    )


def _table(events: Sequence[LinesRead]) -> Any:
    """One table for all events, with few Arrow calls: thousands of small files must cost little more than one big."""
    numbers: dict[str, list[bytes]] = defaultdict(list)
    sparse: dict[str, dict[int, Any]] = {name: {} for name in ("tail", "exact", "reason", "text")}
    steps: list[int | None] = []
    rewards: list[float | None] = []
    whole, contested, has_sidecars = bytearray(), bytearray(), bytearray()
    for event in events:
        start, count, rows = len(steps), len(event.lines), event.rows
        for name in ("source", "generation", "root"):
            numbers[name].append(columns.packed([getattr(event, name)]) * count)
        ordinals = positions = columns.packed(range(event.ordinal, event.ordinal + count))
        if rows.bad or event.position != event.ordinal:
            good = (index not in rows.bad for index in range(count - 1))
            positions = columns.packed(list(accumulate(good, initial=event.position)))
        numbers["ordinal"].append(ordinals)
        numbers["position"].append(positions)
        numbers["line"].append(columns.packed(event.lines))
        numbers["chain"].append(event.chains)
        steps += rows.step
        rewards += rows.reward
        whole += b"\1" * (count - 1) + bytes([event.whole])
        contested += b"\1" * count if rows.facts else bytes(count - 1) + bytes([event.tail is not None])
        has_sidecars += bytes([event.has_sidecars]) * count
        if event.tail is not None:
            sparse["tail"][start + count - 1] = event.tail
        for index, data in rows.exact.items():
            sparse["exact"][start + index] = data
        for index, (reason, text) in rows.bad.items():
            sparse["reason"][start + index], sparse["text"][start + index] = reason, text

    total, types = len(steps), migrations.tables()["lines"]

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
        "step": columns.column(steps, "BIGINT"),
        "reward": columns.column(rewards, "DOUBLE"),
        "whole": columns.flags(whole),
        "contested": columns.flags(contested),
        "has_sidecars": columns.flags(has_sidecars),
    }
    return pa.Table.from_arrays([arrays[name] for name in types], schema=columns.schema(types))
