"""Dividing an ingest among processes. Each loads its task into a log segment of its own.

All files of a run go to one task. Loading a task twice adds nothing, so a dead worker's task is simply retried.
"""

from __future__ import annotations

import heapq
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, Protocol

from trajstore.engine import Engine
from trajstore.errors import StorageError
from trajstore.ingest.session import IngestSession
from trajstore.ingest.sources import Source, size_of
from trajstore.ingest.summary import IngestSummary
from trajstore.log.layout import Layout

RETRIES = 3
_TASKS_PER_WORKER = 3
_FILES_PER_TASK = 800  # Progress is shown task by task.
_BYTES_PER_FILE = 20_000  # What opening a file and looking for its sidecars costs, in bytes that could be parsed.


class Task(NamedTuple):
    store: Path
    store_id: str
    sources: list[Source]
    size: int
    is_new: bool  # The store has nothing of these sources, so the worker needs no query.


class Workers(Protocol):
    def count(self) -> int: ...

    def run(self, tasks: list[Task]) -> Iterator[tuple[Task, IngestSummary]]:
        """Call `load_task` on each, somewhere, and yield the results as they come."""


def in_shard(source: Source, index: int, count: int) -> bool:
    """By the run's id, so that array tasks agree even if they list the tree at different times."""
    return int(source.run_id, 16) % count == index % count


def divide(layout: Layout, sizes: Mapping[Source, int], workers: int, *, is_new: bool) -> list[Task]:
    runs: dict[str, list[Source]] = defaultdict(list)
    for source in sizes:
        runs[source.run_id].append(source)
    sized = sorted(((sum(map(sizes.__getitem__, files)), files) for files in runs.values()), key=lambda run: -run[0])
    count = max(workers * _TASKS_PER_WORKER, len(sizes) // _FILES_PER_TASK)
    members: list[list[Source]] = [[] for _ in range(min(len(runs), count))]
    loads = [(0, 0, index) for index in range(len(members))]
    for size, files in sized:
        cost, total, index = loads[0]
        members[index] += files
        heapq.heapreplace(loads, (cost + size + _BYTES_PER_FILE, total + size, index))
    store_id = layout.store_id()
    return [Task(layout.root, store_id, members[index], size, is_new) for _, size, index in sorted(loads, reverse=True)]


def load_sources(
    session: IngestSession, sources: Sequence[Source], progress: Callable[[int], None] | None = None, done: int = 0
) -> IngestSummary:
    """`progress` is told how many bytes are done, counting from `done`."""
    summary = IngestSummary()
    session.expect(sources)
    for source in sources:
        session.load(source, summary, progress and (lambda size, before=done: progress(before + size)))  # type: ignore[misc]
        if progress:
            done += size_of(source)
            progress(done)
    session.flush()
    return summary


def load_task(task: Task) -> IngestSummary:
    """What a worker runs."""
    if Layout(task.store).store_id() != task.store_id or not task.store.is_dir():
        raise StorageError(
            f"the worker on {os.uname().nodename} does not see the store at {task.store}; "
            "the store and the results must be on a filesystem that every node has at the same path"
        )
    with closing(Engine(task.store)) as engine:
        if not task.is_new:
            engine.projection.be_patient()
        with closing(IngestSession(engine, publish=False, only_new=task.is_new)) as session:
            return load_sources(session, task.sources)
