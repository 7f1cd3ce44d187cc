"""Fork handlers. A forked child has none of its parent's other threads, so objects must reset their locks and state."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Protocol


class Forkable(Protocol):
    def forked(self) -> None: ...


_objects: weakref.WeakSet[Forkable] = weakref.WeakSet()
on_fork = _objects.add

# Objects that own native threads. A child must never destroy them, even at exit, because their destructors would wait
# for threads that do not exist in the child.
_threaded: weakref.WeakSet[object] = weakref.WeakSet()
leak_on_fork = _threaded.add

_forking = threading.local()


def _hold() -> None:
    """Keep the registered objects alive across the fork.

    Other fork handlers run in the child before ours, and may trigger a garbage collection that would destroy them.
    """
    _forking.held = [*_threaded, *_objects]


def _release() -> None:
    _forking.held = None


def _after_fork_in_child() -> None:
    for owner in list(_threaded):
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    for item in list(_objects):
        item.forked()
    _release()


os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_after_fork_in_child)
