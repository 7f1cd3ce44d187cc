"""Running an ingest's tasks in processes on this machine."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

from trajstore.errors import TrajstoreError
from trajstore.ingest.lookahead import become_feeder, cores
from trajstore.ingest.summary import IngestSummary
from trajstore.ingest.tasks import RETRIES, Task, load_task

_CROWD = 200  # Fewer files do not repay starting workers.
_MOST_SPARE = 3  # One projector keeps up with no more.


class LocalWorkers:
    """`unneeded` names modules that the workers are kept from importing."""

    def __init__(self, jobs: int, unneeded: Sequence[str] = ()) -> None:
        self._jobs = jobs
        self._unneeded = unneeded
        self._pool: ProcessPoolExecutor | None = None
        self._other_children = set(multiprocessing.active_children())

    def count(self) -> int:
        return self._jobs

    def _open(self) -> ProcessPoolExecutor:
        if self._pool is None:
            context = multiprocessing.get_context("spawn")  # Not forked: this process has DuckDB's threads.
            self._pool = ProcessPoolExecutor(self._jobs, context, _start_worker, (self._unneeded,))
        return self._pool

    def run(self, tasks: list[Task]) -> Iterator[tuple[Task, IngestSummary]]:
        remaining = dict(enumerate(tasks))
        for _ in range(1 + RETRIES):
            try:
                futures = {self._open().submit(load_task, task): number for number, task in remaining.items()}
                for future in as_completed(futures):
                    summary = future.result()
                    yield remaining.pop(futures[future]), summary
                return
            except BrokenProcessPool:
                continue
            except BaseException:  # Workers may be killed at any point, so an interrupted ingest need not wait.
                for process in set(multiprocessing.active_children()) - self._other_children:
                    process.kill()
                raise
            finally:
                self.close()
        raise TrajstoreError("worker processes keep dying, perhaps for lack of memory; ingest again with fewer --jobs")

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.shutdown(cancel_futures=True)


class ExtraWorkers(LocalWorkers):
    """For new trajectory files, without being asked for. They need no NumPy, which PyArrow would load."""

    def __init__(self, *, allowed: bool) -> None:
        super().__init__(min(cores(), _MOST_SPARE) if allowed else 1, ["numpy"])

    def start_for(self, files: int) -> bool:
        """Start the processes, if so many files repay that. Returns whether they are there to be used."""
        if files >= _CROWD and self._jobs > 1 and self._pool is None:
            try:
                for _ in range(self._jobs):
                    self._open().submit(int)
            except (NotImplementedError, OSError, BrokenProcessPool):  # No /dev/shm, or no more processes are allowed.
                self._jobs = 1
                self.close()
        return files >= _CROWD and self._jobs > 1


def _start_worker(unneeded: Sequence[str]) -> None:
    for name in unneeded:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent.
    become_feeder()
    _end_with_parent()


def _end_with_parent() -> None:
    """Or the workers of an ingest that was killed would wait for more work for ever."""
    parent = multiprocessing.parent_process()

    def wait() -> None:
        if parent is not None:
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
