"""A server's writing to the log, and its memory of the items that have left the buffer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trajstore.engine import Engine
from trajstore.events import Event, GroupMoved
from trajstore.log import clock
from trajstore.projection.publisher import Publisher
from trajstore.record.rollouts.key_index import KeyIndex
from trajstore.rollouts import stored
from trajstore.rollouts.commit import GroupCommit
from trajstore.rollouts.ownership import Ownership


class Journal:
    """Use from one event loop only. `writer` is the id under which the last frame was written."""

    def __init__(self, engine: Engine, run_id: str, ownership: Ownership, log: Callable[[str], None]) -> None:
        self._engine = engine
        self._ownership = ownership
        self._log = log
        self.publisher = Publisher(engine.layout.root)
        stored.project_backlog(engine, self.publisher)
        self._last_ns = stored.last_time_ns(engine, run_id)
        self.left = KeyIndex()
        self.commit = GroupCommit(self._append)
        self.writer = b""

    def clock(self) -> int:
        """A strictly increasing timestamp, so that events keep their order even if the system clock steps back."""
        self._last_ns = clock.after(self._last_ns)
        return self._last_ns

    def note_time(self, time_ns: int) -> None:
        """Make later timestamps follow this one, which another clock gave."""
        self._last_ns = max(self._last_ns, time_ns)

    def has_left(self, key: str) -> bool:
        return self.left.get(key) is not None

    async def store(self, events: Sequence[Event]) -> None:
        """Return once these events, and all before them, are on disk."""
        self._note_moves(events)
        self.commit.add(events)
        await self.commit.synced()

    def store_at_start(self, events: Sequence[Event]) -> None:
        """Like `store`, before there is an event loop."""
        self._note_moves(events)
        self._append(events)

    def _append(self, events: Sequence[Event]) -> None:
        def addressed(address: str) -> Sequence[Event]:
            self.writer = bytes.fromhex(address.partition(":")[0])
            return events

        self._engine.writer.append(addressed)
        self.publisher.note()
        self._ownership.check()

    def _note_moves(self, events: Sequence[Event]) -> None:
        moves = [event for event in events if isinstance(event, GroupMoved)]
        self.left.update((key, stored.LEFT) for move in moves for key in move.keys.split(","))
        if reasons := [move.reason for move in moves if move.reason]:
            counts = ", ".join(f"{reasons.count(reason)} {reason}" for reason in sorted(set(reasons)))
            self._log(f"dropped groups: {counts}")

    def close(self) -> None:
        self.publisher.close()
        self.commit.close()
        self.left.close()
