"""Using more than one core, through one executor with two tasks: load some files, or parse some lines.

A worker that loads files writes a log segment of its own. Loading a file twice adds nothing, so the files of a worker
that died are simply given out again. Lines that a worker failed to parse are parsed by the ingest itself.
"""

from __future__ import annotations

import contextlib
import gc
import heapq
import os
import signal
import sys
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from pathlib import Path
from typing import NamedTuple

from trajstore.engine import Engine
from trajstore.errors import StorageError, TrajstoreError
from trajstore.events import Rows
from trajstore.host import cores
from trajstore.ingest.batches import compact
from trajstore.ingest.formats import registry
from trajstore.ingest.formats.protocol import Parser
from trajstore.ingest.loader import Loader
from trajstore.ingest.resume.chains import Block
from trajstore.ingest.sources import Source
from trajstore.ingest.summary import IngestSummary
from trajstore.log.layout import Layout
from trajstore.projection.publisher import BACKLOG_BYTES, Publisher

RETRIES = 3
LARGE_BYTES = 8 << 20  # Less input than this, in fewer files than the next number, is not worth starting workers for.
MANY_FILES = 200
_MOST_BY_DEFAULT = 3  # The one process that updates the tables keeps up with no more.
_TASKS_PER_WORKER = 3
_FILES_PER_TASK = 800  # Progress is shown task by task.
_BYTES_PER_FILE = 20_000  # Opening a file and looking for its sidecars costs as much as parsing so many bytes.
_BLOCKS_PER_TASK = 8
_POLL_S = 0.05


class Task(NamedTuple):
    """Files for one worker. All files of a run are in one task. If they are all `new`, the worker needs no query."""

    store: Path
    store_id: str
    sources: list[Source]
    size: int
    new: bool


class Workers:
    """With `jobs` above 1, that many workers load all the files: local processes, or those of a given `executor`.

    Otherwise workers only help with new trajectory files, if there are enough. They parse the lines of large ones and,
    unless `jobs` is 1, load the small ones.
    """

    def __init__(self, jobs: int | None = None, executor: Executor | None = None) -> None:
        self._loads_all = executor is not None or (jobs or 1) > 1
        self._loads_small = jobs is None
        self._count = jobs or 1 if self._loads_all else min(cores(), _MOST_BY_DEFAULT)
        self._executor = executor

    def expect(self, files: int) -> None:
        """Start the processes while the search for files goes on, once it is clear that they will be used."""
        if files == MANY_FILES and self._loads_small and self._start_if_possible():
            with contextlib.suppress(BrokenExecutor):
                for _ in range(self._count):
                    self._start().submit(_import_readers)

    def _start(self) -> Executor:
        if self._executor is None:
            from loky import ProcessPoolExecutor  # Unlike the standard one, it does not import the user's main script.

            setup = (os.getpid(), self._loads_all)
            self._executor = ProcessPoolExecutor(self._count, initializer=_set_up_worker, initargs=setup)
            self._executor.submit(int)  # The first task starts the processes.
        return self._executor

    def _start_if_possible(self) -> bool:
        try:
            return self._count > 1 and self._start() is not None
        except (NotImplementedError, AssertionError, OSError, BrokenExecutor):  # This process may have no children.
            self.close()
            self._count = 1
            return False

    def load(
        self,
        engine: Engine,
        loader: Loader,
        found: list[Source],
        summary: IngestSummary,
        progress: Callable[[int, int], None] | None,
    ) -> None:
        sizes = {source: _size_of(source) for source in found}
        total = sum(sizes.values())
        done = 0

        def advance(more: int = 0) -> None:
            if progress:
                progress(min(done + more, total), total)

        copies = Counter(source.id for source in found)  # A second copy of a file must be compared with the first.
        new = {one: size for one, size in sizes.items() if copies[one.id] == 1 and loader.is_new_trajectory(one)}
        sent = sizes
        if not self._loads_all:
            sent = {source: size for source, size in new.items() if size < LARGE_BYTES and self._loads_small}
            if (len(sent) < MANY_FILES and sum(sent.values()) < LARGE_BYTES) or not self._start_if_possible():
                sent = {}
        for task, result in self._run(engine, _divide(engine.layout, sent, self._count, new=sent.keys() <= new.keys())):
            summary.add(result)
            done += task.size
            advance()
        rest = [source for source in found if source not in sent]
        loader.expect(rest)
        for source in rest:
            is_large = new.get(source, 0) >= LARGE_BYTES and self._start_if_possible()
            loader.load(source, summary, advance, self._parse if is_large else None)
            done += sizes[source]
            advance()
        loader.flush()

    def _run(self, engine: Engine, tasks: list[Task]) -> Iterator[tuple[Task, IngestSummary]]:
        """Workers that query the store need its lock, so unless all files are new it is held as little as possible."""
        with contextlib.closing(Publisher(engine.layout.root, lambda: engine.projection)) as publisher:
            for _ in range(1 + RETRIES):
                try:
                    running = {self._start().submit(load_files, task): task for task in tasks}
                    while running:
                        for future in wait(running, _POLL_S, FIRST_COMPLETED).done:
                            yield running[future], future.result()
                            tasks.remove(task := running.pop(future))
                            if not task.new:
                                engine.projection.publish()
                        if tasks and tasks[0].new:
                            publisher.note(BACKLOG_BYTES)
                            publisher.publish_if_due()
                    return
                except BrokenExecutor:
                    self.close()
        raise TrajstoreError("worker processes keep dying, perhaps for lack of memory; ingest again with fewer --jobs")

    def _parse(self, parser: Parser, blocks: Iterable[Block]) -> Iterator[Block]:
        """The blocks, in order, with the `rows` that workers have parsed a little ahead."""
        ahead: deque[tuple[list[Block], Future[list[Rows]] | None]] = deque()
        blocks = iter(blocks)
        while (group := [block for _, block in zip(range(_BLOCKS_PER_TASK), blocks, strict=False)]) or ahead:
            if group:
                future = None
                with contextlib.suppress(BrokenExecutor):
                    future = self._start().submit(parse_lines, parser, [b"\n".join(block.lines) for block in group])
                ahead.append((group, future))
            if not group or len(ahead) > 3 * self._count or sum(len(block.lines) for block in group) < len(group) * 8:
                group, future = ahead.popleft()  # A few very long lines are not held in memory several times.
                if future is not None and future.exception() is None:
                    for block, rows in zip(group, future.result(), strict=True):
                        block.rows = rows
                yield from group

    def close(self) -> None:
        """Workers may be killed at any point, so an interrupted ingest need not wait for them."""
        executor, self._executor = self._executor, None
        if executor is not None:
            executor.shutdown(kill_workers=True)  # type: ignore[call-arg]


def _size_of(source: Source) -> int:
    try:
        return source.path.stat().st_size
    except OSError:
        return 0


def _divide(layout: Layout, sizes: Mapping[Source, int], workers: int, *, new: bool) -> list[Task]:
    """Tasks of about equal cost, the largest first."""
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
    return [Task(layout.root, store_id, members[index], size, new) for _, size, index in sorted(loads, reverse=True)]


def _import_readers() -> None:
    """What `load_files` would import first. A core is idle while the parent searches for files."""
    import pyarrow  # noqa: F401

    registry.formats()


def load_files(task: Task) -> IngestSummary:
    if Layout(task.store).store_id() != task.store_id or not task.store.is_dir():
        raise StorageError(
            f"the worker on {os.uname().nodename} does not see the store at {task.store}; "
            "the store and the results must be on a filesystem that every node has at the same path"
        )
    summary = IngestSummary()
    with contextlib.closing(Engine(task.store)) as engine:
        if not task.new:
            engine.projection.be_patient()
        with contextlib.closing(Loader(engine, publish=False, only_new=task.new)) as loader:
            loader.expect(task.sources)
            for source in task.sources:
                loader.load(source, summary)
            loader.flush()
    return summary


def parse_lines(parser: Parser, texts: Sequence[bytes]) -> list[Rows]:
    return [compact(parser.parse(text.split(b"\n") if text else [])) for text in texts]


def _set_up_worker(parent: int, needs_numpy: bool) -> None:
    if not needs_numpy:  # PyArrow would import it, which slows the start.
        sys.modules.setdefault("numpy", None)  # type: ignore[arg-type]
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent.
    gc.set_threshold(100_000)
    gc.freeze()  # Loky collects garbage every second, and would look at all imported code each time.
    with contextlib.suppress(OSError):
        os.nice(10)  # If the parent fell behind in updating the tables, it would end the ingest alone, on one core.

    def end_with_parent() -> None:
        """Or the workers of an ingest that was killed would wait for more work for ever."""
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
