"""Applies to a buffer what other processes do: retractions, requeued batches, added items and a database's rows."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from trajstore.engine import Engine
from trajstore.events import RolloutWritten
from trajstore.rollouts import feeds, stored
from trajstore.rollouts.buffer import Buffer
from trajstore.rollouts.journal import Journal
from trajstore.text.phrases import plural


class Intake:
    """Make it before the buffer is filled from the store, so that no event falls between the two.

    `warn` gets a topic and a message. `unservable` says why no row of the database can be served, while that is so.
    """

    def __init__(
        self,
        engine: Engine,
        buffer: Buffer,
        journal: Journal,
        log: Callable[[str], None],
        warn: Callable[[str, str], None],
    ) -> None:
        self.unservable: str | None = None
        self._engine = engine
        self._buffer = buffer
        self._journal = journal
        self._log = log
        self._tail = feeds.Tail(engine, buffer.run_id, lambda: journal.writer)
        path = buffer.settings.database
        self._database = feeds.Database(engine, path, buffer.run_id, warn) if path else None

    async def follow_retractions(self, *, last_look: bool = False) -> None:
        """Apply the retractions in the log. Calls may overlap with anything.

        A `last_look` blocks the event loop, so that a reply can follow at once. It is for when little is left to read.
        """
        await self._tail.read(in_thread=not last_look)
        if events := self._tail.retractions:
            self._tail.retractions, before = [], self._buffer.pending
            self._buffer.retract(events)
            if change := self._buffer.pending - before:
                self._log(f"{'restored' if change > 0 else 'retracted'} {plural(abs(change), 'pending item')}")

    async def catch_up(self, *, hurry: bool = False) -> None:
        """Nothing else may move items meanwhile. With `hurry`, the database is scanned without the usual pause."""
        await self.follow_retractions()
        while requeues := self._tail.requeues:
            await self._journal.commit.synced()
            items = await asyncio.to_thread(stored.requeued_items, self._engine, requeues[0])
            event = requeues.pop(0)
            self._buffer.restore(items)
            self._buffer.apply(event)
            self._log(f"requeued the batch {event.batch}")
        if added := dict(self._tail.added):
            # The tables know whether an item that was merged in has been served elsewhere.
            self._admit(await asyncio.to_thread(stored.still_pending, self._engine, self._buffer.run_id, added))
            self._tail.added = {key: time_ns for key, time_ns in self._tail.added.items() if added.get(key) != time_ns}
        if self._database is not None:
            if hurry:
                self._database.hurry()
            await self._database.poll(self._store_rows)

    def check_database(self, *, anew: bool = False) -> None:
        """Warn when the database comes to have only rows that cannot be served. Only `anew` repeats the warning."""
        if self._database is not None:
            why = self._database.why_unservable(self._buffer.job, sessions=self._buffer.settings.sessions)
            if why is not None and (anew or self.unservable is None):
                self._log(f"warning: {why}")
            self.unservable = why

    async def _store_rows(self, rows: list[RolloutWritten]) -> None:
        self._admit(rows)
        await self._journal.store(rows)

    def _admit(self, items: list[RolloutWritten]) -> None:
        """Take in items that were not posted. Each replaces an earlier form, unless that has left the buffer."""
        for item in items:
            self._journal.note_time(item.time_ns)
            held = self._buffer.items.get(item.key)
            is_wanted = not self._journal.has_left(item.key) if held is None else held.time_ns < item.time_ns
            if is_wanted:
                self._buffer.apply(item)

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
