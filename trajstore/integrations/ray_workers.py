"""An executor that runs an ingest's tasks on an existing Ray cluster."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, redirect_stdout
from typing import Any

from trajstore.errors import TrajstoreError, needs_extra
from trajstore.ingest.workers import RETRIES, Workers


@contextmanager
def ray_workers(address: str) -> Iterator[Workers]:
    """Every node needs trajstore installed, and the store and the results at the same paths."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise needs_extra("--ray", "Ray", "ray") from None

    class RayExecutor(Executor):
        def submit(self, function: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
            future: Future[Any] = ray.remote(max_retries=RETRIES)(function).remote(*arguments).future()
            return future

        def shutdown(self, *_: bool, **__: bool) -> None:
            """The tasks end with the connection to the cluster."""

    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError) as error:
        raise TrajstoreError(f"cannot join the Ray cluster at {address}: {error}") from None
    try:
        with redirect_stdout(sys.stderr):  # Ray prints its notices, such as a worker's death.
            yield Workers(max(int(ray.cluster_resources().get("CPU", 1)), 1), RayExecutor())
    except ray.exceptions.RayError as error:
        cause = str(getattr(error, "cause", error)).strip().splitlines() or [type(error).__name__]
        raise TrajstoreError(
            f"a Ray task failed: {cause[-1]}. What was loaded is kept; ingest again to go on"
        ) from None
    finally:
        ray.shutdown()
