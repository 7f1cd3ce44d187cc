"""The buffer as a state machine, with no clock, disk or network of its own.

Each command creates events, applies them with `apply` and returns them for the caller to log. Items are kept in memory
only while they are in the buffer.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from trajstore.events import BatchMarked, BufferStarted, Event, GroupMoved, RolloutWritten
from trajstore.rollouts.recent import RecentIds
from trajstore.rollouts.settings import Settings

Group = list[RolloutWritten]


@dataclass
class Batch:
    id: str
    groups: list[Group] = field(default_factory=list)


class Buffer:
    """The items and batches of one run. `clock` must return nanoseconds that increase with every call."""

    def __init__(self, run_id: str, settings: Settings, clock: Callable[[], int]) -> None:
        self.run_id = run_id
        self.settings = settings
        self.group_size: int | None = None
        self.version: int | None = None
        self.items: dict[str, RolloutWritten] = {}
        self.unacknowledged: Batch | None = None
        self.last_acknowledged: str | None = None
        self.recent = RecentIds(settings.batch_groups)
        self._clock = clock
        self._waiting: dict[str, dict[str, RolloutWritten]] = {}  # By instance, then by key, in order of arrival.
        self._touched: dict[str, int] = {}

    def apply(self, event: Event) -> None:
        if isinstance(event, RolloutWritten):
            self._add(event)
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
                    self.restore(item for group in batch.groups for item in group)
            if event.mark == "requeued":
                self.recent.forget(event.batch)
            else:
                self.last_acknowledged = event.batch
        elif isinstance(event, BufferStarted):
            self.group_size = event.group_size
            if event.request is not None:
                self.recent.clear()
                self.version = None  # A trainer that resumes from a checkpoint counts versions anew.

    def restore(self, items: Iterable[RolloutWritten]) -> None:
        """Put back items that the log says are pending, ahead of newer ones, so that groups form as before."""
        instances, version = set(), self.version
        for item in items:
            if item.key not in self.items:
                self._add(item)
                instances.add(item.instance or "")
        # Keep the current version: restored items may predate the trainer's return to a checkpoint.
        self.version = version
        for instance in instances & self._waiting.keys():
            self._waiting[instance] = dict(sorted(self._waiting[instance].items(), key=lambda pair: pair[1].time_ns))

    def note_version(self, version: int | None) -> None:
        if version is not None and (self.version is None or version > self.version):
            self.version = version

    def _add(self, item: RolloutWritten) -> None:
        if item.key in self.items:
            self._remove(item.key)
        self.note_version(item.weight_version)
        if item.trainable and item.instance is not None:
            self.items[item.key] = item
            self._waiting.setdefault(item.instance, {})[item.key] = item
            self._touched[item.instance] = self._clock()

    def _remove(self, key: str) -> RolloutWritten:
        item = self.items.pop(key)
        instance = item.instance or ""
        del self._waiting[instance][key]
        if not self._waiting[instance]:
            del self._waiting[instance], self._touched[instance]
        return item

    def start(self, group_size: int | None, request: str | None, *, restart: bool = False) -> list[Event]:
        """Record the start of a server or, if `request` is given, of a trainer."""
        events: list[Event] = []
        size = group_size or self.group_size
        if restart or self.group_size not in (None, size):
            if self.unacknowledged is not None:
                events += self.mark(self.unacknowledged.id, "requeued")
            groups = [list(items.values()) for items in self._waiting.values()]
            events += self._move(groups, "dropped", "restart" if restart else "group size changed")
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
        if self.unacknowledged is not None:
            return [], self.unacknowledged
        least, most = self._reply_size(max_groups)
        self.recent.release(self._waiting)
        events: list[Event] = []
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
        return self._move([list(self._waiting[name].values()) for name in old], "dropped", "expired")

    def why_nothing(self) -> str:
        if self.group_size is None:
            return "the group size is unknown until /start_rollout is called"
        held = sum(name in self.recent and bool(self._next_group(name)) for name in self._waiting)
        note = f"; {held} complete groups wait because their ids were served in this rollout" if held else ""
        return f"nothing is ready; {len(self.items)} items are pending{note}"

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
        if not self.settings.sessions:
            group = list(islice((item for item in items if item.reward is not None), size))
            return group if len(group) == size else []
        completed = dict.fromkeys(item.session for item in items if item.completes and item.reward is not None)
        if len(completed) < size:
            return []
        chosen = set(list(completed)[:size])
        group = [item for item in items if item.session in chosen]
        return sorted(group, key=lambda item: (item.session or "", item.step or 0, item.time_ns))

    def _drop_reason(self, group: Group) -> str | None:
        if self.settings.dapo:
            rewards = list(terminal_rewards(group).values()) if self.settings.sessions else [i.reward for i in group]
            if all(reward == rewards[0] for reward in rewards):
                return "equal rewards"
        if self.settings.off_by_n is not None and self.version is not None:
            oldest = self.version - self.settings.off_by_n
            if any(item.weight_version is not None and item.weight_version < oldest for item in group):
                return "stale"
        return None

    def _move(self, groups: list[Group], state: str, reason: str | None, batch: str | None = None) -> list[Event]:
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
            for group in groups
        ]
        for event in events:
            self.apply(event)
        return events


def terminal_rewards(group: Group) -> dict[str | None, float | None]:
    """By session, the reward of the last item that completes it."""
    return {item.session: item.reward for item in group if item.completes and item.reward is not None}


def _new_id() -> str:
    return secrets.token_hex(8)
