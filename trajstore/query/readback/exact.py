"""The exact values of calls: from the log, a batch at a time, for recorded calls, and from JSON for ingested ones."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from trajstore import values
from trajstore.errors import StorageError
from trajstore.events import Step, StepsRecorded
from trajstore.log.finder import FrameFinder
from trajstore.query.database import Database

CACHE_BYTES = 256 << 20
_STEP_BYTES = 500  # The memory overhead of a decoded step, in addition to its values.
_NONE = values.pack(None)
Field = Literal["action", "observation", "info"]


class Call(NamedTuple):
    """A row of calls.sql."""

    episode: int
    position: int
    step: int
    agent: str | None
    reward: float | None
    terminated: bool
    truncated: bool
    ends: bool
    rejected: bool
    has_action: bool
    has_observation: bool
    batch: int | None
    action: str | None
    observation: str | None
    info: str | None


class ExactValues:
    """Reads the step batches that had been projected when it was created, and caches the most recently used ones."""

    def __init__(self, database: Database) -> None:
        self._addresses: dict[int, str] = dict(database.rows("SELECT batch, address FROM internal.step_batches"))
        self._finder = FrameFinder(database.layout.log)
        self._batches: OrderedDict[int, tuple[dict[tuple[int, int], Step], int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def packed(self, calls: Sequence[Call | None], field: Field) -> list[bytes]:
        """The field of each call as `values.pack` writes it. Each batch is read once, whatever the calls' order."""
        result = [_NONE] * len(calls)
        wanted: dict[int, list[tuple[int, tuple[int, int]]]] = {}
        for index, call in enumerate(calls):
            if call is None:
                continue
            if call.batch is not None:
                wanted.setdefault(call.batch, []).append((index, (call.episode, call.position)))
            elif (text := getattr(call, field)) is not None:
                result[index] = values.pack(values.from_json(text))
        with self._lock:
            for batch in sorted(wanted, key=lambda batch: batch not in self._batches):
                steps = self._steps(batch)
                for index, key in wanted[batch]:
                    result[index] = bytes(getattr(steps[key], field))
        return result

    def _steps(self, batch: int) -> dict[tuple[int, int], Step]:
        if batch not in self._batches:
            event = self._event(batch)
            size = event.size + _STEP_BYTES * event.count
            while self._batches and self._bytes + size > CACHE_BYTES:
                self._bytes -= self._batches.popitem(last=False)[1][1]
            self._batches[batch] = {(step.episode, step.position): step for step in event.decode()}, size
            self._bytes += size
        self._batches.move_to_end(batch)
        return self._batches[batch][0]

    def _event(self, batch: int) -> StepsRecorded:
        for event in self._finder.find(self._addresses[batch]).events():
            if isinstance(event, StepsRecorded) and event.batch == batch:
                return event
        raise StorageError(
            f"frame {self._addresses[batch]} lacks the steps that the tables expect; run `trajstore rebuild`"
        )
