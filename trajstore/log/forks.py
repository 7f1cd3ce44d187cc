"""Telling objects that they now live in a forked child, where the parent's threads and their locks are gone."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Protocol


class Forkable(Protocol):
    def forked(self) -> None: ...


_objects: weakref.WeakSet[Forkable] = weakref.WeakSet()
on_fork = _objects.add

# Objects that own native threads. Destroying one in a child, even at its exit, joins threads that are not there.
_threaded: weakref.WeakSet[object] = weakref.WeakSet()
leak_on_fork = _threaded.add

_forking = threading.local()


def _hold() -> None:
    """Other handlers run in the child before ours. A collection that they set off must not find these to be garbage."""
    _forking.held = [*_threaded, *_objects]


def _release() -> None:
    _forking.held = None


def _tell_all() -> None:
    for owner in list(_threaded):
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    for item in list(_objects):
        item.forked()
    _release()


os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_tell_all)
