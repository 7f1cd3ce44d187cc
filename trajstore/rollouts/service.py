"""Connects a buffer to its store. Each operation returns only once every event that it depends on is on disk."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from trajstore import identity
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, NotFoundError, StorageError, TrajstoreError
from trajstore.events import Event, GroupMoved, RolloutWritten
from trajstore.ingest.formats.safactory import database as safactory
from trajstore.log import clock
from trajstore.projection.publisher import Publisher
from trajstore.record.rollouts import rollout_items
from trajstore.record.rollouts.key_index import KeyIndex, ScratchError
from trajstore.record.trial_values import label
from trajstore.report.wording import plural
from trajstore.rollouts import feeds, replies, requests, stored
from trajstore.rollouts.buffer import Batch, Buffer
from trajstore.rollouts.commit import GroupCommit
from trajstore.rollouts.generator import Generator
from trajstore.rollouts.ownership import Ownership, ReplacedError, owning
from trajstore.rollouts.settings import Settings

_PAUSE_S = 15.0  # A collecting trainer polls every 3 to 5 s. After a longer silence, it has been training.


@contextlib.contextmanager
def opened(engine: Engine, settings: Settings, log: Callable[[str], None]) -> Iterator[Service]:
    if settings.run is None and settings.database is not None:
        run_id, run = safactory.run_of(settings.database)
    else:
        run = label(settings.run or "rollouts", "the run's name")
        run_id = identity.run_id("rollouts", run)
    with (
        owning(engine, run_id, run) as ownership,
        contextlib.closing(Service(engine, settings, run_id, run, ownership, log)) as service,
    ):
        yield service


class Service:
    """The operations behind the HTTP routes.

    Use from one event loop only. Once `fatal` is set, the server must stop.
    """

    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        run_id: str,
        run: str,
        ownership: Ownership,
        log: Callable[[str], None],
    ) -> None:
        self.run = run
        self.settings = settings
        self.fatal: TrajstoreError | None = None
        self._engine = engine
        self._ownership = ownership
        self._log = log
        self._warned: dict[str, str] = {}
        self._publisher = Publisher(engine.layout.root)
        stored.project_backlog(engine, self._publisher)
        self._last_ns = stored.last_time_ns(engine, run_id)
        self._tail = feeds.Tail(engine, run_id)
        self._left = KeyIndex()
        self._commit = GroupCommit(self._append)
        self._moving = asyncio.Lock()  # Held by whatever takes items out of the buffer or puts them back.
        self._launching = asyncio.Lock()  # Held by a start or a stop. Polls go on while the generator is ending.
        self._last_poll: float | None = None
        self._unservable: str | None = None
        self._database = feeds.Database(engine, settings.database, run_id, self._warn) if settings.database else None
        self._generator = None
        if settings.on_start is not None:
            self._generator = Generator(
                settings.on_start, settings.environment, ownership.file.with_suffix(".generator")
            )
        self.buffer = Buffer(run_id, settings, self._clock)
        self._resume()

    def _resume(self) -> None:
        buffer, engine = self.buffer, self._engine
        given_before, unconfirmed = stored.resume(engine, buffer, self._left)
        if damage := engine.projection.damage():
            self._log(f"warning: the log is damaged, so items may be missing ({damage[0]}); run `trajstore verify`")
        # Keep the group size that the trainer last asked for, unless the server's setting has changed since its last
        # start.
        size = self.settings.group_size if self.settings.group_size != given_before else None
        heartbeat = engine.presence.begin()
        events = [
            heartbeat,
            rollout_items.opening(buffer.run_id, self.run, heartbeat.time_ns, heartbeat.writer),
            *(event for batch in unconfirmed for event in buffer.mark(batch, "requeued")),
            *buffer.start(size, None),
        ]
        self._note_moves(events)
        self._append(events)

    def _clock(self) -> int:
        """A strictly increasing timestamp, so that events keep their order even if the system clock steps back."""
        self._last_ns = clock.after(self._last_ns)
        return self._last_ns

    def _append(self, events: Sequence[Event]) -> None:
        def addressed(address: str) -> Sequence[Event]:
            self._tail.own_writer = bytes.fromhex(address.partition(":")[0])
            return events

        self._engine.writer.append(addressed)
        self._publisher.note()
        self._ownership.check()

    def _note_moves(self, events: Sequence[Event]) -> None:
        moves = [event for event in events if isinstance(event, GroupMoved)]
        self._left.update((key, stored.LEFT) for move in moves for key in move.keys.split(","))
        if reasons := [move.reason for move in moves if move.reason]:
            counts = ", ".join(f"{reasons.count(reason)} {reason}" for reason in sorted(set(reasons)))
            self._log(f"dropped groups: {counts}")

    async def _store(self, events: Sequence[Event]) -> None:
        self._note_moves(events)
        self._commit.add(events)
        await self._commit.synced()

    async def _ensure_healthy(self) -> None:
        """Raise any fatal error, and retry a failed write, so the buffer does not change while the log is behind it."""
        if self.fatal is not None:
            raise self.fatal
        if self._commit.failing:
            await self._commit.synced()

    def failed(self, error: TrajstoreError) -> None:
        if isinstance(error, ReplacedError | ScratchError):
            self.fatal = error
        else:
            self._warn("store", str(error))

    def _warn(self, topic: str, message: str) -> None:
        if self._warned.get(topic) != message:
            self._warned[topic] = message
            self._log(f"warning: {message}")

    async def write(self, text: str) -> bytes:
        await self._ensure_healthy()
        event = rollout_items.written(text, self.buffer.run_id, self._clock())
        if self.settings.sessions and event.session is None:
            raise InvalidValueError("the item lacks extra_info.session_id, which session mode needs")
        is_new = event.key not in self.buffer.items and self._left.get(event.key) is None
        if is_new:
            self.buffer.apply(event)
            self._commit.add([event])
        await self._commit.synced()  # A duplicate waits too, because the first copy may not be on disk yet.
        if not is_new:
            await self._follow_retractions()
        if event.key in self.buffer.retracted:
            return replies.envelope("stored, but it is retracted and will not be served")
        return replies.envelope("stored" if is_new else "this uid is stored already, and counts once", [text])

    async def start(self, request: dict[str, Any], body: bytes) -> bytes:
        buffer = self.buffer
        size, restart, recorded = requests.start(request)
        async with self._launching, self._moving:
            await self._ensure_healthy()
            if self._database is not None:
                self._database.hurry()
            await self._catch_up()
            if size is not None and self.settings.group_size not in (None, size):
                self._log(f"warning: the trainer asks for groups of {size}, not {self.settings.group_size}")
            await self._store(buffer.start(size, recorded, restart=restart))
            outcome = self._launch(body or b"{}")
        job = "" if buffer.job is None else f" of the job {buffer.job!r:.80}"
        self._log(f"a trainer started, with groups of {buffer.group_size}{job}{outcome}")
        self._unservable = None  # Each trainer gets its own warning.
        self._check_database()
        return replies.envelope("started", meta={"group_size": buffer.group_size, "pending": self.pending})

    def _launch(self, request: bytes) -> str:
        """Launch the generator if need be, and return what to say of it in the log."""
        if self._generator is None:
            return ""
        if self._generator.launch(request):
            return "; launched the generator"
        return f"; the generator {'is running' if self._generator.is_running() else 'has done this request'} already"

    async def stop(self) -> bytes:
        """End the generator, so that the next start launches it again. The buffer stays as it is."""
        async with self._launching:
            if self.fatal is not None:
                raise self.fatal
            self._ownership.check()
            stopped = self._generator is not None and await self._generator.stop()
        if stopped:
            self._log("stopped the generator")
        return replies.envelope("stopped" if stopped else "no generator is running")

    def interrupt(self) -> None:
        if self._generator is not None:
            self._generator.interrupt()

    async def take(self, request: dict[str, Any], is_gone: Callable[[], Awaitable[bool]]) -> bytes:
        """`is_gone` says whether the client has hung up, so that it cannot get the reply."""
        most = requests.max_groups(request)
        if self.settings.batch_groups is None and time.monotonic() - (self._last_poll or 1e18) > _PAUSE_S:
            self.buffer.recent.clear()
        try:
            async with self._moving:
                await self._ensure_healthy()
                await self._catch_up()
                self.buffer.note_version(rollout_items.whole_number(request.get("weight_version")))
                while (reply := await self._offer(most, is_gone)) is None:
                    pass
                return reply
        finally:
            self._last_poll = time.monotonic()

    async def _offer(self, most: int | None, is_gone: Callable[[], Awaitable[bool]]) -> bytes | None:
        """The reply to a poll, or None if an item of the batch was retracted while the batch was being stored."""
        events, batch = self.buffer.take(most)
        if batch is None:
            await self._store(events)
            why = "; ".join(filter(None, [self.buffer.why_nothing(), self._unservable]))
            return replies.envelope(why, success=False)
        delivered = False
        try:
            await self._store(events)
            reply = replies.of_batch(batch, sessions=self.settings.sessions)
            if await is_gone():
                return reply
            # This is the last wait before the reply is sent, so a retraction that has returned by then is seen.
            await self._follow_retractions()
            delivered = not any(item.key in self.buffer.retracted for item in batch.items)
            return reply if delivered else None
        finally:
            if not delivered and not self.settings.ack and not isinstance(self.fatal, ScratchError):
                await self._take_back(batch)

    async def _take_back(self, batch: Batch) -> None:
        self._commit.add(self.buffer.mark(batch.id, "requeued"))
        self.buffer.restore(batch.items)
        with contextlib.suppress(StorageError):  # After a failed write, the event stays queued for the next one.
            await self._commit.synced()

    async def acknowledge(self, request: dict[str, Any]) -> bytes:
        batch = request.get("batch_id")
        if type(batch) is not str:
            raise InvalidValueError("batch_id must be the text from meta_info.batch_id")
        async with self._moving:
            await self._ensure_healthy()
            buffer = self.buffer
            if buffer.unacknowledged is not None and buffer.unacknowledged.id == batch:
                await self._store(buffer.mark(batch, "acknowledged"))
            elif batch != buffer.last_acknowledged and self.settings.ack:
                raise NotFoundError(f"the batch {batch[:40]!r} is not the one that awaits acknowledgement")
        return replies.envelope("acknowledged" if self.settings.ack else "this server needs no acknowledgement")

    @property
    def pending(self) -> int:
        """How many items are waiting to be served."""
        return len(self.buffer.items) - self.buffer.withheld

    def health(self) -> dict[str, Any]:
        waiting = self.buffer.unacknowledged
        return {
            "status": "failing" if self.fatal or self._commit.failing else "healthy",
            "aievobox_running": self._generator is not None and self._generator.is_running(),
            "data_manager_initialized": True,
            "run": self.run,
            "group_size": self.buffer.group_size,
            "job": self.buffer.job,
            "pending": self.pending,
            "withheld": self.buffer.withheld,
            "unacknowledged_batch": waiting and waiting.id,
        }

    async def upkeep(self) -> None:
        """To be called every second or so."""
        try:
            async with self._moving:
                self._ownership.check()
                await self._ensure_healthy()
                await self._catch_up()
                await self._store(self.buffer.expire())
            if publication := self._publisher.publish_if_due():
                await asyncio.wrap_future(publication)
                self._warned.pop("store", None)
        except TrajstoreError as error:
            self.failed(error)
        if self._generator is not None and (status := self._generator.take_exit_status()) is not None:
            self._log(f"{'warning: ' * bool(status)}the generator exited with status {status}")

    async def _follow_retractions(self) -> None:
        await self._tail.read()
        if events := self._tail.retractions:
            self._tail.retractions, before = [], self.pending
            self.buffer.retract(events)
            if change := self.pending - before:
                self._log(f"{plural(abs(change), 'pending item')} {'restored' if change > 0 else 'retracted'}")

    async def _catch_up(self) -> None:
        """Apply what other processes have done: retractions, requeued batches, added items and new database rows."""
        await self._follow_retractions()
        while requeues := self._tail.requeues:
            await self._commit.synced()
            items = await asyncio.to_thread(stored.requeued_items, self._engine, requeues[0])
            event = requeues.pop(0)
            self.buffer.restore(items)
            self.buffer.apply(event)
            self._log(f"requeued the batch {event.batch}")
        if added := dict(self._tail.added):
            # The tables know whether an item that was merged in has been served elsewhere.
            self._admit(await asyncio.to_thread(stored.still_pending, self._engine, self.buffer.run_id, added))
            self._tail.added = {key: time_ns for key, time_ns in self._tail.added.items() if added.get(key) != time_ns}
        if self._database is not None:
            await self._database.poll(self._store_rows)
            self._check_database()

    def _check_database(self) -> None:
        """Warn when the database comes to have only rows that cannot be served, and not again while that lasts."""
        if self._database is not None:
            why = self._database.why_unservable(self.buffer.job, sessions=self.settings.sessions)
            if why is not None and self._unservable is None:
                self._log(f"warning: {why}")
            self._unservable = why

    async def _store_rows(self, rows: list[RolloutWritten]) -> None:
        self._admit(rows)
        await self._store(rows)

    def _admit(self, items: list[RolloutWritten]) -> None:
        """Take in items that were not posted. Each replaces an earlier form, unless that has left the buffer."""
        for item in items:
            self._last_ns = max(self._last_ns, item.time_ns)
            held = self.buffer.items.get(item.key)
            if self._left.get(item.key) is None if held is None else held.time_ns < item.time_ns:
                self.buffer.apply(item)

    def close(self) -> None:
        self._publisher.close()
        self._commit.close()
        self._left.close()
        if self._database is not None:
            self._database.close()
