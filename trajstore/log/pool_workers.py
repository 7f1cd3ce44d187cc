"""Keeping the buffered steps of `multiprocessing.Pool` workers, which `with Pool()` kills once the results are in.

A worker therefore flushes before it sends a result. A handler for SIGTERM would not do: it cannot run while a task
hangs in native code, and the pool would then wait for ever for a worker that it could have killed.
"""

from __future__ import annotations

import sys
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from trajstore.log.signals import flush_or_warn

_flushes: set[weakref.WeakMethod[Callable[[], None]]] = set()


def flush_after_each_task(flush: Callable[[], None]) -> None:
    """If this process is a pool's worker, call the method `flush` after each task, for as long as its object lives."""
    module = sys.modules.get("multiprocessing.process")
    process: Any = module and module.current_process()
    if process is None or "PoolWorker" not in process.name:
        return
    _flushes.add(weakref.WeakMethod(flush, _flushes.discard))
    try:
        pipe = process._args[1]._writer  # A pool has no public hook for the end of a task.
        if "send_bytes" not in vars(pipe):
            pipe.send_bytes = _flushing_first(pipe.send_bytes)
    except (AttributeError, IndexError, TypeError):
        warnings.warn(
            "this pool may kill its workers before they write their env steps and logged values; "
            "call store.flush() at the end of each task",
            stacklevel=2,
        )


def _flushing_first(send: Callable[..., None]) -> Callable[..., None]:
    def flush_and_send(*arguments: Any) -> None:
        for reference in list(_flushes):
            if flush := reference():
                flush_or_warn(flush)  # An error here would end the worker, and leave the pool waiting for the result.
        send(*arguments)

    return flush_and_send
