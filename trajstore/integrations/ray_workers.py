"""Running an ingest's tasks on an existing Ray cluster."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from trajstore.errors import TrajstoreError, needs_extra
from trajstore.ingest.summary import IngestSummary
from trajstore.ingest.tasks import RETRIES, Task, Workers, load_task


@contextmanager
def ray_workers(address: str) -> Iterator[Workers]:
    """Every node needs trajstore installed, and the store and the results at the same paths."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise needs_extra("--ray", "Ray", "ray") from None
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError) as error:
        raise TrajstoreError(f"cannot join the Ray cluster at {address}: {error}") from None
    try:
        with redirect_stdout(sys.stderr):  # Ray prints its notices, such as a worker's death.
            yield _RayWorkers(ray)
    finally:
        ray.shutdown()


class _RayWorkers:
    def __init__(self, ray: Any) -> None:
        self._ray = ray

    def count(self) -> int:
        return max(int(self._ray.cluster_resources().get("CPU", 1)), 1)

    def run(self, tasks: list[Task]) -> Iterator[tuple[Task, IngestSummary]]:
        ray = self._ray
        load = ray.remote(max_retries=RETRIES)(load_task)
        pending = {load.remote(task): task for task in tasks}
        while pending:
            (done,), _ = ray.wait(list(pending))
            try:
                summary = ray.get(done)
            except ray.exceptions.RayError as error:
                cause = str(getattr(error, "cause", error)).strip().splitlines() or [type(error).__name__]
                raise TrajstoreError(
                    f"a Ray task failed: {cause[-1]}. What was loaded is kept; ingest again to go on"
                ) from None
            yield pending.pop(done), summary
