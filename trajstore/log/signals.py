"""Using a store from a signal handler.

Python runs a handler in the main thread, in the middle of whatever that thread was doing. So a handler must never wait
for the code that it has interrupted, or for a thread that is waiting for that code. Three rules see to that:

- All writing is under one reentrant lock, `LogWriter.lock`, and its holder waits for no other lock.
- A handler that has interrupted a write puts its frames in a segment of their own.
- A handler that has interrupted a write, a query or a lookup reads through objects of its own.

A handler may also raise. State that must change together is therefore assigned in one statement without calls, which
Python does not interrupt.
"""

from __future__ import annotations

import contextlib
import importlib
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from types import FrameType

from trajstore.errors import InvalidValueError, StorageError, TrajstoreError

# Whether this thread holds the lock. A flag beside the lock could not be set in the same instant.
is_held: Callable[[threading.RLock], bool] = type(threading.RLock())._is_owned  # type: ignore[attr-defined]


def import_whole(module: str) -> None:
    """Call this before a late import. Signal handlers wait for it, since one that needs the module would find half."""
    if module in sys.modules or threading.current_thread() is not threading.main_thread():
        return
    arrived: set[int] = set()

    def handle_now(number: int, handler: Callable[[int, FrameType | None], object]) -> None:
        if number in arrived:
            handler(number, sys._getframe())

    handlers = {
        number: handler
        for number in signal.valid_signals()
        if callable(handler := signal.getsignal(number)) and handler is not signal.default_int_handler
    }
    with contextlib.ExitStack() as afterwards:
        for number, handler in handlers.items():
            afterwards.callback(handle_now, number, handler)
        for number, handler in handlers.items():
            afterwards.callback(signal.signal, number, handler)
            signal.signal(number, lambda number, frame: arrived.add(number))
        importlib.import_module(module)


def flush_or_warn(flush: Callable[[], None]) -> None:
    try:
        flush()
    except StorageError as error:
        warnings.warn(str(error), stacklevel=2)


def flush_on(number: int, flush: Callable[[], None]) -> None:
    """Make the signal call `flush`, and then do what it did before."""
    if threading.current_thread() is not threading.main_thread():
        raise TrajstoreError("Python lets only the main thread handle signals; call flush_on_signal there")

    def handle(number: int, frame: FrameType | None) -> None:
        try:
            flush_or_warn(flush)
        finally:
            if callable(earlier):
                earlier(number, frame)
            elif earlier != signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
                signal.signal(number, handle)  # The default action of this signal does not end the process.

    try:
        earlier = signal.getsignal(number)
        signal.signal(number, handle)
    except (OSError, TypeError, ValueError):
        raise InvalidValueError(f"expected a signal that can be handled, such as SIGTERM; got {number!r}") from None
