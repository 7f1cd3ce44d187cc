"""Pickling and copying the objects that stand for an open store.

A process has one copy of each such object, however often it is sent there: a worker that gets a store with each task
keeps one log segment and one cache. In the process of the original, the copy is the original.

Making a copy must not fail, because a `multiprocessing.Pool` hangs when a worker cannot unpickle its task. Whatever is
wrong is reported when the copy is first used.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

_by_token: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
_recent: deque[object] = deque(maxlen=64)  # Keeps copies open from one task to the next.


def reduced(original: object, token: Hashable, make: Callable[..., object], *arguments: object) -> tuple[Any, ...]:
    """The value for `__reduce__`. A process that has no object with this token calls `make(*arguments)`."""
    _by_token[token] = original
    return restored, (token, make, *arguments)


def restored(token: Hashable, make: Callable[..., object], *arguments: object) -> object:
    found = _by_token.get(token)
    if found is None:
        found = _by_token.setdefault(token, make(*arguments))
        _recent.append(found)
    return found
