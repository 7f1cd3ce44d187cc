"""The buffer as a state machine, with no clock, disk or network of its own.

Each command creates events, applies them with `apply` and returns them for the caller to log. Items are kept in memory
only while they are in the buffer. An item that is retracted, or is a row of another trainer's job, stays pending but is
withheld: it joins no group.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from trajstore.events import BatchMarked, BufferStarted, Event, GroupMoved, ItemRetracted, Retracted, RolloutWritten
from trajstore.ingest.formats.safactory import rows
from trajstore.rollouts import groups, requests
from trajstore.rollouts.groups import Group
from trajstore.rollouts.recent import RecentIds
from trajstore.rollouts.retractions import Retractions
from trajstore.rollouts.settings import Settings

_Shelf = dict[str, dict[str, RolloutWritten]]  # Items by instance, then by key.


@dataclass
class Batch:
    id: str
    groups: list[Group] = field(default_factory=list)

    @property
    def items(self) -> Iterator[RolloutWritten]:
        return (item for group in self.groups for item in group)


class Buffer:
    """The items and batches of one run. `clock` must return nanoseconds that increase with every call."""

    def __init__(self, run_id: str, settings: Settings, clock: Callable[[], int]) -> None:
        self.run_id = run_id
        self.settings = settings
        self.group_size: int | None = None
        self.version: int | None = None
        self.job: str | None = None
        self.retracted = Retractions()
        self.items: dict[str, RolloutWritten] = {}  # All that are pending, whether waiting or withheld.
        self.unacknowledged: Batch | None = None
        self.last_acknowledged: str | None = None
        self.recent = RecentIds(settings.batch_groups)
        self._clock = clock
        self._waiting: _Shelf = {}  # In order of arrival.
        self._withheld: _Shelf = {}
        self._touched: dict[str, int] = {}

    @property
    def withheld(self) -> int:
        return sum(map(len, self._withheld.values()))

    @property
    def pending(self) -> int:
        """How many items are waiting to be served."""
        return len(self.items) - self.withheld

    def apply(self, event: Event) -> None:
        if isinstance(event, RolloutWritten):
            self._add(event)
            if self._may_serve(event):
                self.note_version(event.weight_version)
        elif isinstance(event, GroupMoved):
            group = [self._remove(key) for key in event.keys.split(",")]
            if event.state != "dropped":
                self.recent.add(event.batch, [group[0].instance or ""])
            if event.state == "unacknowledged":
                self.unacknowledged = self.unacknowledged or Batch(event.batch)
                self.unacknowledged.groups.append(group)
        elif isinstance(event, BatchMarked):
            if self.unacknowledged is not None and self.unacknowledged.id == event.batch:
                batch, self.unacknowledged = self.unacknowledged, None
                if event.mark == "requeued":
                    self.restore(batch.items)
            if event.mark == "requeued":
                self.recent.forget(event.batch)
            else:
                self.last_acknowledged = event.batch
        elif isinstance(event, BufferStarted):
            self.group_size = event.group_size
            if event.request is not None:
                self.recent.clear()
                self.version = None  # A trainer that resumes from a checkpoint counts versions anew.
                self._serve_job(requests.job_of(event.request))

    def retract(self, events: Iterable[ItemRetracted | Retracted]) -> None:
        """Take note of retractions and of their undoing."""
        whole_run, keys = self.retracted.whole_run, set()
        for event in events:
            self.retracted.apply(event)
            if isinstance(event, ItemRetracted) and event.key in self.items:
                keys.add(event.key)
        self._reconsider(keys if whole_run == self.retracted.whole_run else list(self.items))

    def _serve_job(self, job: str | None) -> None:
        if job != self.job:
            self.job = job
            self._reconsider(list(self.items))

    def _reconsider(self, keys: Iterable[str]) -> None:
        """Withhold or release those of these items for which the answer has changed."""
        items = (self.items[key] for key in keys)
        self.restore([self._remove(item.key) for item in items if self._may_serve(item) != self._is_waiting(item)])

    def _is_waiting(self, item: RolloutWritten) -> bool:
        return item.key in self._waiting.get(item.instance or "", ())

    def _may_serve(self, item: RolloutWritten) -> bool:
        return item.key not in self.retracted and self._is_of_job(item)

    def _is_of_job(self, item: RolloutWritten) -> bool:
        """Only the rows of a database belong to jobs."""
        return self.job is None or item.digest is None or rows.job_of(item.item) == self.job

    def may_serve(self, batch: Batch) -> bool:
        return all(map(self._may_serve, batch.items))

    def restore(self, items: Iterable[RolloutWritten]) -> None:
        """Put back items that the log says are pending, ahead of newer ones, so that groups form as before.

        The current version stays, because the items may predate the trainer's return to a checkpoint.
        """
        instances = set()
        for item in items:
            if item.key not in self.items:
                self._add(item)
                instances.add(item.instance or "")
        for instance in instances & self._waiting.keys():
            self._waiting[instance] = dict(sorted(self._waiting[instance].items(), key=lambda pair: pair[1].time_ns))

    def note_version(self, version: int | None) -> None:
        if version is not None and (self.version is None or version > self.version):
            self.version = version

    def note_versions_since(self, time_ns: int) -> None:
        for items in self._waiting.values():
            for item in items.values():
                self.note_version(item.weight_version if item.time_ns > time_ns else None)

    def _add(self, item: RolloutWritten) -> None:
        if item.key in self.items:
            self._remove(item.key)
        if item.trainable and item.instance is not None:
            self.items[item.key] = item
            shelf = self._waiting if self._may_serve(item) else self._withheld
            shelf.setdefault(item.instance, {})[item.key] = item
            if shelf is self._waiting:
                self._touched[item.instance] = self._clock()

    def _remove(self, key: str) -> RolloutWritten:
        item = self.items.pop(key)
        instance = item.instance or ""
        shelf = self._waiting if self._is_waiting(item) else self._withheld
        del shelf[instance][key]
        if not shelf[instance]:
            del shelf[instance]
            if shelf is self._waiting:
                del self._touched[instance]
        return item

    def _retracted_of(self, instance: str) -> Group:
        """The pending items of this group that are withheld because they are retracted."""
        withheld = self._withheld.get(instance, {}).values()
        return [item for item in withheld if item.key in self.retracted and self._is_of_job(item)]

    def _all_of(self, instance: str) -> Group:
        return [*self._waiting.get(instance, {}).values(), *self._retracted_of(instance)]

    def start(self, group_size: int | None, request: str | None, *, restart: bool = False) -> list[Event]:
        """Record the start of a server or, if `request` is given, of a trainer. The rows of other jobs always stay."""
        events: list[Event] = []
        size = group_size or self.group_size
        if request is not None:
            self._serve_job(requests.job_of(request))
        if restart or self.group_size not in (None, size):
            if self.unacknowledged is not None:
                events += self.mark(self.unacknowledged.id, "requeued")
            old = list(filter(None, map(self._all_of, self._waiting | self._withheld)))
            events += self._move(old, "dropped", "restart" if restart else "group size changed")
        settings = self.settings.recorded()
        started = BufferStarted(
            time_ns=self._clock(), run_id=self.run_id, group_size=size, settings=settings, request=request
        )
        self.apply(started)
        return [*events, started]

    def mark(self, batch: str, mark: str) -> list[Event]:
        event = BatchMarked(time_ns=self._clock(), run_id=self.run_id, batch=batch, mark=mark)
        self.apply(event)
        return [event]

    def take(self, max_groups: int | None) -> tuple[list[Event], Batch | None]:
        """The next batch, if there is one. Groups that fail a filter are dropped on the way."""
        events: list[Event] = []
        if self.unacknowledged is not None:
            if self.may_serve(self.unacknowledged):
                return [], self.unacknowledged
            # Not before this poll: a trainer that got the batch before the retraction must be able to acknowledge it.
            events += self.mark(self.unacknowledged.id, "requeued")
        least, most = self._reply_size(max_groups)
        self.recent.release(self._waiting)
        ready: list[Group] = []
        drops = _new_id()
        for instance in list(self._waiting):
            while (group := self._next_group(instance)) and (reason := self._drop_reason(group)):
                events += self._move([group], "dropped", reason, drops)
            if group and instance not in self.recent:
                ready.append(group)
        if len(ready) < least:
            return events, None
        ready.sort(key=lambda group: max(item.time_ns for item in group))
        batch = Batch(_new_id(), ready[:most])
        events += self._move(batch.groups, "unacknowledged" if self.settings.ack else "served", None, batch.id)
        return events, batch

    def expire(self) -> list[Event]:
        """Drop incomplete groups that have had no new item for too long."""
        if self.settings.expire_after <= 0 or self.group_size is None:
            return []
        limit = self._clock() - self.settings.expire_after * 1e9
        old = [name for name, touched in self._touched.items() if touched < limit and not self._next_group(name)]
        by_reason: dict[str, list[Group]] = {}
        for name in old:
            by_reason.setdefault("retracted" if self._retracted_of(name) else "expired", []).append(self._all_of(name))
        return [event for reason, idle in by_reason.items() for event in self._move(idle, "dropped", reason)]

    def why_nothing(self) -> str:
        if self.group_size is None:
            return "the group size is unknown until /start_rollout is called"
        if self.retracted.whole_run:
            return "the run is retracted; `trajstore retract --undo` restores it"
        held = sum(name in self.recent and bool(self._next_group(name)) for name in self._waiting)
        note = f"; {held} complete groups wait because their ids were served in this rollout" if held else ""
        if withheld := self.withheld:
            note += f"; {withheld} more are retracted{' or of other jobs' * (self.job is not None)}"
        return f"nothing is ready; {self.pending} items are pending{note}"

    def _reply_size(self, max_groups: int | None) -> tuple[int, int | None]:
        settings = self.settings
        if settings.batch_groups is None or not (settings.whole_batches or settings.ack):
            return 1, max_groups
        # slime asserts that it got more items than the number of groups it needs, so groups of one item need one extra
        # group.
        extra = self.group_size == 1 and not settings.ack and max_groups is None
        size = min(settings.batch_groups + extra, max_groups or settings.batch_groups + extra)
        return size, size

    def _next_group(self, instance: str) -> Group:
        items, size = self._waiting.get(instance, {}).values(), self.group_size
        if size is None or len(items) < size:
            return []
        if self.settings.sessions:
            return groups.of_sessions(items, size, self._retracted_of(instance))
        return groups.of_items(items, size)

    def _drop_reason(self, group: Group) -> str | None:
        if self.settings.dapo:
            sessions = self.settings.sessions
            rewards = list(groups.terminal_rewards(group).values()) if sessions else [item.reward for item in group]
            if all(reward == rewards[0] for reward in rewards):
                return "equal rewards"
        if self.settings.off_by_n is not None and self.version is not None:
            oldest = self.version - self.settings.off_by_n
            if any(item.weight_version is not None and item.weight_version < oldest for item in group):
                return "stale"
        return None

    def _move(self, leaving: list[Group], state: str, reason: str | None, batch: str | None = None) -> list[Event]:
        batch = batch or _new_id()
        events: list[Event] = [
            GroupMoved(
                time_ns=self._clock(),
                run_id=self.run_id,
                batch=batch,
                state=state,
                keys=",".join(item.key for item in group),
                reason=reason,
                version=self.version,
            )
            for group in leaving
        ]
        for event in events:
            self.apply(event)
        return events


def _new_id() -> str:
    return secrets.token_hex(8)
