"""The server's side of the SQL box. A query that takes too long, or that nobody waits for, is killed with its process.

DuckDB's own interrupt would not do: it is not noticed inside one long call of a function.
"""

from __future__ import annotations

import contextlib
import os
import selectors
import subprocess
import sys
import threading
import time
from collections.abc import Callable

import msgspec

from trajstore.engine import Engine
from trajstore.errors import QueryError, StorageError
from trajstore.projection.projection import Tables
from trajstore.ui.sql_box.protocol import Job, Limits, Reply

TABLE = Limits(rows=5000, characters=5_000_000, cell=10_000)
CSV = Limits(rows=100_000, characters=50_000_000, cell=10_000)  # Here `cell` bounds only an error's text.
_AT_ONCE = 2
_POLL_S = 0.1


class _Worker:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "trajstore.ui.sql_box.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the server.
        )

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, job: Job, check: Callable[[], None]) -> Reply:
        """`check` is called while waiting, and raises to give up."""
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):  # Reading finds that the process has ended.
            self._process.stdin.write(msgspec.json.encode(job) + b"\n")
            self._process.stdin.flush()
        line = bytearray()
        with selectors.DefaultSelector() as selector:
            selector.register(self._process.stdout, selectors.EVENT_READ)
            while not line.endswith(b"\n"):
                check()
                if selector.select(_POLL_S):
                    if not (part := os.read(self._process.stdout.fileno(), 2**20)):
                        raise QueryError(
                            f"The query ended its process (status {self._process.wait()}). It may have needed more "
                            f"than the limit of {job.limits.megabytes:,} MB of memory."
                        )
                    line += part
        return msgspec.json.decode(line, type=Reply)

    def end(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._process:
            self._process.kill()


class Workers:
    """One process is kept for the next query."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._places = threading.Semaphore(_AT_ONCE)
        self._lock = threading.Lock()
        self._idle: _Worker | None = None
        self._is_closed = False

    def run(self, query: str, as_csv: bool = False, has_left: Callable[[], bool] = lambda: False) -> str:
        """The answer as JSON. `has_left` tells whether the asker has gone."""
        limits = CSV if as_csv else TABLE

        def asked(tables: Tables) -> str:
            return self._answer(Job(query, as_csv, limits, str(tables.versions.folder), tables.version), has_left)

        if not self._places.acquire(timeout=1):
            raise StorageError(f"{_AT_ONCE} other queries are running. Stop one, or try again when one has ended.")
        try:
            return self._engine.projection.healing(asked)
        finally:
            self._places.release()

    def _answer(self, job: Job, has_left: Callable[[], bool]) -> str:
        deadline = time.monotonic() + job.limits.seconds
        advice = "Narrow it, or run it with `trajstore sql`, which has no limit."

        def check() -> None:
            if self._is_closed or has_left():
                raise ConnectionAbortedError
            if time.monotonic() > deadline:
                raise QueryError(f"The query was stopped at the time limit of {job.limits.seconds:g} seconds. {advice}")

        worker = self._take()
        try:
            reply = worker.ask(job, check)
            if reply.is_out_of_memory:
                raise QueryError(f"The query needs more than the memory limit of {job.limits.megabytes:,} MB. {advice}")
        except BaseException:
            worker.end()
            raise
        self._keep(worker)
        if not reply.answer:
            raise QueryError(reply.error)
        return reply.answer

    def _take(self) -> _Worker:
        with self._lock:
            worker, self._idle = self._idle, None
        if worker and worker.is_alive():
            return worker
        if worker:
            worker.end()
        return _Worker()

    def _keep(self, worker: _Worker | None) -> None:
        with self._lock:
            if not self._is_closed or worker is None:
                worker, self._idle = self._idle, worker
        if worker:
            worker.end()

    def close(self) -> None:
        """Running queries notice this, and end their processes."""
        self._is_closed = True
        self._keep(None)
