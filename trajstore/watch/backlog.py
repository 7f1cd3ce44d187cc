"""The trajectory files that wait to be loaded, or to be tried again."""

from __future__ import annotations

import heapq
import time
from dataclasses import dataclass, field
from itertools import chain, islice
from math import inf

from trajstore.ingest.summary import IngestSummary, Notice

_PATIENCE_S = 2.0  # A file that cannot be read is usually just half-written.
_LONGEST_PAUSE_S = 600.0
_SLOW_S = 0.4


@dataclass
class _Trouble:
    since: dict[Notice, float] = field(default_factory=dict)
    reported: set[Notice] = field(default_factory=set)
    unreadable: bool = False
    retry_at: float | None = None


class Backlog:
    """The files that were slow to load get turns of their own. After each, the others may take as long."""

    def __init__(self) -> None:
        self._waiting: dict[str, int] = {}  # In the order of arrival, with the time of the change.
        self._troubles: dict[str, _Trouble] = {}
        self._slow: set[str] = set()
        self._owed_s = 0.0  # To the quick files, from their next turn on.
        self._slow_at = 0.0

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def unreadable(self) -> int:
        return sum(trouble.unreadable for trouble in self._troubles.values())

    def add(self, changed: dict[str, int]) -> None:
        """Take these in, and those whose next try is due."""
        now = time.monotonic()
        for path, trouble in self._troubles.items():
            if trouble.retry_at is not None and trouble.retry_at <= now:
                self._waiting.setdefault(path, 0)
        self._waiting |= changed

    def first(self, count: int) -> list[str]:
        """The latest changed and the longest waiting by turns, so that neither live runs nor old ones starve."""
        slow = [path for path in self._waiting if path in self._slow] if self._slow else []
        if slow and (time.monotonic() >= self._slow_at or len(slow) == len(self._waiting)):
            return slow[:count]
        self._slow_at = min(self._slow_at, time.monotonic() + self._owed_s)
        quick = {path: at for path, at in self._waiting.items() if path not in self._slow} if slow else self._waiting
        latest = heapq.nlargest(count, quick, key=quick.__getitem__)
        return list(islice(dict.fromkeys(chain.from_iterable(zip(latest, quick, strict=False))), count))

    def all(self) -> list[str]:
        """The quick files, then the slow ones, each with the latest changed first."""
        return sorted(self._waiting, key=lambda path: (path in self._slow, -self._waiting[path]))

    def drop(self, path: str) -> None:
        self._slow.discard(path)
        del self._waiting[path]
        self._troubles.pop(path, None)

    def done(self, path: str, summary: IngestSummary, seconds: float = 0) -> list[Notice]:
        """Note how loading went, and its duration. Returns what to warn of: each trouble once, when it has lasted."""
        now, notices = time.monotonic(), summary.problems + summary.warnings
        trouble = self._troubles.get(path) or _Trouble()
        self.drop(path)
        if seconds > _SLOW_S:
            self._slow.add(path)
            self._owed_s, self._slow_at = seconds + (self._owed_s if self._slow_at == inf else 0), inf
        if not notices:
            return []
        self._troubles[path] = trouble
        trouble.since = {notice: trouble.since.get(notice, now) for notice in notices}
        lasting = {notice for notice, since in trouble.since.items() if now - since >= _PATIENCE_S}
        unreported, trouble.reported = lasting - trouble.reported, lasting
        trouble.unreadable = not lasting.isdisjoint(summary.problems)
        pause = min(max(now - max(trouble.since.values()), _PATIENCE_S), _LONGEST_PAUSE_S)
        trouble.retry_at = now + pause if summary.problems or len(lasting) < len(trouble.since) else None
        return sorted(unreported)
