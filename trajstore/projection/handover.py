"""Handing what an ingest has written straight to the projector in the same process.

The projector still reads each frame from the log, so nothing counts before it is stored. But it need not decode the
frame, and its lines are already an Arrow table.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from trajstore.events import Event, LinesRead
from trajstore.log.frames import Frame

_MOST_BYTES = 64 << 20  # A projector that is further behind works from the log alone.


class _Handed(NamedTuple):
    events: list[Event]
    size: int
    with_lines: list[LinesRead]
    table: Any


class Handover:
    """One thread offers frames, and another takes them."""

    def __init__(self) -> None:
        self._offered: dict[str, _Handed] = {}
        self._taken: list[_Handed] = []

    def offer(self, events: list[Event], size: int, address: str) -> list[Event]:
        """Keep the events, of about `size` bytes, that are to be the frame `<writer>:<number>`. Returns them."""
        from trajstore.projection import lines

        with_lines = [event for event in events if type(event) is LinesRead and event.lines]
        if with_lines and sum(handed.size for handed in list(self._offered.values())) + size <= _MOST_BYTES:
            self._offered[address] = _Handed(events, size, with_lines, lines.table(with_lines))
        return events

    def events(self, frame: Frame) -> list[Event]:
        handed = self._offered.pop(f"{frame.header.writer.hex()}:{frame.header.sequence}", None)
        if handed is None:
            return frame.events()
        self._taken.append(handed)
        return handed.events

    def table(self, events: Sequence[LinesRead]) -> Any:
        """The table of these events' lines. It reuses those of the frames taken since the last call."""
        import pyarrow as pa

        from trajstore.projection import lines

        taken, self._taken = self._taken, []
        places = {id(event): index for index, event in enumerate(events)}
        parts, done = [], 0
        for handed in taken:
            start = places.get(id(handed.with_lines[0]), -1)
            if start >= done and events[start : (end := start + len(handed.with_lines))] == handed.with_lines:
                parts += [lines.table(events[done:start]), handed.table] if start > done else [handed.table]
                done = end
        return pa.concat_tables([*parts, lines.table(events[done:])] if done < len(events) else parts)

    def clear(self) -> None:
        self._offered, self._taken = {}, []
