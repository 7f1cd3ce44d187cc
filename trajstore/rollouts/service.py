"""Connects a buffer to its store. Each operation returns only once every event that it depends on is on disk."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from trajstore import identity
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, NotFoundError, StorageError, TrajstoreError
from trajstore.ingest.formats.safactory import database as safactory
from trajstore.record.rollouts import rollout_items
from trajstore.record.rollouts.key_index import ScratchError
from trajstore.record.trial_values import label
from trajstore.rollouts import replies, requests, stored
from trajstore.rollouts.buffer import Batch, Buffer
from trajstore.rollouts.generator import Generator
from trajstore.rollouts.intake import Intake
from trajstore.rollouts.journal import Journal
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
        self._journal = Journal(engine, run_id, ownership, log)
        self._commit = self._journal.commit
        self._moving = asyncio.Lock()  # Held by whatever takes items out of the buffer or puts them back.
        self._launching = asyncio.Lock()  # Held by a start or a stop. Polls go on while the generator is ending.
        self._last_poll: float | None = None
        self._generator = None
        if settings.on_start is not None:
            self._generator = Generator(
                settings.on_start, settings.environment, ownership.file.with_suffix(".generator")
            )
        self.buffer = Buffer(run_id, settings, self._journal.clock)
        self._intake = Intake(engine, self.buffer, self._journal, log, self._warn)
        self._resume()

    def _resume(self) -> None:
        buffer, engine = self.buffer, self._engine
        given_before, unconfirmed = stored.resume(engine, buffer, self._journal.left)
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
        self._journal.store_at_start(events)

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
        event = rollout_items.written(text, self.buffer.run_id, self._journal.clock())
        if self.settings.sessions and event.session is None:
            raise InvalidValueError("the item lacks extra_info.session_id, which session mode needs")
        is_new = event.key not in self.buffer.items and not self._journal.has_left(event.key)
        if is_new:
            self.buffer.apply(event)
            self._commit.add([event])
        await self._commit.synced()  # A duplicate waits too, because the first copy may not be on disk yet.
        if not is_new:
            await self._intake.follow_retractions()
        if event.key in self.buffer.retracted:
            return replies.envelope("stored, but it is retracted and will not be served")
        return replies.envelope("stored" if is_new else "this uid is stored already, and counts once", [text])

    async def start(self, request: dict[str, Any], body: bytes) -> bytes:
        buffer = self.buffer
        size, restart, recorded = requests.start(request)
        async with self._launching, self._moving:
            await self._ensure_healthy()
            await self._intake.catch_up(hurry=True)
            if size is not None and self.settings.group_size not in (None, size):
                self._log(f"warning: the trainer asks for groups of {size}, not {self.settings.group_size}")
            await self._journal.store(buffer.start(size, recorded, restart=restart))
            outcome = self._launch(body or b"{}")
        job = "" if buffer.job is None else f" of the job {buffer.job!r:.80}"
        self._log(f"a trainer started, with groups of {buffer.group_size}{job}{outcome}")
        self._intake.check_database(anew=True)
        return replies.envelope("started", meta={"group_size": buffer.group_size, "pending": buffer.pending})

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
            await self._journal.store(events)
            why = "; ".join(filter(None, [self.buffer.why_nothing(), self._intake.unservable]))
            return replies.envelope(why, success=False)
        delivered = False
        try:
            await self._journal.store(events)
            reply = replies.of_batch(batch, sessions=self.settings.sessions)
            if await is_gone():
                return reply
            # This is the last wait before the reply is sent, so a retraction that has returned by then is seen.
            await self._intake.follow_retractions(last_look=True)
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
                await self._journal.store(buffer.mark(batch, "acknowledged"))
            elif batch != buffer.last_acknowledged and self.settings.ack:
                raise NotFoundError(f"the batch {batch[:40]!r} is not the one that awaits acknowledgement")
        return replies.envelope("acknowledged" if self.settings.ack else "this server needs no acknowledgement")

    def health(self) -> dict[str, Any]:
        waiting = self.buffer.unacknowledged
        return {
            "status": "failing" if self.fatal or self._commit.failing else "healthy",
            "aievobox_running": self._generator is not None and self._generator.is_running(),
            "data_manager_initialized": True,
            "run": self.run,
            "group_size": self.buffer.group_size,
            "job": self.buffer.job,
            "pending": self.buffer.pending,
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
                await self._journal.store(self.buffer.expire())
            if publication := self._journal.publisher.publish_if_due():
                await asyncio.wrap_future(publication)
                self._warned.pop("store", None)
        except TrajstoreError as error:
            self.failed(error)
        if self._generator is not None and (status := self._generator.take_exit_status()) is not None:
            self._log(f"{'warning: ' * bool(status)}the generator exited with status {status}")

    async def _catch_up(self) -> None:
        await self._intake.catch_up()
        self._intake.check_database()

    def close(self) -> None:
        self._journal.close()
        self._intake.close()
