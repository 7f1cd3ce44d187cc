"""A reader's place in the log: how far each segment was read, and which frames of each writer were seen.

Seen frames are kept as ranges, not as a high-water mark, because merged and compacted logs deliver a writer's
frames in any order and more than once.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

import msgspec

from trajstore.log.segment import Damage

Entry = tuple[str, bytes]

_ARRAY = b"\xdd"  # MessagePack's mark for an array with a 32-bit length.
_decode_states = msgspec.msgpack.Decoder(list[tuple[Any, ...]]).decode


class Position:
    def __init__(self) -> None:
        self.offsets: dict[str, int] = {}
        self.finished: set[str] = set()
        self.damage: dict[Damage, int] = {}  # Each damaged place, with the time it was first noticed.
        # Per writer, the seen sequence numbers as sorted half-open ranges: start, end, start, end, ...
        self._seen: dict[str, tuple[int, ...]] = {}
        self._changed: set[tuple[str, str]] = set()

    def advance(self, segment: str, offset: int, *, finished: bool) -> None:
        self.offsets[segment] = offset
        if finished:
            self.finished.add(segment)
        self._changed.add(("segment", segment))

    def has_frame(self, writer: bytes, sequence: int) -> bool:
        return bisect_right(self._seen.get(writer.hex(), ()), sequence) % 2 == 1

    def add_frame(self, writer: bytes, sequence: int) -> bool:
        """Note a frame as seen. False if it had been seen before."""
        name = writer.hex()
        bounds = self._seen.get(name, ())
        if bisect_right(bounds, sequence) % 2:
            return False
        low, high = bisect_left(bounds, sequence), bisect_right(bounds, sequence + 1)
        between = (sequence,) * (low % 2 == 0) + (sequence + 1,) * (high % 2 == 0)
        self._seen[name] = bounds[:low] + between + bounds[high:]
        self._changed.add(("writer", name))
        return True

    def add_damage(self, damage: Damage, noticed_at: int) -> None:
        self.damage.setdefault(damage, noticed_at)
        self._changed.add(("damage", ""))

    def gaps(self) -> list[tuple[str, int, int]]:
        """The writer and the first and last sequence number of each range of missing frames before a seen frame."""
        return [
            (writer, start, end - 1)
            for writer, bounds in self._seen.items()
            for start, end in zip([0, *bounds[1::2]], bounds[::2], strict=False)
            if start < end
        ]

    def lacks(self, other: Position) -> list[str]:
        """The ids of the writers that have a frame which `other` has seen and this position has not."""

        def covered(bounds: tuple[int, ...], start: int, end: int) -> bool:
            index = bisect_right(bounds, start)
            return index % 2 == 1 and end <= bounds[index]

        return [
            writer
            for writer, bounds in other._seen.items()
            if not all(
                covered(self._seen.get(writer, ()), start, end)
                for start, end in zip(bounds[::2], bounds[1::2], strict=True)
            )
        ]

    @property
    def moved(self) -> bool:
        return bool(self._changed)

    def take_changes(self) -> list[Entry]:
        """What changed since the last call, in the form that `restore` takes."""
        changes: list[Entry] = []
        for kind, name in self._changed:
            state: object
            if kind == "segment":
                state = (self.offsets[name], name in self.finished)
            elif kind == "writer":
                state = self._seen[name]
            else:
                state = list(self.damage.items())
            changes.append((f"{kind}:{name}", msgspec.msgpack.encode(state)))
        self._changed.clear()
        return changes

    def restore(self, entries: Sequence[Entry]) -> None:
        """Apply entries from `take_changes`. Every past writer has two, so for speed they are decoded as one array."""
        array = b"".join([_ARRAY, len(entries).to_bytes(4), *[data for _, data in entries]])
        for entry, state in zip(entries, _decode_states(array), strict=True):
            kind, _, name = entry[0].partition(":")
            if kind == "segment":
                self.offsets[name] = state[0]
                if state[1]:
                    self.finished.add(name)
            elif kind == "writer":
                self._seen[name] = state
            else:
                self.damage = {Damage(*place): noticed_at for place, noticed_at in state}

    def copy(self) -> Position:
        other = Position()
        other.offsets = dict(self.offsets)
        other.finished = set(self.finished)
        other.damage = dict(self.damage)
        other._seen = dict(self._seen)
        return other
